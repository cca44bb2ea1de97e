//! Models of park and unpark. The threads are real ones, which freeze and thaw on their own stacks.
//!
//! Whoever is handed a runnable runs it. So a thread moves to its waker while its last carrier is
//! still finishing with it, and nothing but the state word orders the two. A lost wake-up shows as
//! a thread that has not ended, and a missing ordering as a race on a [`Data`].

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use crate::sched::state::State;
use crate::sched::{Header, Joiner, Kind, Runnable, Sched, Scheduler, Thread, custom};
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sys::{Data, Deadline, model, model_within, os_thread};
use crate::{pinned, thread};

const SOON: Duration = Duration::from_millis(1);

loom::thread_local! {
    static HANDED: Cell<Option<Runnable>> = Cell::new(None);
}

/// A custom scheduler, and what the threads of a model share.
struct Stage {
    background: Arc<Sched>,
    /// Written before the flag of the same number is raised and the thread is woken.
    messages: [Data; 2],
    flags: [AtomicBool; 2],
    /// Stands for the thread's stack.
    stack: Data,
}

impl Scheduler for Stage {
    fn execute(&self, runnable: Runnable) {
        // The caller has just become the owner, with nothing but the transition to order that.
        self.stack.get();
        let earlier = HANDED.with(|handed| handed.replace(Some(runnable)));
        assert!(earlier.is_none(), "the thread was submitted twice");
    }
}

impl Stage {
    fn send(&self, number: usize) {
        self.messages[number].bump();
        self.flags[number].store(true, Relaxed);
    }

    fn has(&self, number: usize) -> bool {
        self.flags[number].load(Relaxed)
    }

    fn park(&self) {
        self.stack.bump();
        thread::park();
        self.stack.bump();
    }
}

fn run_what_is_handed() {
    while let Some(runnable) = HANDED.with(Cell::take) {
        custom::run(runnable);
    }
}

fn create<T: Send + 'static>(
    stage: &Arc<Stage>,
    body: impl FnOnce(&Stage) -> T + Send + 'static,
) -> (Runnable, Joiner<T>) {
    let own = stage.clone();
    let (runnable, joiner) = super::create(Kind::Roaming, Some(stage.clone()), move || body(&own));
    stage.background.admit_elsewhere(&runnable).unwrap();
    (runnable, joiner)
}

fn stage() -> Arc<Stage> {
    let (messages, flags, stack) = Default::default();
    Arc::new(Stage { background: super::sched(1), messages, flags, stack })
}

/// Runs `body` as a virtual thread, against `others`, each on an OS thread.
fn explore(body: fn(&Stage), others: &'static [fn(&Stage, &Thread)]) {
    model_within(if others.len() == 1 { 5 } else { 2 }, move || {
        let stage = stage();
        let (runnable, joiner) = create(&stage, body);
        let spawn = |&other: &fn(&Stage, &Thread)| {
            let (stage, thread) = (stage.clone(), joiner.thread().clone());
            os_thread(move || (other(&stage, &thread), run_what_is_handed()))
        };
        let others: Vec<_> = others.iter().map(spawn).collect();
        stage.execute(runnable);
        run_what_is_handed();
        others.into_iter().for_each(|other| _ = other.join().unwrap());
        assert_eq!(joiner.thread().state(), State::Terminated, "a wake-up was lost");
        joiner.join().unwrap();
        assert_eq!(
            stage.background.carriers[0].timers.earliest(),
            Deadline::NEVER,
            "a timer was left behind"
        );
    });
}

fn unpark(stage: &Stage, thread: &Thread) {
    stage.send(0);
    thread.unpark();
}

fn unpark_too(stage: &Stage, thread: &Thread) {
    stage.send(1);
    thread.unpark();
}

fn interrupt(stage: &Stage, thread: &Thread) {
    stage.send(1);
    thread.interrupt();
}

fn expire(stage: &Stage, _: &Thread) {
    stage.background.carriers[0].timers.earliest();
    stage.background.carriers[0].timers.expire(Deadline::after(2 * SOON));
}

