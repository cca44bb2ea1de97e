//! Wakes that arrive at the worst moment, and threads that park in awkward places.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parkway::sync::{Condvar, Mutex};
use parkway::thread::{self, State};

use crate::limit::{Kind, OnDrop, hog_until, limited, ms, on_carriers, on_drop, runtime};
use crate::limit::{on_kinds, until, until_waiting, with_own_thread_locals, with_runtimes};

fn spin_for(span: Duration) {
    let start = Instant::now();
    while start.elapsed() < span {}
}

#[test]
fn an_unpark_is_not_lost_between_a_timed_park_and_an_untimed_one() {
    const ROUNDS: u32 = 600;
    with_runtimes(1, |runtime| {
        let counts = Arc::new([const { AtomicU32::new(0) }; 2]);
        let (shared, me) = (counts.clone(), thread::current());
        let parker = runtime.spawn(move || {
            let [given, seen] = &*shared;
            for round in 1..=ROUNDS {
                thread::park_timeout(Duration::from_micros(30));
                while given.load(SeqCst) < round {
                    thread::park();
                }
                seen.store(round, SeqCst);
                me.unpark();
            }
        });
        let [given, seen] = &*counts;
        for round in 1..=ROUNDS {
            spin_for(Duration::from_nanos(u64::from(round) * 150));
            given.store(round, SeqCst);
            parker.thread().unpark();
            while seen.load(SeqCst) < round {
                thread::park();
            }
        }
        parker.join().unwrap();
    });
}

#[test]
fn a_notification_is_never_spent_on_a_waiter_that_reports_a_timeout() {
    on_carriers(2, || {
        for round in 0..200 {
            let (waiters, signal) = (Mutex::new(0), Condvar::new());
            let join_line = || {
                let mut count = waiters.lock().unwrap();
                *count += 1;
                count
            };
            let in_line = |count| {
                while *waiters.lock().unwrap() < count {
                    thread::yield_now();
                }
            };
            thread::scope(|scope| {
                let timeout = Duration::from_micros(100);
                let (signal, join_line) = (&signal, &join_line);
                let hasty =
                    scope.spawn(move || signal.wait_timeout(join_line(), timeout).unwrap().1);
                in_line(1);
                let patient = scope.spawn(|| drop(signal.wait(join_line())));
                in_line(2);
                thread::sleep(Duration::from_micros(round / 2));
                signal.notify_one();
                if !hasty.join().unwrap().timed_out() {
                    assert!(!patient.is_finished());
                    signal.notify_one();
                }
                patient.join().unwrap();
            });
        }
    });
}

/// The thread has no other handle, so its block and stack are freed the moment that it ends.
#[test]
fn a_thread_may_end_elsewhere_while_its_carrier_is_still_publishing_its_park() {
    limited(|| {
        let (runtime, token) = (runtime(3, true), Arc::new(()));
        for _ in 0..300 {
            let held = token.clone();
            runtime.run(|| {
                let subject = thread::spawn(|| (thread::park(), drop(held))).thread().clone();
                hog_until(|| matches!(subject.state(), State::Parking | State::Parked));
                subject.unpark();
            });
        }
        drop(runtime);
        assert_eq!(Arc::strong_count(&token), 1);
    });
}

#[test]
fn a_runtime_may_stop_while_its_last_waker_is_still_in_unpark() {
    limited(|| {
        for roaming in [false, true].repeat(100) {
            let runtime = runtime(2, roaming);
            let subject = runtime.spawn(thread::park).thread().clone();
            until_waiting(&subject);
            let waker = std::thread::spawn(move || subject.unpark());
            drop(runtime);
            waker.join().unwrap();
        }
    });
}

#[test]
fn parking_in_mid_unwind_poisons_no_lock_of_another_thread() {
    on_kinds(&Kind::WITH_BLOCKS, 1, || {
        let (own, others, released) = (Mutex::new(()), Mutex::new(()), AtomicBool::new(false));
        thread::scope(|scope| {
            let taken_before = others.lock().unwrap();
            let unwinding = scope.spawn(|| {
                let _own = own.lock().unwrap();
                let _wait = on_drop(|| {
                    drop(others.lock().unwrap());
                    until(|| released.load(SeqCst));
                });
                panic!("unwinding");
            });
            until_waiting(unwinding.thread());
            drop(taken_before);
            thread::yield_now();
            scope.spawn(|| (others.lock().unwrap(), thread::sleep(ms(1))).1).join().unwrap();
            released.store(true, SeqCst);
            unwinding.join().unwrap_err();
        });
        assert!(own.is_poisoned() && !others.is_poisoned());
    });
}

#[test]
fn a_destructor_that_waits_for_a_lock_ends_before_join_returns() {
    type Farewell = OnDrop<Box<dyn FnOnce()>>;
    thread_local!(static KEY: RefCell<Option<Farewell>> = None.into());
    with_own_thread_locals(|| {
        let total = Arc::new(Mutex::new(0));
        let (guard, shared) = (total.lock().unwrap(), total.clone());
        let farewell = move || {
            let mut total = shared.lock().unwrap();
            thread::sleep(ms(1));
            *total += thread::spawn(|| 1).join().unwrap();
        };
        let handle = thread::spawn(|| KEY.set(Some(on_drop(Box::new(farewell)))));
        until_waiting(handle.thread());
        let handle = handle.join_timeout(ms(1)).unwrap_err();
        drop(guard);
        handle.join().unwrap();
        assert_eq!(*total.try_lock().unwrap(), 1);
    });
}
