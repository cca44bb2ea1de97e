//! Points of switching, and what the seeded scheduler of `examples/replay` makes of them.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parkway::sync::{Barrier, Condvar, Mutex, Once, RwLock, Select, Semaphore, mpmc, mpsc};
use parkway::{Runnable, Scheduler, task, thread};

use crate::limit::{HOUR, limited, ms};
use crate::{Manual, seeded};

struct Switching(Manual, bool);

impl Scheduler for Switching {
    fn execute(&self, runnable: Runnable) {
        self.0.execute(runnable);
    }

    fn switches_at_every_call(&self) -> bool {
        self.1
    }
}

/// How often a thread that runs `body` yields.
fn switches(at_every_call: bool, body: fn()) -> usize {
    let scheduler = Arc::new(Switching(Manual::default(), at_every_call));
    let handle = thread::Builder::new().scheduler(scheduler.clone()).spawn(body).unwrap();
    let count = (0..).take_while(|_| (scheduler.0.step(), !handle.is_finished()).1).count();
    handle.join().unwrap();
    count
}

#[test]
fn each_call_is_a_point_of_switching_only_for_a_scheduler_that_asks() {
    // A channel has two more, where its ends are dropped.
    let calls: [(usize, fn()); 14] = [
        (2, || drop(Mutex::new(()).lock())),
        (2, || drop(Mutex::new(()).try_lock())),
        (2, || drop(Mutex::new(()).lock_timeout(HOUR))),
        (2, || drop(Mutex::new(()).lock_interruptibly())),
        (2, || drop(RwLock::new(()).read())),
        (2, || drop(RwLock::new(()).write())),
        (2, || drop(Semaphore::new(1).acquire())),
        (2, || (Condvar::new().notify_one(), Condvar::new().notify_all()).1),
        (1, || _ = Barrier::new(1).wait()),
        (1, || Once::new().call_once(|| ())),
        (3, || mpsc::channel().0.send(()).unwrap()),
        (3, || _ = mpmc::channel::<()>().1.try_recv()),
        (3, || _ = Select::new().recv(&mpsc::channel::<()>().1, drop).try_wait()),
        (2, || drop((parkway::pinned(|| drop(Mutex::new(()).lock())), Mutex::new(()).lock()))),
    ];
    limited(move || {
        let counts = calls.map(|(_, call)| [switches(false, call), switches(true, call)]);
        assert_eq!(counts, calls.map(|(count, _)| [0, count]));
    });
}

/// What `body` returns with each of a hundred seeds, after a check that each run repeats.
fn outcomes<T: Eq + Hash + Send + std::fmt::Debug + 'static>(body: fn() -> T) -> HashSet<T> {
    let twice = move |seed: u64| {
        let first = seeded::run(seed, body);
        assert_eq!(first, seeded::run(seed, body), "seed {seed}");
        first
    };
    (0..100).map(|seed| limited(move || twice(seed))).collect()
}

#[test]
fn some_seed_finds_a_race_between_two_uses_of_one_lock() {
    let totals = outcomes(|| {
        let total = Mutex::new(0);
        let add = || {
            let seen = *total.lock().unwrap();
            *total.lock().unwrap() = seen + 1;
        };
        thread::join((add, add));
        total.into_inner().unwrap()
    });
    assert_eq!(totals, [1, 2].into());
}

#[test]
fn some_seed_finds_a_lock_held_and_a_channel_not_yet_closed() {
    let seen = outcomes(|| {
        let (lock, (sender, receiver)) = (&Mutex::new(()), mpsc::channel());
        let sends = move || (drop(lock.lock()), sender.send(()));
        let is_free = || lock.try_lock().is_ok();
        let looks = move || (is_free(), receiver.recv(), receiver.try_recv());
        let (is_free, _, next) = thread::join((sends, looks)).1;
        (is_free, next == Err(mpsc::TryRecvError::Empty))
    });
    assert!(seen.iter().any(|it| !it.0) && seen.iter().any(|it| it.1), "{seen:?}");
    assert!(seen.contains(&(true, false)), "{seen:?}");
}

