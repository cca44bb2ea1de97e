//! Threads that park while they unwind. Each has its own count of panics, as an OS thread has.

use std::panic;
use std::sync::Mutex;

use parkway::thread::{self, JoinHandle};

use crate::limit::{on_drop, until_waiting, with_own_thread_locals};

/// Returns once the thread is parked in a destructor. Its result says whether it knew, before and
/// after that park, that it was panicking.
fn parked_in_mid_unwind() -> JoinHandle<[bool; 2]> {
    let handle = thread::spawn(|| {
        let mut knew = [false; 2];
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            let _guard = on_drop(|| {
                knew[0] = std::thread::panicking();
                thread::park();
                knew[1] = std::thread::panicking();
            });
            panic!("unwinding");
        }));
        assert!(outcome.is_err());
        knew
    });
    until_waiting(handle.thread());
    handle
}

#[test]
fn a_sibling_is_not_taken_to_be_panicking() {
    with_own_thread_locals(|| {
        let unwinding = parked_in_mid_unwind();
        assert!(!thread::panicking());
        thread::yield_now();
        assert!(!thread::panicking() && !thread::spawn(thread::panicking).join().unwrap());
        unwinding.thread().unpark();
        assert_eq!(unwinding.join().unwrap(), [true; 2]);
    });
}

#[test]
fn a_thread_that_has_caught_its_panic_is_no_longer_panicking() {
    with_own_thread_locals(|| {
        let _sibling = thread::spawn(|| (0..10).for_each(|_| thread::yield_now()));
        let unwind = || {
            let _guard = on_drop(thread::yield_now);
            panic!("unwinding");
        };
        assert!(panic::catch_unwind(unwind).is_err() && !thread::panicking());
    });
}

#[test]
fn several_unwind_at_once_and_end_in_any_order() {
    with_own_thread_locals(|| {
        for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
            let mut threads = [(); 3].map(|()| Some(parked_in_mid_unwind()));
            for index in order {
                let handle = threads[index].take().unwrap();
                handle.thread().unpark();
                assert_eq!(handle.join().unwrap(), [true; 2]);
                assert!(!thread::panicking());
            }
        }
    });
}

#[test]
fn a_panic_poisons_its_own_locks_while_a_sibling_is_parked_in_mid_unwind() {
    with_own_thread_locals(|| {
        let (ours, stds) = (parkway::sync::Mutex::new(()), Mutex::new(()));
        let unwinding = parked_in_mid_unwind();
        let outcome = panic::catch_unwind(|| {
            let _guards = (ours.lock(), stds.lock());
            panic!("holding both");
        });
        assert!(outcome.is_err() && ours.is_poisoned() && stds.is_poisoned());
        unwinding.thread().unpark();
        unwinding.join().unwrap();
    });
}
