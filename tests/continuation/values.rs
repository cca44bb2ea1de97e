//! What goes into and comes out of a continuation.

use std::fmt::Debug;
use std::hint::black_box;

use parkway::{Continuation, Stack, Step, Yielder};

use crate::{Drops, Plain, Token, catch, child, panic_message};

/// Sends a value through every way in and out: captured, first input, yield, later input, result.
fn goes_every_way<T: Clone + PartialEq + Debug + 'static>(make: fn(u8) -> T) {
    let captured: T = make(1);
    let mut c = Continuation::new(move |yielder: &Yielder<T, T>, first: T| {
        assert!(black_box(&raw const captured).is_aligned());
        let second: T = yielder.suspend(captured);
        assert!(yielder.suspend(first) == make(4));
        second
    });
    assert!(c.resume(make(2)) == Step::Yielded(make(1)));
    assert!(c.resume(make(3)) == Step::Yielded(make(2)));
    assert!(!c.is_done());
    assert!(c.resume(make(4)) == Step::Done(make(3)));
    assert!(c.is_done());
}

#[test]
fn values_of_any_size_arrive() {
    goes_every_way(|_| ());
    goes_every_way(|n| n);
    goes_every_way(|n| (n, u32::from(n) << 20));
    goes_every_way(|n| [n; 7]);
    goes_every_way(|n| f64::from(n) / 3.0);
    goes_every_way(Box::new);
    goes_every_way(|n| [n; 9]);
    goes_every_way(|n| u128::from(n) << 100);
    goes_every_way(|n| n.to_string());
    goes_every_way(|n| [n; 1023]);
    goes_every_way(|n| [n; 1024]);
}

#[test]
fn values_larger_than_the_default_stack_arrive() {
    let roomy = std::thread::Builder::new().stack_size(32 << 20);
    roomy.spawn(|| goes_every_way(|n| [n; 300_000])).unwrap().join().unwrap();
}

#[test]
fn values_of_any_alignment_arrive() {
    macro_rules! aligned {
        ($($alignment:literal holds $size:literal),*) => {$({
            #[derive(Clone, Debug, PartialEq)]
            #[repr(align($alignment))]
            struct Aligned([u8; $size]);
            goes_every_way(|n| Aligned([n; $size]));
        })*};
    }
    aligned!(16 holds 0, 16 holds 1, 64 holds 1, 512 holds 0, 512 holds 1, 8192 holds 1);
}

#[test]
fn the_body_starts_at_the_first_resume_and_each_value_is_dropped_once() {
    let drops = Drops::default();
    let captured: Token = drops.token("captured");
    let mut c = Continuation::new(|yielder: &Yielder<Token, Token>, first: Token| {
        drop(captured);
        yielder.suspend(first)
    });
    assert!(drops.take().is_empty());
    c.resume(drops.token("first"));
    assert_eq!(drops.take(), ["captured", "first"]);
    c.resume(drops.token("second"));
    drop(c);
    assert_eq!(drops.take(), ["second"]);
}

#[test]
fn a_panic_comes_out_of_resume_and_finishes_the_continuation() {
    let mut c = Continuation::<(), (), ()>::new(|yielder, ()| {
        yielder.suspend(());
        std::panic::panic_any(42_i64)
    });
    c.resume(());
    assert_eq!(catch(|| c.resume(())).unwrap_err().downcast_ref(), Some(&42_i64));
    assert!(!std::thread::panicking());
    assert!(c.into_stack().is_ok());
}

#[test]
fn resuming_a_finished_continuation_panics() {
    let drops = Drops::default();
    let mut c = Continuation::new(|_: &Yielder<Option<Token>, ()>, _| ());
    c.resume(None);
    let message: String = panic_message(|| c.resume(Some(drops.token("input"))));
    assert_eq!(message, "cannot resume a continuation that has finished");
    assert_eq!(drops.take(), ["input"]);
}

#[test]
fn only_a_finished_continuation_gives_its_stack_back() {
    let mut stack = Stack::new(0).unwrap();
    let mut addresses = Vec::new();
    for _ in 0..3 {
        let c = Continuation::with_stack(stack, |yielder: &Plain, ()| {
            let local = 0_u8;
            yielder.suspend(());
            black_box(&raw const local).addr()
        });
        let mut c = c.into_stack().expect_err("it has not started");
        c.resume(());
        let mut c = c.into_stack().expect_err("it is suspended");
        addresses.push(c.resume(()));
        stack = c.into_stack().unwrap();
    }
    assert_eq!(addresses, [addresses[0]; 3]);
}

#[test]
fn a_scope_lends_to_the_body_and_its_values() {
    let text = String::from("three little words");
    let mut seen = 0;
    let body = |yielder: &Yielder<(), _>, ()| {
        for word in text.split(' ') {
            seen += 1;
            yielder.suspend(word);
        }
    };
    let steps = Continuation::scope(body, |mut words| [words.resume(()), words.resume(())]);
    assert_eq!(steps, [Step::Yielded("three"), Step::Yielded("little")]);
    assert_eq!(seen, 2);
}

#[test]
fn continuations_start_no_thread() {
    child::run(|| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before: usize = threads();
        let mut c = Continuation::new(move |_: &Plain, ()| threads());
        assert_eq!(c.resume(()), Step::Done(before));
    })
    .assert_success();
}
