//! Models of a carrier's whole loop, with real threads on it. Only epoll and the clock are stand-ins.
//! A carrier that sleeps through work shows as a deadlock.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use loom::thread::JoinHandle;

use super::idle::Idle;
use super::settings::Settings;
use super::shared::Shared;
use super::{Options, RuntimeBuilder, worker};
use crate::sched::Joiner;
use crate::sync::Semaphore;
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sys::{Data, model, model_within, os_thread};
use crate::thread;

/// A runtime of `count` carriers, of which only the last is running.
fn runtime(count: usize) -> (Arc<Shared>, JoinHandle<()>) {
    let builder = RuntimeBuilder::default().carriers(count).stack_size(256 << 10).roaming(false);
    let shared: Arc<Shared> = Shared::new(Settings::resolve(&builder).unwrap(), false).unwrap();
    let own: Arc<Shared> = shared.clone();
    (shared, os_thread(move || worker::run(own, count - 1)))
}

/// The first thread goes to the first carrier.
fn spawn<T: Send + 'static>(
    shared: &Arc<Shared>,
    body: impl FnOnce() -> T + Send + 'static,
) -> Joiner<T> {
    let options = Options { runtime: Some(shared.clone()), ..Options::default() };
    // SAFETY: nothing is borrowed.
    unsafe { super::spawn(options, Location::caller(), body) }.unwrap()
}

/// The join comes first, since closing wakes every carrier.
fn finish(joiner: Joiner<()>, shared: &Shared, carrier: JoinHandle<()>) {
    joiner.join().unwrap();
    shared.close();
    carrier.join().unwrap();
}

#[test]
fn the_last_carrier_falling_asleep_against_a_spawn() {
    model_within(2, || {
        let (shared, carrier) = runtime(1);
        finish(spawn(&shared, || ()), &shared, carrier);
    });
}

#[test]
fn the_last_carrier_falling_asleep_against_an_unpark() {
    model_within(2, || {
        let (shared, carrier) = runtime(1);
        let message = Arc::new(Data::default());
        let own: Arc<Data> = message.clone();
        let joiner = spawn(&shared, move || (thread::park(), assert_eq!(own.get(), 1)).1);
        message.bump();
        joiner.thread().unpark();
        finish(joiner, &shared, carrier);
    });
}

/// The first carrier stands for one that a thread is keeping to itself.
#[test]
fn the_last_idle_carrier_falling_asleep_against_a_spawn_on_a_busy_one() {
    model_within(2, || {
        let (shared, carrier) = runtime(2);
        finish(spawn(&shared, || ()), &shared, carrier);
    });
}

#[test]
fn a_carriers_timer_against_an_unpark_then_an_untimed_park() {
    model_within(2, || {
        let (shared, carrier) = runtime(1);
        let flag = Arc::new(AtomicBool::new(false));
        let own: Arc<AtomicBool> = flag.clone();
        let joiner = spawn(&shared, move || {
            thread::park_timeout(Duration::from_millis(1));
            if !own.load(Relaxed) {
                thread::park();
                assert!(own.load(Relaxed), "the timer ended the later park");
            }
        });
        flag.store(true, Relaxed);
        joiner.thread().unpark();
        finish(joiner, &shared, carrier);
    });
}

#[test]
fn closing_against_the_end_of_the_last_thread() {
    model_within(2, || {
        let (shared, carrier) = runtime(1);
        let joiner = spawn(&shared, || ());
        shared.close();
        carrier.join().unwrap();
        assert!(joiner.is_finished(), "the runtime stopped before its thread");
    });
}

/// With another thread ready, a waiter keeps its queue's lock until it is Parked.
#[test]
fn a_park_under_a_queues_lock_against_its_notifier() {
    model_within(2, || {
        let (shared, carrier) = runtime(1);
        let gate = Arc::new(Semaphore::new(0));
        let own: Arc<Semaphore> = gate.clone();
        let joiner = spawn(&shared, move || {
            thread::spawn(thread::yield_now);
            thread::yield_now();
            drop(own.acquire());
        });
        gate.add_permits(1);
        finish(joiner, &shared, carrier);
    });
}

/// Work appears on carrier 0 during `race`, which returns whether that left a watcher.
fn somebody_watches(prepare: fn(&Idle), race: fn(&Idle, &dyn Fn() -> bool) -> bool) {
    model(move || {
        let shared = Arc::new((Idle::new(3), AtomicBool::new(false)));
        prepare(&shared.0);
        let own = shared.clone();
        let other = os_thread(move || race(&own.0, &|| own.1.load(Relaxed)));
        shared.1.store(true, Relaxed);
        let woken: Option<usize> = shared.0.work_appeared();
        assert!(other.join().unwrap() || woken.is_some(), "the work is not watched");
    });
}

#[test]
fn work_is_watched_while_the_last_carrier_falls_asleep() {
    somebody_watches(|_| (), |idle, any_work| idle.rest(1, false, any_work));
}

#[test]
fn work_is_watched_while_the_watcher_leaves() {
    somebody_watches(
        |idle| assert!(idle.rest(1, true, || false) && !idle.rest(2, true, || false)),
        |idle, any_work| idle.leave(1, any_work).is_some(),
    );
}
