//! The closure is part of the calling thread, on another OS thread.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::gettid;
use parkway::sync::mpsc;
use parkway::task::{self, ScopedValue};
use parkway::thread::{self, State};
use parkway::{blocking, on_carrier, pinned};

use crate::limit::{Kind, ms, on_carriers, on_drop, on_kinds, until};

thread_local!(static USER: Cell<&'static str> = const { Cell::new("nobody") });

#[test]
fn it_has_the_callers_thread_locals_and_leaves_none_to_the_next_caller() {
    on_kinds(&Kind::WITH_BLOCKS, 1, || {
        let visit = || {
            assert_eq!(blocking(|| USER.replace("pool")), "nobody");
            assert_eq!(USER.replace("pinned"), "pool");
            assert_eq!(pinned(|| blocking(|| USER.replace("back"))), "pinned");
            assert_eq!(USER.get(), "back");
            assert_eq!(blocking(|| std::thread::current().id()), std::thread::current().id());
        };
        (0..3).for_each(|_| thread::spawn(visit).join().unwrap());
    });
}

#[test]
fn a_sharing_callers_closure_gets_fresh_thread_locals_that_are_dropped() {
    static DROPS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static GUARD: Cell<Option<Box<dyn std::any::Any>>> = const { Cell::new(None) });
    on_kinds(&[Kind::Sharing], 1, || {
        USER.set("carrier");
        for calls in 1..=3 {
            let seen = blocking(|| {
                GUARD.set(Some(Box::new(on_drop(|| _ = DROPS.fetch_add(1, SeqCst)))));
                USER.replace("closure")
            });
            assert_eq!((seen, USER.get(), DROPS.load(SeqCst)), ("nobody", "carrier", calls));
        }
    });
}

#[test]
fn it_has_the_callers_scoped_values_but_not_its_time_limit() {
    static REQUEST: ScopedValue<u32> = ScopedValue::new();
    on_carriers(1, || {
        assert_eq!(REQUEST.bind(7, || blocking(|| REQUEST.get())), Some(7));
        assert_eq!(blocking(|| REQUEST.get()), None);
        let nap = || blocking(|| thread::sleep_interruptibly(ms(5)));
        assert_eq!(task::timeout(ms(1), nap).ok(), Some(Ok(())));
    });
}

#[test]
fn it_can_wait_as_the_caller_while_dumps_are_taken() {
    on_carriers(1, || {
        let (sender, receiver) = mpsc::channel();
        let caller = thread::spawn(move || {
            blocking(move || {
                (0..50).for_each(|_| thread::sleep(ms(1) / 10));
                sender.send(thread::current()).unwrap();
                thread::park();
            })
        });
        let inside = loop {
            drop(parkway::dump());
            if let Ok(inside) = receiver.recv_timeout(ms(1)) {
                break inside;
            }
        };
        assert_eq!(inside.id(), caller.thread().id());
        until(|| inside.state() == State::Pinned);
        assert_eq!(inside.carrier(), None);
        inside.unpark();
        caller.join().unwrap();
    });
}

#[test]
fn it_has_the_pools_stack_however_small_the_callers_is() {
    on_carriers(1, || {
        let deep = || blocking(|| std::hint::black_box([1_u8; 400 << 10]).len());
        let small = thread::Builder::new().stack_size(64 << 10).spawn(deep).unwrap();
        assert_eq!(small.join().unwrap(), 400 << 10);
    });
}

#[test]
fn the_pools_thread_is_the_carrier_inside() {
    on_kinds(&Kind::WITH_BLOCKS, 1, || {
        USER.set("caller");
        let (seen, same) = blocking(|| (on_carrier(|| USER.get()), on_carrier(gettid) == gettid()));
        assert_eq!((seen, same), ("nobody", true));
    });
}
