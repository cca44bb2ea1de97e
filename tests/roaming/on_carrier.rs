//! `on_carrier` lends a thread its carrier's thread-locals for one call.

use std::cell::Cell;
use std::panic;

use parkway::thread::{self, State};
use parkway::{on_carrier, task};

use crate::limit::{Kind, everywhere, in_single_file, limited, message, ms, on_kinds};
use crate::{hop, relayed};

thread_local!(static COUNT: Cell<u32> = const { Cell::new(0) });

fn count() -> u32 {
    COUNT.replace(COUNT.get() + 1)
}

#[test]
fn it_reaches_the_values_that_sharing_threads_use_and_leaves_the_callers_alone() {
    on_kinds(&[Kind::Anchored], 1, || {
        COUNT.set(100);
        let by_a_sharing_thread = || Kind::Sharing.builder().spawn(count).unwrap().join().unwrap();
        let by_a_sibling = || thread::spawn(|| on_carrier(count)).join().unwrap();
        let counts = [on_carrier(count), by_a_sharing_thread(), by_a_sibling(), on_carrier(count)];
        assert_eq!((counts, COUNT.get()), ([0, 1, 2, 3], 100));
    });
}

#[test]
fn a_roaming_thread_reaches_the_values_of_the_os_thread_that_it_is_on_now() {
    relayed(|| {
        for round in 0..5 {
            assert_eq!([on_carrier(count), count(), on_carrier(count)], [0, round, 1]);
            hop();
        }
    });
}

#[test]
fn on_an_os_thread_or_a_sharing_one_the_values_are_the_callers() {
    let mixed = || assert_eq!([count(), on_carrier(count), count()], [0, 1, 2]);
    limited(mixed);
    on_kinds(&[Kind::Sharing], 1, mixed);
}

#[test]
fn it_nests() {
    on_kinds(&Kind::WITH_BLOCKS, 1, || {
        assert_eq!(on_carrier(|| [count(), on_carrier(count), count()]), [0, 1, 2]);
        assert_eq!(count(), 0);
    });
}

#[test]
fn the_caller_is_the_same_thread_inside_and_may_borrow() {
    static REQUEST: task::ScopedValue<u8> = task::ScopedValue::new();
    everywhere(|| {
        let mut seen = None;
        let look = || seen = Some((thread::current().id(), REQUEST.get()));
        REQUEST.bind(7, || on_carrier(look));
        assert_eq!(seen, Some((thread::current().id(), Some(7))));
    });
}

#[test]
fn no_sibling_runs_inside() {
    in_single_file(|| {
        let sibling = thread::spawn(|| ());
        let subject = sibling.thread().clone();
        let wait = || (thread::yield_now(), thread::sleep(ms(2)), subject.state()).2;
        assert_eq!(on_carrier(wait), State::Started);
        sibling.join().unwrap();
    });
}

#[test]
fn a_panic_comes_out_and_leaves_neither_side_panicking() {
    everywhere(|| {
        COUNT.set(100);
        let outcome = panic::catch_unwind(|| on_carrier(|| panic!("on the carrier")));
        assert_eq!(message(outcome.unwrap_err()), "on the carrier");
        assert!(!thread::panicking() && !on_carrier(thread::panicking));
        assert_eq!(COUNT.get(), 100);
    });
}

#[test]
fn a_panic_that_comes_out_poisons_the_callers_locks() {
    everywhere(|| {
        let lock = std::sync::Mutex::new(());
        let outcome = panic::catch_unwind(|| {
            let _guard = lock.lock();
            on_carrier(|| panic!("on the carrier"));
        });
        assert!(outcome.is_err() && lock.is_poisoned());
    });
}
