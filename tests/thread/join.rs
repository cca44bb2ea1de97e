//! `thread::join`.

use std::panic;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parkway::sync::mpsc;
use parkway::thread;

use crate::limit::{everywhere, message, ms, with_own_thread_locals};

#[test]
fn closures_of_different_types_borrow_and_run_side_by_side() {
    everywhere(|| {
        let (word, mut letters) = (String::from("abc"), Vec::new());
        let (sender, receiver) = mpsc::sync_channel(0);
        let values = thread::join((
            move || receiver.recv().unwrap(),
            || sender.send(word.len()).is_ok(),
            || letters.extend(word.chars()),
            || &word[1..],
        ));
        assert_eq!((values, letters), ((3, true, (), "bc"), vec!['a', 'b', 'c']));
        let eight = thread::join((|| 1, || 2, || 3, || 4, || 5, || 6, || 7, || '8'));
        assert_eq!(eight, (1, 2, 3, 4, 5, 6, 7, '8'));
    });
}

#[test]
fn an_interrupt_of_the_caller_loses_no_value() {
    everywhere(|| {
        thread::current().interrupt();
        assert_eq!(thread::join((|| thread::sleep_interruptibly(ms(1)), || 2)), (Ok(()), 2));
    });
}

#[test]
fn the_first_panic_in_the_tuple_comes_out_once_all_have_ended() {
    fn fail(text: &'static str) {
        panic::resume_unwind(Box::new(text));
    }
    with_own_thread_locals(|| {
        let ended = AtomicBool::new(false);
        let outcome = panic::catch_unwind(|| {
            thread::join((
                || (thread::sleep(ms(1)), fail("first")),
                || fail("second"),
                || (thread::sleep(ms(5)), ended.store(true, SeqCst)),
            ));
        });
        assert_eq!((&*message(outcome.unwrap_err()), ended.into_inner()), ("first", true));
    });
}
