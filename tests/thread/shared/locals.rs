use std::cell::{Cell, RefCell};
use std::panic;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{check_locals as check, thread, thread_local};
use crate::limit::{OnDrop, ms, on_drop};

type Farewell = RefCell<Option<OnDrop<Box<dyn FnOnce()>>>>;

/// Has `f` called when this thread's value of `key` is dropped.
fn at_exit(key: &'static thread::LocalKey<Farewell>, f: impl FnOnce() + 'static) {
    key.set(Some(on_drop(Box::new(f))));
}

#[test]
#[allow(clippy::missing_const_for_thread_local, reason = "the lazy form is under test")]
fn the_macro_takes_every_form() {
    mod inner {
        super::thread_local!(pub static VISIBLE: u8 = 1);
        super::thread_local!(pub(super) static CONSTANT: u8 = const { 2 });
    }
    thread_local!();
    thread_local! {
        /// Documented.
        #[allow(non_upper_case_globals)]
        static lower: Vec<u8> = vec![3];
        #[cfg(any())]
        static ABSENT: Undefined = undefined();
        static STATEMENTS: u8 = const { let two = 2; two * two };
        static NOT_SEND: Rc<u8> = Rc::new(5);
        static NO_SEMICOLON: u8 = if true { 6 } else { 0 }
    }
    let values = [
        inner::VISIBLE.with(|n| *n),
        inner::CONSTANT.with(|n| *n),
        lower.with(|n| n[0]),
        STATEMENTS.with(|n| *n),
        NOT_SEND.with(|n| **n),
        NO_SEMICOLON.with(|n| *n),
    ];
    assert_eq!(values, [1, 2, 3, 4, 5, 6]);
}

#[test]
fn each_thread_has_its_own_value_across_parks() {
    thread_local!(static VALUE: Cell<usize> = const { Cell::new(0) });
    check(|| {
        VALUE.set(99);
        thread::scope(|scope| {
            for number in 1..20 {
                scope.spawn(move || {
                    assert_eq!(VALUE.replace(number), 0);
                    VALUE.with(|value| {
                        thread::sleep(ms(1));
                        assert_eq!(value.get(), number);
                    });
                });
            }
        });
        assert_eq!((VALUE.take(), VALUE.get()), (99, 0));
    });
}

#[test]
fn the_initialiser_runs_once_and_not_for_set() {
    thread_local! {
        static RUNS: Cell<u32> = const { Cell::new(0) };
        static LAZY: u32 = RUNS.replace(RUNS.get() + 1);
        static CELL: Cell<u8> = unreachable!();
        static REF_CELL: RefCell<u8> = unreachable!();
    }
    check(|| {
        assert_eq!(RUNS.get(), 0);
        assert_eq!((LAZY.with(|n| *n), LAZY.try_with(|n| *n), RUNS.get()), (0, Ok(0), 1));
        CELL.set(1);
        REF_CELL.set(2);
        assert_eq!((CELL.get(), REF_CELL.take()), (1, 2));
    });
}

#[test]
fn an_initialiser_that_panics_is_tried_again() {
    thread_local! {
        static READY: Cell<bool> = const { Cell::new(false) };
        static VALUE: u8 = if READY.replace(true) { 7 } else { panic!("not yet") };
    }
    check(|| {
        assert!(panic::catch_unwind(|| VALUE.with(|_| ())).is_err());
        assert_eq!(VALUE.with(|n| *n), 7);
    });
}

#[test]
fn a_ref_cell_has_its_methods_and_its_panics() {
    thread_local!(static LIST: RefCell<Vec<u8>> = RefCell::new(vec![1]));
    check(|| {
        LIST.with_borrow_mut(|list| list.push(2));
        assert_eq!(LIST.replace(vec![3]), [1, 2]);
        assert!(panic::catch_unwind(|| LIST.with_borrow(|_| LIST.set(vec![]))).is_err());
        assert!(panic::catch_unwind(|| LIST.with_borrow(|_| LIST.take())).is_err());
        assert_eq!(LIST.take(), [3]);
        assert!(LIST.with_borrow(Vec::is_empty));
    });
}

#[test]
fn a_destructor_that_sleeps_and_spawns_ends_before_join_returns() {
    thread_local!(static KEY: Farewell = RefCell::default());
    check(|| {
        for panics in [false, true] {
            let steps = Arc::new(AtomicUsize::new(0));
            let shared = steps.clone();
            let handle = thread::spawn(move || {
                at_exit(&KEY, move || {
                    thread::sleep(ms(3));
                    shared.fetch_add(thread::spawn(|| 1).join().unwrap(), Relaxed);
                });
                assert!(!panics);
            });
            assert_eq!(handle.join().is_err(), panics);
            assert_eq!(steps.load(Relaxed), 1);
        }
    });
}

#[test]
fn a_destructor_cannot_reach_its_own_value_but_can_make_another() {
    thread_local! {
        static FIRST: Farewell = RefCell::default();
        static SECOND: Farewell = RefCell::default();
    }
    check(|| {
        let (sender, errors) = std::sync::mpsc::channel();
        let body = move || {
            at_exit(&FIRST, move || {
                sender.send(FIRST.try_with(|_| ())).unwrap();
                at_exit(&SECOND, move || sender.send(FIRST.try_with(|_| ())).unwrap());
            });
        };
        thread::spawn(body).join().unwrap();
        let errors: Vec<thread::AccessError> = errors.try_iter().map(Result::unwrap_err).collect();
        assert_eq!(errors.len(), 2);
        assert_eq!(format!("{0} {0:?}", errors[0]), "already destroyed AccessError");
    });
}

#[test]
fn current_works_in_a_destructor() {
    thread_local!(static KEY: Farewell = RefCell::default());
    check(|| {
        let (sender, ids) = std::sync::mpsc::channel();
        let handle =
            thread::spawn(|| at_exit(&KEY, move || sender.send(thread::current().id()).unwrap()));
        let id = handle.thread().id();
        handle.join().unwrap();
        assert_eq!(ids.try_recv(), Ok(id));
    });
}
