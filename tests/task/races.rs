//! Cancellation against forks, in the orders that the seeded scheduler picks.

use std::collections::BTreeSet;
use std::sync::Mutex;

use parkway::task::{self, Builder, Error, Scope};
use parkway::thread;

use crate::limit::{limited, on_drop};
use crate::seeded;

const SEEDS: u64 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Began(u8),
    /// The closure is gone, whether or not it ran.
    Dropped(u8),
    Cancelled,
}

/// One thread runs at a time, so the order of the events is the true one.
#[derive(Default)]
struct Log(Mutex<Vec<Event>>);

impl Log {
    fn note(&self, event: Event) {
        self.0.lock().unwrap().push(event);
    }

    /// Forks a subtask that only an interrupt ends, and lets others run before and after.
    fn fork<'scope>(&'scope self, scope: &'scope Scope<'scope, '_, (), &'static str>, number: u8) {
        let dropped = on_drop(move || self.note(Event::Dropped(number)));
        thread::yield_now();
        scope.fork(move || {
            let _dropped = dropped;
            self.note(Event::Began(number));
            while !thread::is_interrupted() {
                thread::park();
            }
            Err("interrupted")
        });
        thread::yield_now();
    }

    /// Checks a scope that has just returned, and says which of its `forks` began.
    fn check(self, forks: u8) -> Vec<u8> {
        let events: Vec<Event> = self.0.into_inner().unwrap();
        let has = |event: Event| events.contains(&event);
        assert!((0..forks).map(Event::Dropped).all(has), "one outlived its scope: {events:?}");
        assert!(has(Event::Cancelled));
        let mut after = events.iter().skip_while(|&&event| event != Event::Cancelled);
        assert!(!after.any(|event| matches!(event, Event::Began(_))), "began late: {events:?}");
        (0..forks).filter(|&number| has(Event::Began(number))).collect()
    }
}

/// Runs `case` with each seed. Each of the `forks` must begin in some runs and not in others, or
/// the race was not reached.
fn explore(forks: u8, case: fn(&Log)) {
    let runs: BTreeSet<Vec<u8>> = limited(move || {
        let run = move || {
            let log = Log::default();
            case(&log);
            log.check(forks)
        };
        (0..SEEDS).map(|seed| seeded::run(seed, run)).collect()
    });
    for number in 0..forks {
        let began: usize = runs.iter().filter(|run| run.contains(&number)).count();
        assert!(began > 0 && began < runs.len(), "fork {number} did not race: {runs:?}");
    }
}

fn dawdle() {
    (0..3).for_each(|_| thread::yield_now());
}

/// Forks 0, then `decider`, then 1 and 2.
fn around<'scope>(
    log: &'scope Log,
    scope: &'scope Scope<'scope, '_, (), &'static str>,
    decider: impl FnOnce() -> Result<(), &'static str> + Send + 'scope,
) {
    log.fork(scope, 0);
    scope.fork(move || {
        dawdle();
        // There is no switch between this and the cancellation.
        log.note(Event::Cancelled);
        decider()
    });
    log.fork(scope, 1);
    log.fork(scope, 2);
}

#[test]
fn forks_before_and_after_the_one_that_fails() {
    explore(3, |log| {
        let outcome = task::all(|scope| around(log, scope, || Err("the cause")));
        assert!(matches!(outcome, Err(Error::Failed("the cause"))));
    });
}

#[test]
fn forks_before_and_after_the_one_that_succeeds() {
    explore(3, |log| task::any(|scope| around(log, scope, || Ok(()))).unwrap());
}

#[test]
fn forks_before_and_after_the_one_that_panics() {
    explore(3, |log| {
        let fail = || std::panic::resume_unwind(Box::new(7_u8));
        let caught = std::panic::catch_unwind(|| task::each(|scope| around(log, scope, fail)));
        assert_eq!(caught.unwrap_err().downcast_ref(), Some(&7_u8));
    });
}

#[test]
fn forks_before_and_after_an_interrupt_of_the_owner() {
    explore(3, |log| {
        let owner = thread::current();
        let outcome = task::all(|scope| {
            around(log, scope, || {
                owner.interrupt();
                Ok(())
            })
        });
        assert!(matches!(outcome, Err(Error::Interrupted)));
    });
}

#[test]
fn forks_in_a_nested_scope_that_is_only_just_opening() {
    explore(2, |log| {
        let outcome = task::all(|outer| {
            outer.fork(|| {
                let inner = task::all(|inner| (0..2).for_each(|number| log.fork(inner, number)));
                assert!(matches!(inner, Err(Error::Interrupted)));
                Ok(())
            });
            outer.fork(|| {
                (0..2).for_each(|_| dawdle());
                log.note(Event::Cancelled);
                Err("the cause")
            });
        });
        assert!(matches!(outcome, Err(Error::Failed("the cause"))));
        // The first subtask may itself have been stopped before it began.
        let mut events = log.0.lock().unwrap();
        if *events == [Event::Cancelled] {
            events.extend([Event::Dropped(0), Event::Dropped(1)]);
        }
    });
}

#[test]
fn forks_that_wait_at_the_limit_never_begin() {
    limited(|| {
        for seed in 0..SEEDS {
            let began: Vec<u8> = seeded::run(seed, || {
                let log = Log::default();
                let outcome =
                    Builder::new().limit(2).all(|scope| around(&log, scope, || Err("no")));
                assert!(matches!(outcome, Err(Error::Failed("no"))));
                log.check(3)
            });
            assert!(began.iter().all(|&number| number == 0), "seed {seed}: {began:?}");
        }
    });
}
