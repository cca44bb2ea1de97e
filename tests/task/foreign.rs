//! Another crate's coroutine that suspends inside a timeout, a binding, a shield or a pin.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, ptr};

use corosensei::stack::{Stack, StackPointer};
use corosensei::{Coroutine, CoroutineResult};
use parkway::task::{self, ScopedValue};
use parkway::{Continuation, Refusal, Step, Yielder, pinned, thread};

use crate::child;
use crate::limit::{HOUR, everywhere, ms};

static NUMBER: ScopedValue<u32> = ScopedValue::new();
static OTHER: ScopedValue<u32> = ScopedValue::new();
static SHARED: ScopedValue<Arc<u32>> = ScopedValue::new();

type Foreign<T = ()> = Coroutine<(), (), T>;
type Plain = Yielder<(), ()>;
type Call = fn(&dyn Fn());

const CALLS: [Call; 4] = [
    |f| _ = task::timeout(Duration::ZERO, f),
    |f| NUMBER.bind(7, f),
    |f| thread::uninterruptible(f),
    |f| pinned(f),
];

fn suspended_in(call: Call) -> Foreign {
    let mut foreign = Foreign::new(move |yielder, ()| call(&|| yielder.suspend(())));
    assert_eq!(foreign.resume(()), CoroutineResult::Yield(()));
    foreign
}

fn finish<T>(mut foreign: Foreign<T>) -> T {
    foreign.resume(()).as_return().expect("it suspends only once")
}

/// The caller has no limit, shield or `NUMBER`, and each of them still works.
fn assert_unaffected() {
    assert_eq!(NUMBER.get(), None);
    assert!(thread::sleep_interruptibly(ms(1)).is_ok());
    assert_eq!(NUMBER.bind(1, || NUMBER.get()), Some(1));
    assert!(task::timeout(ms(1), || thread::sleep_interruptibly(HOUR)).is_err());
    thread::current().interrupt();
    assert!(thread::sleep_interruptibly(ms(1000)).is_err() && thread::clear_interrupt());
}

/// What the coroutines of a crate that lets them move would do.
struct Moving(Foreign);

// SAFETY: the tests keep nothing on these stacks that belongs to a thread.
unsafe impl Send for Moving {}

#[test]
fn the_resumer_is_unaffected_however_the_coroutine_ends() {
    let endings: [fn(Foreign); 5] = [
        finish,
        drop,
        mem::forget,
        // SAFETY: nothing borrows from the stack, which is unmapped without being unwound.
        |mut foreign| unsafe { foreign.force_reset() },
        |foreign| {
            let moving = Moving(foreign);
            let there = move || (finish({ moving }.0), assert_unaffected());
            thread::spawn(there).join().unwrap();
        },
    ];
    for (call, end) in CALLS.into_iter().flat_map(|call| endings.map(|end| (call, end))) {
        let test = move || {
            let foreign = suspended_in(call);
            assert_unaffected();
            end(foreign);
            assert_unaffected();
        };
        crate::limit::limited(test);
        crate::limit::limited(move || thread::spawn(test).join().unwrap());
    }
}

#[test]
fn it_may_outlive_the_call_the_continuation_or_the_thread_that_resumed_it() {
    everywhere(|| {
        for inner in CALLS {
            for outer in CALLS {
                let kept = RefCell::new(None);
                outer(&|| *kept.borrow_mut() = Some(suspended_in(inner)));
                assert_unaffected();
                assert_eq!(
                    OTHER.bind(3, || (finish(kept.take().unwrap()), OTHER.get()).1),
                    Some(3)
                );
            }
            let made = Continuation::new(move |_: &Plain, ()| suspended_in(inner)).resume(());
            let Step::Done(foreign) = made else { unreachable!() };
            finish(foreign);
            finish(thread::spawn(move || Moving(suspended_in(inner))).join().unwrap().0);
            assert_unaffected();
        }
    });
}

#[test]
fn it_keeps_its_own_marks_and_sees_its_resumers() {
    everywhere(|| {
        let mut foreign = Foreign::new(|yielder, ()| {
            let mut seen = (None, None);
            let slept = task::timeout(ms(1), || {
                NUMBER.bind(7, || {
                    yielder.suspend(());
                    seen = (NUMBER.get(), OTHER.get());
                    thread::sleep_interruptibly(HOUR)
                })
            });
            (seen, slept.is_err())
        });
        OTHER.bind(1, || foreign.resume(()));
        let in_a_continuation = Continuation::new(|_: &Plain, ()| NUMBER.get()).resume(());
        assert_eq!(in_a_continuation, Step::Done(None));
        let end = || thread::uninterruptible(|| finish(foreign));
        assert_eq!(NUMBER.bind(2, || OTHER.bind(3, end)), ((Some(7), Some(3)), true));
    });
}

