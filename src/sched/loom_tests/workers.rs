//! Models of a carrier's whole loop, with real threads on it. Only epoll and the clock are stand-ins.
//! A carrier that sleeps through work shows as a deadlock.

use std::sync::Arc;
use std::time::Duration;

use loom::thread::JoinHandle;

use super::create;
use crate::sched::idle::Idle;
use crate::sched::ring::Ring;
use crate::sched::state::State;
use crate::sched::{Joiner, Kind, Sched, current, run_carrier, spare};
use crate::sync::Semaphore;
use crate::sys::atomic::{AtomicBool, Ordering::Acquire, Ordering::Relaxed};
use crate::sys::{Data, Deadline, Event, model, model_within, os_thread};
use crate::{pinned, thread};

/// A scheduler of `count` carriers, of which only the last is running.
fn runtime(count: usize) -> (Arc<Sched>, JoinHandle<()>) {
    let sched = super::sched(count);
    (sched.clone(), os_thread(move || run_carrier(&sched, count - 1)))
}

/// The first thread goes to the first carrier.
fn spawn<T: Send + 'static>(sched: &Sched, body: impl FnOnce() -> T + Send + 'static) -> Joiner<T> {
    admit(sched, Kind::Sharing, body)
}

fn admit<T: Send + 'static>(
    sched: &Sched,
    kind: Kind,
    body: impl FnOnce() -> T + Send + 'static,
) -> Joiner<T> {
    let (runnable, joiner) = create(kind, None, body);
    sched.admit(runnable).unwrap();
    joiner
}

fn roaming_child(body: impl FnOnce() + Send + 'static) -> Joiner<()> {
    let (runnable, joiner) = create(Kind::Roaming, None, body);
    current::with_worker(|worker| worker.push_child(runnable)).unwrap();
    joiner
}

/// A child that has started and parked. It ends once it is unparked.
fn parked_child(then: impl FnOnce() + Send + 'static) -> Joiner<()> {
    let child = roaming_child(|| (thread::park(), then()).1);
    while child.thread().state() != State::Parked {
        thread::yield_now();
    }
    child
}

/// The join comes first, since closing wakes every carrier.
fn finish(joiner: Joiner<()>, shared: &Sched, carrier: JoinHandle<()>) {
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
        let own = message.clone();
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
        let own = flag.clone();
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
        let own = gate.clone();
        let joiner = spawn(&shared, move || {
            thread::spawn(thread::yield_now);
            thread::yield_now();
            drop(own.acquire());
        });
        gate.add_permits(1);
        finish(joiner, &shared, carrier);
    });
}

#[test]
fn the_last_carrier_falling_asleep_against_an_injected_thread() {
    model_within(2, || {
        let (shared, carrier) = runtime(1);
        finish(admit(&shared, Kind::Roaming, || ()), &shared, carrier);
    });
}

/// More threads are woken than the ring holds, while another OS thread wakes one more.
#[test]
fn a_queue_that_overflows_keeps_its_order_against_a_wake_from_outside() {
    model_within(1, || {
        let (shared, carrier) = runtime(1);
        let (turns, ready) = (Arc::new(std::sync::Mutex::new(Vec::new())), Arc::new(Event::new()));
        let (own, is_ready) = (turns.clone(), ready.clone());
        let outsider = admit(&shared, Kind::Roaming, thread::park);
        let parent = admit(&shared, Kind::Roaming, move || {
            let child = |name| {
                let turns = own.clone();
                let note = move || turns.lock().unwrap().push(name);
                parked_child(move || (note(), thread::yield_now(), note()).0)
            };
            let children: Vec<_> = (0..Ring::CAPACITY + 2).map(child).collect();
            is_ready.notify();
            children.iter().for_each(|child| child.thread().unpark());
        });
        ready.wait(Deadline::NEVER);
        outsider.thread().unpark();
        outsider.join().unwrap();
        finish(parent, &shared, carrier);
        assert_eq!(*turns.lock().unwrap(), [0, 1, 2, 3, 0, 1, 2, 3]);
    });
}

