//! Calls that a body makes on its resumer's stack.

use std::hint::black_box;
use std::time::Duration;

use parkway::task::{self, ScopedValue};
use parkway::{Continuation, Refusal, Stack, Step, remaining_stack, thread};

use crate::registers::assert_preserved;
use crate::{Drops, Plain, child, limit, panic_message};

/// Takes more than `kib` KiB of stack.
#[inline(never)]
fn descend(kib: usize) -> usize {
    let frame = [1_u8; 1024];
    if kib == 0 { 0 } else { descend(kib - 1) + usize::from(black_box(&frame)[0]) }
}

fn on_small_stack<T>(body: impl FnOnce(&Plain) -> T) -> T {
    let mut stack = Stack::new(64 << 10).unwrap();
    let step = Continuation::scope_with_stack(&mut stack, |y, ()| body(y), |mut c| c.resume(()));
    step.done().expect("it does not suspend")
}

#[test]
fn a_deep_call_fits_and_may_borrow_from_the_body() {
    on_small_stack(|yielder| {
        let mut depth = 300;
        assert_preserved(7, || yielder.on_resumer_stack(|| depth += descend(depth)));
        assert_eq!(depth, 600);
    });
}

#[test]
fn it_runs_below_the_latest_resumer_and_stays_there_when_nested() {
    let mut c = Continuation::new(|yielder: &Plain, ()| {
        yielder.suspend(());
        yielder.on_resumer_stack(|| [remaining_stack(), yielder.on_resumer_stack(remaining_stack)])
    });
    c.resume(());
    let resumer = move |_: &Plain, ()| (remaining_stack(), c.resume(()).done().unwrap());
    let mut resumer = Continuation::with_stack(Stack::new(1 << 20).unwrap(), resumer);
    let Step::Done((Some(before), [Some(inside), Some(nested)])) = resumer.resume(()) else {
        panic!("each is on a continuation's stack")
    };
    assert!(
        before > inside && inside >= nested && nested > 900 << 10,
        "{before} {inside} {nested}"
    );
}

#[test]
fn it_cannot_suspend_the_body_but_a_continuation_inside_it_can_suspend_itself() {
    let mut c = Continuation::new(|yielder: &Plain, ()| {
        yielder.on_resumer_stack(|| {
            assert!(matches!(yielder.try_suspend(()).unwrap_err().reason(), Refusal::Pinned(_)));
            let body = |inner: &Plain, ()| {
                assert_eq!(inner.on_resumer_stack(|| descend(300)), 300);
                inner.suspend(());
            };
            assert_eq!(Continuation::scope(body, |inner| inner.count()), 1);
        });
        yielder.suspend(());
    });
    assert_eq!([c.resume(()), c.resume(())], [Step::Yielded(()), Step::Done(())]);
}

#[test]
fn a_panic_comes_out_in_the_body() {
    let drops = Drops::default();
    on_small_stack(|yielder| {
        let token = drops.token("moved in");
        let fail = move || assert!(black_box(&{ token }).1.is_empty(), "on purpose");
        assert_eq!(panic_message(|| yielder.on_resumer_stack(fail)), "on purpose");
        assert_eq!(drops.take(), ["moved in"]);
    });
}

#[test]
fn it_has_the_bodys_scoped_values_and_time_limit() {
    static USER: ScopedValue<u8> = ScopedValue::new();
    limit::on_kinds(&[limit::Kind::Sharing], 1, || {
        on_small_stack(|yielder| {
            assert_eq!(USER.bind(7, || yielder.on_resumer_stack(|| USER.get())), Some(7));
            let wait = || yielder.on_resumer_stack(|| thread::sleep_interruptibly(limit::HOUR));
            assert!(task::timeout(Duration::from_millis(1), wait).is_err());
        });
    });
}

#[test]
fn an_overflow_there_is_reported_as_the_resumers() {
    child::run(|| {
        let body = |_: &Plain, ()| on_small_stack(|y| y.on_resumer_stack(|| descend(usize::MAX)));
        Continuation::with_stack(Stack::new(512 << 10).unwrap(), body).resume(());
    })
    .assert_aborted("has overflowed its stack of 512 KiB");
}
