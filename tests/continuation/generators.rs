//! Continuations as iterators, and what can be asked of a continuation and of a step.

use parkway::{Continuation, Generator, Stack, Step, Yielder};

use crate::{Drops, Plain, panic_message};

#[test]
fn a_generator_is_lazy_and_stays_finished() {
    let drops = Drops::default();
    let log = drops.clone();
    let mut letters = Generator::with_stack(Stack::new(0).unwrap(), move |yielder| {
        for letter in ["a", "b"] {
            drop(log.token(letter));
            yielder.suspend(letter);
        }
    });
    assert_eq!(drops.take(), [""; 0]);
    assert_eq!((letters.next(), drops.take()), (Some("a"), vec!["a"]));
    assert_eq!([(); 3].map(|()| letters.next()), [Some("b"), None, None]);
}

#[test]
fn a_generator_that_is_left_early_is_unwound() {
    let drops = Drops::default();
    let token = drops.token("held");
    let endless = Generator::new(move |yielder| {
        let _held = token;
        (0..u32::MAX).for_each(|number| yielder.suspend(number));
    });
    assert_eq!(endless.take(4).sum::<u32>(), 6);
    assert_eq!(drops.take(), ["held"]);
}

#[test]
fn a_generator_that_has_panicked_gives_no_more() {
    let body = |_: &Yielder<(), u8>, ()| panic!("on purpose");
    let mut broken = Generator::from(Continuation::new(body));
    assert_eq!(panic_message(|| broken.next()), "on purpose");
    assert_eq!(broken.next(), None);
}

#[test]
fn a_scoped_continuation_iterates_over_what_it_borrows() {
    let numbers = [1, 2, 3];
    let body = |yielder: &Yielder<(), _>, ()| numbers.iter().for_each(|n| yielder.suspend(n));
    let seen: Vec<&i32> = Continuation::scope(body, |mut items| {
        assert!(!items.has_started());
        let seen = items.by_ref().collect();
        assert!(items.has_started() && items.next().is_none());
        seen
    });
    assert_eq!(seen, [&1, &2, &3]);
}

#[test]
fn a_continuation_has_started_from_its_first_resume_on_even_on_a_used_stack() {
    let mut stack = Stack::new(0).unwrap();
    for _ in 0..2 {
        let mut c = Continuation::with_stack(stack, |yielder: &Plain, ()| yielder.suspend(()));
        assert_eq!((c.has_started(), c.is_done()), (false, false));
        c.resume(());
        assert_eq!((c.has_started(), c.is_done()), (true, false));
        c.resume(());
        assert_eq!((c.has_started(), c.is_done()), (true, true));
        stack = c.into_stack().unwrap();
    }
}

#[test]
fn a_step_gives_only_the_value_that_it_has() {
    let look =
        |step: Step<u8, char>| (step.is_yielded(), step.is_done(), step.yielded(), step.done());
    assert_eq!(look(Step::Yielded(1)), (true, false, Some(1), None));
    assert_eq!(look(Step::Done('x')), (false, true, None, Some('x')));
}
