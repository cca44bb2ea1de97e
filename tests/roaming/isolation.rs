//! Safe code that keeps its context in thread-locals finds only its own, on default settings.

#![forbid(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ptr;

use parkway::sync::{Barrier, Mutex};
use parkway::thread;

use crate::limit::{ms, with_own_thread_locals};
use crate::{hop, relayed};

/// Runs `request(0)` to `request(count - 1)`, each on a thread, and passes on any panic.
fn serve(count: u8, request: impl Fn(u8) + Sync) {
    let request = &request;
    thread::scope(|scope| (0..count).for_each(|id| drop(scope.spawn(move || request(id)))));
}

#[test]
fn a_new_thread_finds_nothing_that_an_earlier_one_left() {
    thread_local! {
        static USER: Cell<Option<&'static str>> = const { Cell::new(None) };
        static HISTORY: RefCell<Vec<u8>> = RefCell::new(vec![1]);
    }
    with_own_thread_locals(|| {
        USER.set(Some("the parent"));
        for _ in 0..100 {
            let found = thread::spawn(|| (USER.replace(Some("ada")), HISTORY.replace(vec![2, 3])));
            assert_eq!(found.join().unwrap(), (None, vec![1]));
        }
        assert_eq!(USER.get(), Some("the parent"));
    });
}

/// A span as `tracing` keeps it: a guard, and a thread-local stack of those that are entered.
struct Span;

thread_local!(static ENTERED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

impl Span {
    fn enter(id: u8) -> Self {
        ENTERED.with_borrow_mut(|spans| spans.push(id));
        Self
    }

    fn all() -> Vec<u8> {
        ENTERED.with_borrow(Vec::clone)
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        ENTERED.with_borrow_mut(Vec::pop);
    }
}

#[test]
fn each_request_stays_in_its_own_span_while_the_others_are_in_theirs() {
    with_own_thread_locals(|| {
        let all_entered = Barrier::new(50);
        serve(50, |id| {
            let _request = Span::enter(id);
            all_entered.wait();
            let step = Span::enter(id + 100);
            thread::sleep(ms(1));
            assert_eq!(Span::all(), [id, id + 100]);
            drop(step);
            all_entered.wait();
            assert_eq!(Span::all(), [id]);
        });
    });
}

#[test]
fn a_span_follows_its_thread_from_one_os_thread_to_the_next() {
    relayed(|| {
        serve(4, |id| {
            let _request = Span::enter(id);
            for _ in 0..5 {
                ENTERED.with_borrow(|spans| (hop(), assert_eq!(*spans, [id])));
            }
        });
    });
}

#[test]
fn a_scoped_thread_local_never_points_to_a_value_that_its_owner_has_freed() {
    scoped_tls::scoped_thread_local!(static SESSION: Vec<u8>);
    with_own_thread_locals(|| {
        let (all_set, all_borrowed, half_freed) =
            (Barrier::new(20), Barrier::new(20), Barrier::new(20));
        serve(20, |id| {
            let (session, outlasts) = (vec![id; 4096], id < 10);
            SESSION.set(&session, || {
                all_set.wait();
                SESSION.with(|found| {
                    assert!(ptr::eq(found, &session));
                    all_borrowed.wait();
                    if outlasts {
                        half_freed.wait();
                    }
                    assert_eq!(found[..], [id; 4096]);
                });
            });
            assert!(!SESSION.is_set());
            drop(session);
            if !outlasts {
                half_freed.wait();
            }
        });
    });
}

/// A lock that nobody else wants still yields now and then, which the caller cannot foresee.
#[test]
fn a_scoped_logger_stays_in_place_across_locks_that_never_wait() {
    scoped_tls::scoped_thread_local!(static LOGGER: u8);
    with_own_thread_locals(|| {
        let both_set = Barrier::new(2);
        serve(2, |id| {
            let lines = Mutex::new(0);
            LOGGER.set(&id, || {
                both_set.wait();
                for _ in 0..10_000 {
                    *lines.lock().unwrap() += LOGGER.with(|logger| u32::from(*logger == id));
                }
            });
            assert_eq!(lines.into_inner().unwrap(), 10_000);
        });
    });
}
