//! Continuations within continuations, and the pins between them.

use parkway::{Continuation, Refusal, Step, Yielder, pinned, remaining_stack};
use std::collections::HashSet;

use crate::{Drops, Plain, catch, panic_message};

/// Runs `innermost` inside `depth` more continuations.
fn nest(depth: u32, drops: &Drops, innermost: &dyn Fn() -> u32) -> u32 {
    if depth == 0 {
        return innermost();
    }
    let body = |_: &Plain, ()| {
        let _held = drops.token(if depth == 1 { "inner" } else { "middle" });
        nest(depth - 1, drops, innermost)
    };
    match Continuation::scope(body, |mut c| c.resume(())) {
        Step::Done(result) => result,
        Step::Yielded(()) => unreachable!("only the outermost is suspended"),
    }
}

fn nested(depth: u32, drops: &Drops) -> Continuation<u32, u32, u32> {
    let drops: Drops = drops.clone();
    Continuation::new(move |outer: &Yielder<u32, u32>, first| {
        let _held = drops.token("outer");
        nest(depth, &drops, &|| {
            let left: usize = remaining_stack().unwrap();
            let last: u32 = outer.suspend(outer.suspend(first + 1) + 1);
            assert_eq!(remaining_stack(), Some(left));
            last
        })
    })
}

#[test]
fn the_innermost_suspends_the_outermost_and_goes_on_there() {
    for depth in [1, 2, 200] {
        let mut c = nested(depth, &Drops::default());
        assert_eq!(c.resume(10), Step::Yielded(11));
        assert_eq!(remaining_stack(), None);
        assert_eq!(c.resume(20), Step::Yielded(21));
        assert_eq!(c.resume(30), Step::Done(30));
    }
}

#[test]
fn a_suspended_nest_can_be_resumed_from_another_continuation() {
    let mut c = nested(2, &Drops::default());
    c.resume(0);
    let mut other = Continuation::new(move |yielder: &Yielder<(), _>, ()| {
        yielder.suspend(c.resume(1));
        c
    });
    assert!(matches!(other.resume(()), Step::Yielded(Step::Yielded(2))));
    let Step::Done(mut c) = other.resume(()) else { panic!("it suspends once") };
    drop(other);
    assert_eq!(c.resume(3), Step::Done(3));
}

#[test]
fn dropping_the_outermost_unwinds_from_the_inside_out() {
    let drops = Drops::default();
    nested(2, &drops).resume(0);
    assert_eq!(drops.take(), ["inner", "middle", "outer"]);
}

#[test]
fn suspending_across_a_pin_panics_and_says_where_it_is() {
    let mut c = Continuation::new(|yielder: &Plain, ()| pinned(|| yielder.suspend(())));
    let line: u32 = line!() - 1;
    let expected = format!("cannot suspend a continuation that is pinned at {}:{line}:", file!());
    let message: String = panic_message(|| c.resume(()));
    assert!(message.starts_with(&expected), "{message}");
}

#[test]
fn pins_nest_and_end_with_their_closure_even_if_it_panics() {
    let mut c = Continuation::new(|yielder: &Yielder<(), u8>, ()| {
        pinned(|| {
            pinned(|| assert_eq!(yielder.try_suspend(1).unwrap_err().into_inner(), 1));
            assert!(matches!(yielder.try_suspend(2).unwrap_err().reason(), Refusal::Pinned(_)));
        });
        assert!(catch(|| pinned(|| panic!("inside"))).is_err());
        yielder.try_suspend(3).unwrap();
    });
    assert_eq!(c.resume(()), Step::Yielded(3));
    assert_eq!(c.resume(()), Step::Done(()));
}

#[test]
fn a_pin_refuses_only_what_would_cross_it() {
    let mut c = Continuation::new(|outer: &Plain, ()| {
        let body = |inner: &Yielder<(), bool>, ()| loop {
            inner.suspend(outer.try_suspend(()).is_ok());
        };
        Continuation::<_, _, ()>::scope(body, |mut inner| {
            [pinned(|| inner.resume(())), inner.resume(())]
        })
    });
    assert_eq!(pinned(|| c.resume(())), Step::Yielded(()));
    assert_eq!(c.resume(()), Step::Done([Step::Yielded(false), Step::Yielded(true)]));
}

#[test]
fn a_yielder_smuggled_out_of_its_body_refuses() {
    scoped_tls::scoped_thread_local!(static SMUGGLED: Plain);
    let mut c = Continuation::new(|yielder, ()| SMUGGLED.set(yielder, || yielder.suspend(())));
    c.resume(());
    let refused = || {
        let reason = SMUGGLED.with(|yielder| yielder.try_suspend(()).unwrap_err().reason());
        assert_eq!(reason, Refusal::NotRunning);
        let message = panic_message(|| SMUGGLED.with(|yielder| yielder.suspend(())));
        assert_eq!(message, "cannot suspend a continuation that is not running");
    };
    refused();
    Continuation::new(move |_: &Plain, ()| refused()).resume(());
    assert_eq!(c.resume(()), Step::Done(()));
}

#[test]
fn random_trees_do_what_the_model_does() {
    let kinds: HashSet<_> = (0..1500).flat_map(crate::model::compare).collect();
    assert_eq!(kinds.len(), 7, "the programs cause every kind of event");
}
