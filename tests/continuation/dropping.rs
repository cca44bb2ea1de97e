//! Ending a continuation that has not finished.

use std::cell::Cell;
use std::hint::black_box;
use std::mem;
use std::rc::Rc;

use parkway::{Continuation, Refusal, Yielder};

use crate::{Defer, Drops, Plain, Token, catch, child, panic_message};

#[test]
fn an_unstarted_body_is_dropped_and_not_run() {
    fn with_padding<const BYTES: usize>() {
        let drops = Drops::default();
        let captured = (drops.token("captured"), [0_u8; BYTES]);
        drop(Continuation::<(), (), ()>::new(move |_, ()| {
            black_box(&captured);
            unreachable!("it was never resumed")
        }));
        assert_eq!(drops.take(), ["captured"]);
    }
    with_padding::<0>();
    with_padding::<5000>();
}

fn suspended(drops: &Drops) -> Continuation<(), (), ()> {
    let drops: Drops = drops.clone();
    let mut c = Continuation::new(move |yielder: &Plain, ()| {
        let _tokens = (drops.token("first"), drops.token("second"));
        yielder.suspend(());
        drops.token("went on");
    });
    c.resume(());
    c
}

#[test]
fn a_suspended_body_is_unwound() {
    let drops = Drops::default();
    let c = suspended(&drops);
    assert!(drops.take().is_empty());
    drop(c);
    assert_eq!(drops.take(), ["first", "second"]);
    assert!(!std::thread::panicking());
}

#[test]
fn it_is_unwound_while_its_owner_panics_too() {
    let drops = Drops::default();
    let message: String = panic_message(|| {
        let _c = suspended(&drops);
        panic!("the owner's");
    });
    assert_eq!(message, "the owner's");
    assert_eq!(drops.take(), ["first", "second"]);
}

#[test]
fn the_panic_hook_is_not_run() {
    child::run(|| {
        std::panic::set_hook(Box::new(|_| std::process::abort()));
        drop(suspended(&Drops::default()));
    })
    .assert_success();
}

#[test]
fn a_body_that_catches_the_unwind_is_unwound_again() {
    let drops = Drops::default();
    let inside: Drops = drops.clone();
    let mut c = Continuation::new(move |yielder: &Yielder<(), Token>, ()| {
        let _held: Token = inside.token("held");
        for name in ["a", "b", "c"] {
            assert!(catch(|| yielder.suspend(inside.token(name))).is_err());
        }
        inside.token("result")
    });
    c.resume(());
    drop(c);
    assert_eq!(drops.take(), ["a", "b", "c", "held", "result"]);
}

#[test]
fn a_panic_in_the_dropped_body_comes_out_of_the_drop() {
    let mut c = Continuation::<(), (), ()>::new(|yielder, ()| {
        let _ = catch(|| yielder.suspend(()));
        panic!("the body's")
    });
    c.resume(());
    assert_eq!(panic_message(|| drop(c)), "the body's");
}

#[test]
fn a_yielded_value_that_panics_when_dropped_does_not_keep_the_body_from_ending() {
    let ended = Cell::new(false);
    type Bomb = Defer<fn()>;
    let body = |yielder: &Yielder<(), Option<Bomb>>, ()| {
        let _end = Defer(|| ended.set(true));
        let _ = catch(|| yielder.suspend(None));
        yielder.suspend(Some(Defer(|| panic!("the value's"))));
    };
    let message = panic_message(|| Continuation::scope(body, |mut c| drop(c.resume(()))));
    assert_eq!(message, "the value's");
    assert!(ended.get());
}

#[test]
fn a_destructor_can_learn_that_nobody_would_resume_it() {
    let reason = Cell::new(None);
    let body = |yielder: &Plain, ()| {
        let _last = Defer(|| reason.set(yielder.try_suspend(()).err().map(|error| error.reason())));
        yielder.suspend(());
    };
    Continuation::scope(body, |mut c| c.resume(()));
    assert_eq!(reason.get(), Some(Refusal::Dropped));
}

fn never_end(yielder: &Plain) {
    loop {
        drop(catch(|| yielder.suspend(())));
    }
}

#[test]
fn a_body_that_will_not_end_keeps_its_stack_for_ever() {
    let address: Rc<Cell<*const u64>> = Rc::default();
    let published = Rc::clone(&address);
    let mut c = Continuation::new(move |yielder: &Plain, ()| {
        let local = [0xfeed_u64; 16];
        published.set(black_box(local.as_ptr()));
        never_end(yielder);
    });
    c.resume(());
    drop(c);
    Continuation::new(|_: &Plain, ()| black_box([0_u8; 10_000]).len()).resume(());
    // SAFETY: the frame is never left, and so its stack is never reused.
    assert_eq!(unsafe { address.get().read() }, 0xfeed);
}

#[test]
fn a_borrowing_body_that_will_not_end_aborts() {
    child::run(|| Continuation::scope(|yielder, ()| never_end(yielder), |mut c| _ = c.resume(())))
        .assert_aborted("a borrowing continuation would outlive its scope");
}

#[test]
fn forgetting_or_pinning_a_scoped_handle_leaves_no_borrow_behind() {
    let drops = Drops::default();
    let body = |yielder: &Yielder<&'static str, ()>, name| {
        let _held: Token = drops.token(name);
        yielder.suspend(());
    };
    Continuation::scope(body, |mut outer| {
        outer.resume("outer");
        Continuation::scope(body, |mut inner| {
            inner.resume("inner");
            mem::forget(Box::pin(inner));
            let _ = mem::ManuallyDrop::new(outer);
        });
        assert_eq!(drops.take(), ["inner"]);
    });
    assert_eq!(drops.take(), ["outer"]);
}

#[test]
fn a_scope_ends_its_body_when_the_driver_panics() {
    let ended = Cell::new(false);
    let body = |yielder: &Plain, ()| {
        let _end = Defer(|| ended.set(true));
        yielder.suspend(());
    };
    let message: String = panic_message(|| {
        Continuation::scope(body, |mut c| {
            c.resume(());
            panic!("the driver's");
        })
    });
    assert_eq!(message, "the driver's");
    assert!(ended.get());
}

#[test]
fn a_thread_local_continuation_is_unwound_when_its_thread_exits() {
    thread_local!(static KEPT: Cell<Option<Continuation<(), (), ()>>> = const { Cell::new(None) });
    let (sender, receiver) = std::sync::mpsc::channel();
    let thread = std::thread::spawn(move || {
        let mut c = Continuation::new(move |yielder: &Plain, ()| {
            let _end = Defer(|| sender.send(()).unwrap());
            yielder.suspend(());
        });
        c.resume(());
        KEPT.set(Some(c));
    });
    thread.join().unwrap();
    assert_eq!(receiver.try_recv(), Ok(()));
}
