use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{check, thread};
use crate::limit::{message, ms, on_drop, until};

#[test]
fn threads_borrow_and_the_scope_waits() {
    check(|| {
        let (mut cells, step) = ([0; 20], 3);
        let value = thread::scope(|scope| {
            for (index, cell) in cells.iter_mut().enumerate() {
                let step = &step;
                scope.spawn(move || {
                    thread::sleep(ms(2));
                    *cell = index * step;
                });
            }
            "value"
        });
        assert_eq!((value, cells), ("value", std::array::from_fn(|index| index * 3)));
    });
}

#[test]
fn the_scope_waits_for_threads_that_its_threads_spawn() {
    fn relay<'scope>(scope: &'scope thread::Scope<'scope, '_>, left: &'scope AtomicUsize) {
        thread::sleep(ms(1));
        if left.fetch_sub(1, Relaxed) > 1 {
            scope.spawn(move || relay(scope, left));
        }
    }
    check(|| {
        let left = AtomicUsize::new(10);
        thread::scope(|scope| relay(scope, &left));
        assert_eq!(left.into_inner(), 0);
    });
}

#[test]
fn scopes_nest() {
    check(|| {
        let mut rows = [[0; 3]; 3];
        thread::scope(|outer| {
            for row in &mut rows {
                outer.spawn(|| {
                    thread::scope(|inner| row.iter_mut().for_each(|n| _ = inner.spawn(|| *n = 1)));
                    row[0] += row[2];
                });
            }
        });
        assert_eq!(rows, [[2, 1, 1]; 3]);
    });
}

#[test]
fn a_handle_gives_a_borrowed_result() {
    check(|| {
        let text = String::from("one two");
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("scoped".into());
            let handle = builder.spawn_scoped(scope, || &text[4..]).unwrap();
            assert_eq!(handle.thread().name(), Some("scoped"));
            until(|| handle.is_finished());
            assert_eq!(handle.join().unwrap(), "two");
        });
    });
}

#[test]
fn a_result_that_is_not_joined_is_dropped_before_the_scope_returns() {
    check(|| {
        let dropped = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(ms(1));
                on_drop(|| {
                    thread::sleep(ms(2));
                    dropped.store(true, Relaxed);
                })
            });
        });
        assert!(dropped.into_inner());
    });
}

#[test]
fn a_panic_that_is_not_joined_makes_the_scope_panic() {
    check(|| {
        for finishes_first in [false, true] {
            let outcome = panic::catch_unwind(|| {
                thread::scope(|scope| {
                    let handle = scope.spawn(|| panic!("inner"));
                    until(|| !finishes_first || handle.is_finished());
                });
            });
            assert_eq!(message(outcome.unwrap_err()), "a scoped thread panicked");
        }
    });
}

#[test]
fn a_panic_that_is_joined_does_not() {
    check(|| {
        let outcome = thread::scope(|scope| scope.spawn(|| panic!("inner")).join());
        assert_eq!(message(outcome.unwrap_err()), "inner");
    });
}

#[test]
fn a_panic_of_the_closure_waits_for_the_threads_and_takes_precedence() {
    check(|| {
        let finished = AtomicBool::new(false);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(ms(5));
                    finished.store(true, Relaxed);
                    panic!("inner");
                });
                panic!("outer");
            })
        }));
        assert_eq!(message(outcome.unwrap_err()), "outer");
        assert!(finished.into_inner());
    });
}

#[test]
fn a_spawn_that_fails_is_not_waited_for() {
    check(|| {
        let builder = thread::Builder::new().stack_size(1 << 60);
        assert!(thread::scope(|scope| builder.spawn_scoped(scope, || ()).is_err()));
    });
}