/// The waker blocks its carrier, which never gets a spare, so only a thief can run the woken thread.
#[test]
fn an_idle_carrier_steals_a_woken_thread_from_a_blocked_one() {
    model_within(1, || {
        let (shared, carrier) = (super::sched(2), Arc::new(Event::new()));
        let (own, woken, message) = (shared.clone(), carrier.clone(), Arc::new(Data::default()));
        let parent = spawn(&shared, move || {
            let read = message.clone();
            let child = parked_child(move || assert_eq!(read.get(), 1));
            message.bump();
            child.thread().unpark();
            woken.notify();
            pinned(|| child.join().unwrap());
        });
        let first = os_thread(move || run_carrier(&own, 0));
        carrier.wait(Deadline::NEVER);
        let own = shared.clone();
        finish(parent, &shared, os_thread(move || run_carrier(&own, 1)));
        first.join().unwrap();
    });
}

/// The model's main thread does the monitor's part once `stall` has said that it keeps the carrier,
/// and then is the spare. It gets out only if the carrier sends it away or the runtime stops.
fn with_a_spare(stall: fn(&dyn Fn(), &Event)) {
    model_within(1, move || {
        let (shared, carrier) = runtime(1);
        let events = Arc::new([Event::new(), Event::new()]);
        let own = events.clone();
        let parent = spawn(&shared, move || stall(&|| own[0].notify(), &own[1]));
        events[0].wait(Deadline::NEVER);
        shared.carriers[0].stall.set();
        assert_eq!(shared.spares.take(Deadline::now()), Ok(Some(0)));
        assert!(shared.carriers[0].stall.hand_to(0));
        events[1].notify();
        assert!(spare::stand_in(&shared, 0, 0));
        finish(parent, &shared, carrier);
    });
}

#[test]
fn a_spare_falling_asleep_against_a_spawn_by_the_stalled_carrier() {
    with_a_spare(|stalls, _| {
        stalls();
        pinned(|| roaming_child(|| ()).join().unwrap());
    });
}

#[test]
fn a_spare_falling_asleep_against_a_wake_by_the_stalled_carrier() {
    with_a_spare(|stalls, flagged| {
        let child = parked_child(|| ());
        stalls();
        flagged.wait(Deadline::NEVER);
        child.thread().unpark();
        pinned(|| child.join().unwrap());
    });
}

#[test]
fn a_spare_falling_asleep_against_the_carriers_return() {
    with_a_spare(|stalls, flagged| {
        stalls();
        flagged.wait(Deadline::NEVER);
    });
}

/// The model's main thread does the monitor's part, and then is the carrier's next OS thread.
#[test]
fn a_carrier_changing_its_os_thread_against_a_wake_by_the_retired_one() {
    model_within(1, || {
        let (shared, retired) = runtime(1);
        let parent = spawn(&shared, || {
            let [queued, parked] = [(); 2].map(|()| parked_child(|| ()));
            queued.thread().unpark();
            current::with_worker(|worker| worker.retire()).unwrap().unwrap();
            parked.thread().unpark();
            pinned(|| [queued, parked].map(|child| child.join().unwrap()));
        });
        shared.close();
        while !shared.carriers[0].is_vacant.load(Acquire) {
            shared.monitor.wait(Deadline::NEVER);
        }
        run_carrier(&shared, 0);
        retired.join().unwrap();
        parent.join().unwrap();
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
        let woken = shared.0.work_appeared();
        assert!(other.join().unwrap() || woken.is_some(), "the work is not watched");
    });
}

#[test]
fn work_is_watched_while_the_last_carrier_falls_asleep() {
    somebody_watches(|_| (), |idle, any_work| idle.enter(1, false, any_work));
}

#[test]
fn work_is_watched_while_the_watcher_leaves() {
    somebody_watches(
        |idle| assert!(idle.enter(1, true, || false) && !idle.enter(2, true, || false)),
        |idle, any_work| idle.leave(1, any_work).is_some(),
    );
}
