//! `task::ScopedValue`.

use std::sync::Arc;
use std::{panic, ptr};

use parkway::task::{self, ScopedValue};
use parkway::{Continuation, Step, Yielder, thread};

use crate::limit::{everywhere, ms};

static NUMBER: ScopedValue<u32> = ScopedValue::new();
static OTHER: ScopedValue<u32> = ScopedValue::new();

#[test]
fn a_binding_is_shadowed_and_restored_even_by_a_panic() {
    everywhere(|| {
        NUMBER.bind(1, || {
            assert_eq!(
                OTHER.bind(9, || NUMBER.bind(2, || (NUMBER.get(), OTHER.get()))),
                (Some(2), Some(9))
            );
            panic::catch_unwind(|| NUMBER.bind(3, || panic::resume_unwind(Box::new(()))))
                .unwrap_err();
            assert_eq!((NUMBER.get(), OTHER.get()), (Some(1), None));
        });
        assert_eq!(NUMBER.get(), None);
    });
}

#[test]
#[should_panic(expected = "outside any call of its `bind`")]
fn reading_an_unbound_value_panics() {
    NUMBER.with(|_| ());
}

#[test]
fn threads_that_share_a_carrier_keep_their_own_across_parks() {
    everywhere(|| {
        let keep = |number: u32| {
            assert_eq!(NUMBER.get(), None);
            NUMBER.bind(number, || {
                thread::yield_now();
                NUMBER.with(|&seen| (thread::sleep(ms(1)), seen).1)
            })
        };
        let threads = NUMBER.bind(99, || [0, 1, 2, 3].map(|n| thread::spawn(move || keep(n))));
        assert_eq!(threads.map(|thread| thread.join().unwrap()), [0, 1, 2, 3]);
    });
}

#[test]
fn subtasks_share_the_value_itself_and_it_is_dropped_when_bind_returns() {
    static SHARED: ScopedValue<Arc<()>> = ScopedValue::new();
    everywhere(|| {
        let address = || SHARED.try_with(|value| ptr::from_ref(value).addr()).ok_or("unbound");
        let counted = Arc::new(());
        SHARED.bind(counted.clone(), || {
            let seen = task::all(|outer| {
                outer.fork(address);
                outer.fork(|| task::any(|inner| inner.fork(address)).map_err(|_| "unbound"));
            });
            assert_eq!(seen.unwrap(), [address().unwrap(); 2]);
        });
        assert_eq!(Arc::strong_count(&counted), 1);
    });
}

#[test]
fn a_subtask_keeps_a_binding_that_ended_after_its_fork() {
    everywhere(|| {
        let unbound = parkway::sync::Barrier::new(2);
        let seen = task::any(|scope| {
            NUMBER.bind(5, || scope.fork(|| (unbound.wait(), NUMBER.get()).1.ok_or(())));
            unbound.wait();
        });
        assert_eq!(seen.unwrap(), 5);
    });
}

#[test]
fn a_continuation_keeps_its_own_and_sees_its_resumers() {
    everywhere(|| {
        let mut reader = Continuation::new(|yielder: &Yielder<(), ()>, ()| {
            OTHER.bind(7, || {
                let first: u32 = NUMBER.with(|number| (yielder.suspend(()), *number).1);
                (first, NUMBER.get(), OTHER.get())
            })
        });
        NUMBER.bind(1, || reader.resume(()));
        assert_eq!(OTHER.get(), None);
        assert!(matches!(NUMBER.bind(2, || reader.resume(())), Step::Done((1, Some(2), Some(7)))));
    });
}