#[test]
fn a_value_lasts_while_the_coroutine_reads_it_and_no_longer_than_its_binding_otherwise() {
    everywhere(|| {
        let value = Arc::new(5);
        let mut reader = Foreign::new(|yielder, ()| SHARED.with(|n| (yielder.suspend(()), **n).1));
        SHARED.bind(value.clone(), || reader.resume(()));
        assert_eq!(Arc::strong_count(&value), 2);
        assert_eq!((finish(reader), Arc::strong_count(&value)), (5, 1));

        let bound = value.clone();
        let mut binder = Foreign::new(|yielder, ()| SHARED.bind(bound, || yielder.suspend(())));
        binder.resume(());
        let moving = Moving(binder);
        thread::spawn(move || finish({ moving }.0)).join().unwrap();
        assert_eq!(Arc::strong_count(&value), 1);
    });
}

#[test]
fn pins_that_end_out_of_order_hold_until_the_last_has_ended() {
    let mut continuation = Continuation::new(|yielder: &Plain, ()| {
        let refused =
            || matches!(yielder.try_suspend(()).unwrap_err().reason(), Refusal::Pinned(_));
        let (first, second) = (suspended_in(CALLS[3]), suspended_in(CALLS[3]));
        finish(first);
        assert!(refused());
        pinned(|| (finish(second), assert!(refused())));
        yielder.suspend(());
    });
    assert_eq!(continuation.resume(()), Step::Yielded(()));
}

/// A coroutine that has suspended from inside a continuation, and inside `call` there.
fn suspended_across_a_continuation(call: Call) -> Foreign {
    let mut foreign = Foreign::new(move |yielder, ()| {
        let body = |_: &Plain, ()| call(&|| yielder.suspend(()));
        Continuation::scope(body, |mut inner| inner.resume(()));
    });
    foreign.resume(());
    foreign
}

#[test]
fn a_continuation_that_it_suspends_can_go_on_in_the_same_place() {
    everywhere(|| {
        for (call, end) in
            CALLS.into_iter().flat_map(|call| [(call, finish as fn(_)), (call, drop)])
        {
            let foreign = OTHER.bind(1, || suspended_across_a_continuation(call));
            thread::sleep(ms(1));
            OTHER.bind(2, || end(foreign));
            assert_eq!(OTHER.get(), None);
            assert_unaffected();
        }
    });
}

#[test]
fn a_continuation_that_it_suspends_and_resumes_elsewhere_aborts() {
    for call in CALLS {
        child::run(|| {
            let kept = Rc::new(RefCell::new(None));
            let keep = kept.clone();
            let body =
                move |_: &Plain, ()| keep.replace(Some(suspended_across_a_continuation(call)));
            drop(Continuation::new(body).resume(()));
            finish(kept.take().unwrap());
        })
        .assert_aborted("another crate's coroutine suspended a running continuation");
    }
}

#[repr(align(16))]
struct Buffer([u8; 128 << 10]);

/// A stack as large as a [`Buffer`], at this address.
struct Inside(usize);

// SAFETY: the memory is aligned, outlives the coroutine, and is far larger than it needs.
unsafe impl Stack for Inside {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.0 + size_of::<Buffer>()).unwrap()
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.0).unwrap()
    }
}

/// With `ulimit -s unlimited`, libc gives the main thread all the free addresses below its stack,
/// and later allocations land among them. The far end of a huge stack stands in for those.
#[test]
fn a_stack_far_below_an_os_threads_frames_is_not_taken_for_its_own() {
    let test = || {
        let local = 0_u8;
        let stack = Inside((ptr::from_ref(&local).expose_provenance() - (200 << 20)) & !15);
        let mut foreign = Coroutine::<(), (), (), _>::with_stack(stack, |yielder, ()| {
            NUMBER.bind(7, || yielder.suspend(()));
        });
        foreign.resume(());
        assert_unaffected();
    };
    std::thread::Builder::new().stack_size(256 << 20).spawn(test).unwrap().join().unwrap();
}

#[test]
fn a_stack_inside_the_threads_own_aborts_rather_than_read_a_binding_that_has_ended() {
    child::run(|| {
        let mut buffer = Buffer([0; _]);
        let stack = Inside(ptr::from_mut(&mut buffer.0).expose_provenance());
        let mut reader = Coroutine::<(), (), (), _>::with_stack(stack, |yielder, ()| {
            NUMBER.with(|_| yielder.suspend(()));
        });
        NUMBER.bind(1, || reader.resume(()));
    })
    .assert_aborted("a binding ended while another crate's coroutine was reading it");
}
