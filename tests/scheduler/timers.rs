//! Deadlines.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parkway::sync::{Condvar, Mutex, Semaphore, mpsc};
use parkway::thread::{self, State};

use crate::limit::{HOUR, everywhere, in_single_file, limited, ms, runtime, until, until_waiting};
use crate::{Manual, child, usage};

#[test]
fn a_late_timer_does_nothing_to_a_later_park() {
    limited(|| {
        let manual = Manual::new();
        // On a slow machine a short deadline passes before the thread has frozen.
        let parks_in_time = |timeout: Duration| {
            let start = Instant::now();
            let body = move || (thread::park_timeout(timeout), thread::park());
            let handle = manual.builder().spawn(body).unwrap();
            manual.step();
            handle.thread().unpark();
            if start.elapsed() < timeout {
                return Some((handle, timeout));
            }
            while !handle.is_finished() {
                handle.thread().unpark();
                manual.step();
            }
            None
        };
        for fires_first in [false, true] {
            let (handle, timeout) = (0..9).map(|n| ms(20 << n)).find_map(parks_in_time).unwrap();
            if fires_first {
                // The deadline passes while the thread is waiting for its turn.
                thread::sleep(2 * timeout);
            }
            manual.step();
            thread::sleep(2 * timeout);
            assert_eq!((handle.thread().state(), manual.len()), (State::Parked, 0));
            handle.thread().unpark();
            manual.finish(handle);
        }
    });
}

#[test]
fn the_farthest_deadlines_do_not_overflow_or_hide_near_ones() {
    everywhere(|| {
        let spans = [
            Duration::MAX,
            Duration::from_nanos(u64::MAX),
            Duration::from_secs(1 << 34),
            Duration::from_secs(1 << 33),
            HOUR,
        ];
        for span in spans {
            let (lock, gate, signal) = (Mutex::new(false), Semaphore::new(0), Condvar::new());
            let (sender, receiver) = mpsc::channel();
            thread::scope(|scope| {
                let sleeper = scope.spawn(|| thread::sleep_interruptibly(span).unwrap_err());
                let waiters = [
                    scope.spawn(|| thread::park_timeout(span)),
                    scope.spawn(|| drop(gate.acquire_timeout(span).unwrap())),
                    scope.spawn(move || receiver.recv_timeout(span).unwrap()),
                    scope.spawn(|| {
                        let wait = signal.wait_timeout_while(lock.lock().unwrap(), span, |go| !*go);
                        assert!(!wait.unwrap().1.timed_out());
                    }),
                ];
                waiters.iter().for_each(|waiter| until_waiting(waiter.thread()));
                thread::sleep(ms(1));
                assert!(!sleeper.is_finished() && !waiters.iter().any(|w| w.is_finished()));
                sleeper.thread().interrupt();
                waiters[0].thread().unpark();
                gate.add_permits(1);
                sender.send(()).unwrap();
                *lock.lock().unwrap() = true;
                signal.notify_one();
                sleeper.join_timeout(span).unwrap().unwrap();
            });
        }
    });
}

#[test]
fn sleepers_wake_in_the_order_of_their_deadlines() {
    in_single_file(|| {
        let (log, start) = (Mutex::new(Vec::new()), Mutex::new(None));
        let in_time = (0..20).any(|round| {
            log.lock().unwrap().clear();
            *start.lock().unwrap() = Some(Instant::now() + ms(10 << round));
            let start: Instant = start.lock().unwrap().unwrap();
            thread::scope(|scope| {
                for slot in [3, 0, 4, 1, 2] {
                    let log = &log;
                    scope.spawn(move || {
                        thread::sleep_until(start + ms(10 * slot));
                        log.lock().unwrap().push(slot);
                    });
                }
                // All must be asleep before the first deadline.
                thread::yield_now();
                Instant::now() < start
            })
        });
        assert!(in_time);
        assert_eq!(log.into_inner().unwrap(), [0, 1, 2, 3, 4]);
    });
}

#[test]
fn a_short_sleep_is_never_early_and_is_not_rounded_up_to_a_millisecond() {
    everywhere(|| {
        let span = Duration::from_micros(50);
        let time = |_| {
            let start = Instant::now();
            thread::sleep(span);
            start.elapsed()
        };
        // A tick of a millisecond would still let an odd sleep be short, but never one in ten.
        // Other work on the machine can make a whole batch long.
        until(|| {
            let mut times: Vec<Duration> = (0..200).map(time).collect();
            times.sort();
            assert!(times[0] >= span, "{times:?}");
            times[20] < Duration::from_micros(900)
        });
    });
}

#[test]
fn ten_thousand_sleepers_all_wake_and_none_early() {
    limited(|| {
        runtime(2, false).run(|| {
            let mut random = fastrand::Rng::with_seed(1);
            thread::scope(|scope| {
                for _ in 0..10_000 {
                    let deadline = Instant::now() + Duration::from_nanos(random.u64(..80_000_000));
                    scope.spawn(move || {
                        thread::sleep_until(deadline);
                        assert!(Instant::now() >= deadline);
                    });
                }
            });
        });
    });
}

#[test]
fn cancelled_timers_are_freed() {
    child::run(|| {
        runtime(1, false).run(|| {
            let (done, me) = (AtomicBool::new(false), thread::current());
            thread::scope(|scope| {
                let waker = scope.spawn(|| {
                    while !done.load(SeqCst) {
                        me.unpark();
                        thread::park_timeout(HOUR);
                    }
                });
                let rally = |count| {
                    (0..count).for_each(|_| (waker.thread().unpark(), thread::park_timeout(HOUR)).1)
                };
                // A leak shows in every stretch. An emulator takes memory in a few of them, when it
                // first translates one of the runtime's periodic chores.
                let stretch = |_| {
                    let before: usize = usage::bytes("VmRSS");
                    rally(50_000);
                    usage::bytes("VmRSS").saturating_sub(before)
                };
                let growth: usize = (0..5).map(stretch).min().unwrap();
                done.store(true, SeqCst);
                until(|| (waker.thread().unpark(), waker.is_finished()).1);
                assert!(growth < 1 << 19, "{growth} bytes");
            });
        });
    })
    .assert_success();
}
