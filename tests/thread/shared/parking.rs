use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use super::{check, thread};
use crate::limit::{HOUR, ms, until};

fn time(f: impl FnOnce()) -> Duration {
    let start = Instant::now();
    f();
    start.elapsed()
}

#[test]
fn an_earlier_unpark_ends_any_park() {
    check(|| {
        let parks: [fn(); 3] =
            [thread::park, || thread::park_timeout(HOUR), || thread::park_timeout(Duration::MAX)];
        for park in parks {
            thread::current().unpark();
            park();
        }
    });
}

#[test]
fn permits_do_not_add_up() {
    check(|| {
        (0..3).for_each(|_| thread::current().unpark());
        thread::park();
        assert!(time(|| thread::park_timeout(ms(10))) >= ms(10));
    });
}

#[test]
fn a_park_of_zero_takes_the_permit_and_does_not_need_one() {
    check(|| {
        thread::current().unpark();
        thread::park_timeout(Duration::ZERO);
        thread::park_timeout(Duration::ZERO);
        assert!(time(|| thread::park_timeout(ms(10))) >= ms(10));
    });
}

#[test]
fn a_later_unpark_ends_any_park() {
    check(|| {
        for timeout in [None, Some(HOUR), Some(Duration::MAX)] {
            let done = Arc::new(AtomicBool::new(false));
            let shared = done.clone();
            let parker = thread::spawn(move || {
                while !shared.load(Relaxed) {
                    timeout.map_or_else(thread::park, thread::park_timeout);
                }
            });
            thread::sleep(ms(2));
            done.store(true, Relaxed);
            parker.thread().unpark();
            parker.join().unwrap();
        }
    });
}

#[test]
fn yield_sleep_and_join_leave_the_permit() {
    check(|| {
        thread::current().unpark();
        thread::yield_now();
        thread::sleep(Duration::ZERO);
        thread::sleep(ms(1));
        thread::spawn(|| thread::sleep(ms(1))).join().unwrap();
        thread::park();
    });
}

#[test]
fn sleep_and_join_make_no_permit() {
    check(|| {
        thread::sleep(ms(1));
        thread::spawn(|| thread::sleep(ms(1))).join().unwrap();
        assert!(time(|| thread::park_timeout(ms(10))) >= ms(10));
    });
}

#[test]
fn unpark_does_not_cut_a_sleep_short() {
    check(|| {
        let sleeper = thread::spawn(|| time(|| thread::sleep(ms(20))));
        until(|| {
            sleeper.thread().unpark();
            sleeper.is_finished()
        });
        assert!(sleeper.join().unwrap() >= ms(20));
    });
}

#[test]
fn a_sleep_is_never_early() {
    check(|| {
        for nanos in [0, 1, 999, 1_025, 50_000, 333_333, 1_000_001, 4_200_000] {
            let span = Duration::from_nanos(nanos);
            assert!(time(|| thread::sleep(span)) >= span, "{span:?}");
        }
    });
}

#[test]
#[allow(deprecated)]
fn the_forms_in_milliseconds_wait() {
    check(|| {
        assert!(time(|| thread::sleep_ms(3)) >= ms(3));
        assert!(time(|| thread::park_timeout_ms(3)) >= ms(3));
    });
}

#[test]
fn a_ping_pong_loses_no_wake_up() {
    fn play(count: &AtomicU32, parity: u32, other: &thread::Thread) {
        for turn in (parity..1000).step_by(2) {
            while count.load(SeqCst) != turn {
                thread::park();
            }
            count.store(turn + 1, SeqCst);
            other.unpark();
        }
    }
    check(|| {
        let count = Arc::new(AtomicU32::new(0));
        let (shared, me) = (count.clone(), thread::current());
        let other = thread::spawn(move || play(&shared, 1, &me));
        play(&count, 0, other.thread());
        other.join().unwrap();
        assert_eq!(count.load(SeqCst), 1000);
    });
}