#[test]
fn some_seed_finds_a_lost_notification() {
    let timeouts = outcomes(|| {
        let (ready, lock, changed) = (AtomicBool::new(false), Mutex::new(()), Condvar::new());
        let waits = || {
            let guard = lock.lock().unwrap();
            !ready.load(SeqCst) && changed.wait_timeout(guard, HOUR).unwrap().1.timed_out()
        };
        thread::join((waits, || (ready.store(true, SeqCst), changed.notify_one()))).0
    });
    assert_eq!(timeouts, [false, true].into());
}

/// In real time this would outlast the limit on every test.
#[test]
fn an_hour_passes_at_once() {
    let slept = outcomes(|| {
        let start = thread::now();
        thread::sleep(HOUR);
        thread::now() - start
    });
    assert_eq!(slept, [HOUR].into());
}

#[test]
fn a_thread_that_polls_does_not_keep_a_sleeper_asleep() {
    let done = outcomes(|| {
        let flag = Mutex::new(false);
        let sets = || (thread::sleep(Duration::from_micros(20)), *flag.lock().unwrap() = true);
        thread::join((sets, || while !*flag.lock().unwrap() {}));
        flag.into_inner().unwrap()
    });
    assert_eq!(done, [true].into());
}

/// Uses all that real time, chance or an address could decide. Returns each step, with its time.
fn busy_day() -> Vec<(Duration, String)> {
    let (start, (log, steps)) = (thread::now(), std::sync::mpsc::channel());
    let note = |step: String| log.send((thread::now() - start, step)).unwrap();
    let (lock, [(left, lefts), (right, rights)]) =
        (Mutex::new(()), [(); 2].map(|()| mpmc::channel()));
    let contend = |name: u64| {
        thread::sleep(ms(name % 2));
        for round in 0..4 {
            let _guard = lock.lock().unwrap();
            note(format!("{name} has the lock"));
            [&left, &right][round % 2].send(name).unwrap();
        }
    };
    let collect = || {
        thread::sleep(ms(2));
        let next = || Select::new().recv(&lefts, |it| (0, it)).recv(&rights, |it| (1, it));
        while let Some(got) = next().wait_timeout(HOUR) {
            note(format!("{got:?}"));
        }
    };
    // An interrupt of the owner reaches both scopes at once.
    let idle = |name: &str| Ok::<_, ()>((thread::park(), note(format!("{name} is cancelled"))));
    let nest = || {
        task::all(|outer| {
            outer.fork(|| idle("outer"));
            drop(task::all(|inner| inner.fork(|| idle("inner"))));
        })
    };
    thread::scope(|scope| {
        (0..3).for_each(|name| _ = scope.spawn(move || contend(name)));
        let owner = scope.spawn(nest);
        collect();
        owner.thread().interrupt();
    });
    steps.try_iter().collect()
}

#[test]
fn a_seed_decides_every_step_and_its_time() {
    assert!(outcomes(busy_day).len() > 90);
}

#[test]
fn a_run_repeats_however_long_its_turns_take_in_real_time() {
    fn order(pause: Duration) -> Vec<u8> {
        let order = Mutex::new(Vec::new());
        let work = |name: u8| {
            for _ in 0..8 {
                let mut order = order.lock().unwrap();
                order.push(name);
                parkway::pinned(|| std::thread::sleep(pause));
            }
        };
        thread::join((|| work(0), || work(1), || work(2)));
        order.into_inner().unwrap()
    }
    limited(|| {
        for seed in 0..10 {
            let [quick, slow] =
                [Duration::ZERO, ms(1)].map(|it| seeded::run(seed, move || order(it)));
            assert_eq!(quick, slow, "seed {seed}");
        }
    });
}
