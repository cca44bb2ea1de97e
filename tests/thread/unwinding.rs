//! Threads that park while they unwind.

use std::panic;

use parkway::thread::{self, JoinHandle};

use crate::limit::{on_carriers, on_drop, until_waiting};

/// Returns once the thread is parked in a destructor. Its result says whether it knew, before and
/// after that park, that it was panicking.
fn parked_in_mid_unwind() -> JoinHandle<[bool; 2]> {
    let handle = thread::spawn(|| {
        let mut knew = [false; 2];
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            let _guard = on_drop(|| {
                knew[0] = thread::panicking();
                thread::park();
                knew[1] = thread::panicking();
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
    on_carriers(1, || {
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
    on_carriers(1, || {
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
    on_carriers(1, || {
        for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
            let mut threads = [(); 3].map(|()| Some(parked_in_mid_unwind()));
            for index in order {
                let handle = threads[index].take().unwrap();
                handle.thread().unpark();
                let knew: [bool; 2] = handle.join().unwrap();
                assert!(index > 0 || knew == [true; 2]);
                assert!(!thread::panicking());
            }
            assert!(!std::thread::panicking());
        }
    });
}