/// One park, with no loop around it to make up for an early return.
fn park_once(stage: &Stage) {
    stage.park();
    assert_eq!(stage.messages[0].get(), 1);
}

fn timed_park_then_untimed(stage: &Stage) {
    thread::park_timeout(SOON);
    if !stage.has(0) {
        park_once(stage);
    }
}

fn park_until_interrupted(stage: &Stage) {
    stage.park();
    assert!(thread::clear_interrupt());
    assert_eq!(stage.messages[1].get(), 1);
}

#[test]
fn unpark_against_parking_to_parked() {
    explore(park_once, &[unpark]);
}

#[test]
fn a_redundant_unpark_is_not_lost() {
    let wait_for_both = |stage: &Stage| {
        while !(stage.has(0) && stage.has(1)) {
            stage.park();
        }
    };
    explore(wait_for_both, &[unpark, unpark_too]);
}

#[test]
fn unpark_against_a_yield() {
    explore(|stage| (thread::yield_now(), park_once(stage)).1, &[unpark]);
}

#[test]
fn timeout_against_unpark_then_an_untimed_park() {
    explore(timed_park_then_untimed, &[unpark, expire]);
}

#[test]
fn interrupt_against_park() {
    explore(park_until_interrupted, &[interrupt]);
}

#[test]
fn an_interrupted_sleep_leaves_the_permit() {
    let body = |stage: &Stage| {
        thread::sleep_interruptibly(SOON).unwrap_err();
        assert!(thread::clear_interrupt());
        park_once(stage);
    };
    explore(body, &[unpark, interrupt]);
}

#[test]
fn a_pinned_park_against_unpark() {
    explore(|stage| pinned(|| park_once(stage)), &[unpark]);
}

#[test]
fn a_pinned_park_against_interrupt() {
    explore(|stage| pinned(|| park_until_interrupted(stage)), &[interrupt]);
}

#[test]
fn a_pinned_timeout_against_unpark_then_a_park_that_unmounts() {
    let body = |stage: &Stage| {
        pinned(|| thread::park_timeout(SOON));
        if !stage.has(0) {
            park_once(stage);
        }
    };
    explore(body, &[unpark]);
}

fn inspect(stage: &Stage, thread: &Thread) {
    let word = &thread.header().state;
    if word.hold().is_some() {
        assert_eq!(stage.stack.get(), 1);
        // SAFETY: the debt is this thread's.
        unsafe { Header::settle(thread.as_raw(), word.release()) };
    }
}

#[test]
fn an_inspector_holds_a_stack_still_and_passes_the_wake_on() {
    explore(park_once, &[unpark, inspect]);
    explore(|stage| pinned(|| park_once(stage)), &[unpark, inspect]);
}

#[test]
fn a_join_against_the_end() {
    model(|| {
        let stage = stage();
        let (child, childs) = create(&stage, |stage| stage.messages[0].bump());
        let (parent, parents) =
            create(&stage, |stage| (childs.join().unwrap(), stage.messages[0].get()).1);
        let other = os_thread(|| (custom::run(child), run_what_is_handed()));
        custom::run(parent);
        run_what_is_handed();
        other.join().unwrap();
        assert!(parents.is_finished(), "a wake-up was lost");
        assert_eq!(parents.join().unwrap(), 1);
    });
}

#[test]
fn a_dropped_handle_against_the_end() {
    struct Outcome(Arc<Stage>);

    impl Drop for Outcome {
        fn drop(&mut self) {
            self.0.messages[0].bump();
        }
    }

    model(|| {
        let stage = stage();
        let outcome = Outcome(stage.clone());
        let (runnable, joiner) = create(&stage, |stage| (stage.messages[0].bump(), outcome).1);
        let other = os_thread(|| drop(joiner));
        custom::run(runnable);
        other.join().unwrap();
        assert_eq!(stage.messages[0].get(), 2, "the outcome was not dropped exactly once");
    });
}
