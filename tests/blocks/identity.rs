//! What belongs to a thread goes with it from one OS thread to the next.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{panic, ptr, thread as os};

use nix::errno::Errno;
use parkway::thread::{self, State};
use parkway::{Continuation, Runtime, Step, Yielder};

use crate::{change_carrier, child, hop, relayed, runtime, wait_until};

thread_local! {
    static NUMBER: Cell<i32> = const { Cell::new(-1) };
    static SHARED: RefCell<Rc<Cell<i32>>> = RefCell::default();
}

scoped_tls::scoped_thread_local!(static SCOPED: i32);

/// Reads the thread pointer again, where its caller may have kept the result.
#[inline(never)]
fn look_afresh() -> (usize, i32, i32, i32, os::ThreadId) {
    let address: usize = NUMBER.with(|number| ptr::from_ref(number).addr());
    (address, NUMBER.get(), Errno::last_raw(), SCOPED.with(|n| *n), os::current().id())
}

/// `travel` may change `errno` only if it makes system calls of its own.
#[inline(always)]
fn keeps_its_own(number: i32, travel: fn()) {
    assert_eq!(NUMBER.replace(number), -1);
    let (counter, id) = (SHARED.with_borrow(Rc::clone), os::current().id());
    SCOPED.set(&number, || {
        NUMBER.with(|borrowed| {
            for round in 0..5 {
                Errno::set_raw(1000 + number);
                travel();
                borrowed.set(number + round);
                let expected =
                    (ptr::from_ref(borrowed).addr(), number + round, 1000 + number, number, id);
                assert_eq!(look_afresh(), expected);
                SHARED.with_borrow(|shared| shared.set(shared.get() + 1));
            }
        });
    });
    assert_eq!((counter.get(), Rc::strong_count(&counter)), (5, 2));
}

#[test]
fn thread_locals_follow_a_thread_between_a_schedulers_os_threads() {
    relayed(|| {
        thread::scope(|scope| {
            (0..8).for_each(|n| drop(scope.spawn(move || keeps_its_own(n, hop))))
        });
    });
}

#[test]
fn thread_locals_follow_a_thread_between_carriers() {
    fn travel() {
        let errno: i32 = Errno::last_raw();
        change_carrier();
        Errno::set_raw(errno);
    }
    runtime(2).run(|| {
        thread::scope(|scope| {
            (0..4).for_each(|n| drop(scope.spawn(move || keeps_its_own(n, travel))))
        });
    });
}

#[test]
fn both_kinds_share_a_carrier_and_not_their_thread_locals() {
    runtime(1).run(|| {
        thread::scope(|scope| {
            (0..3).for_each(|n| drop(scope.spawn(move || keeps_its_own(n, thread::yield_now))));
            let anchored = thread::Builder::new().roaming(false);
            anchored
                .spawn_scoped(scope, || {
                    NUMBER.set(99);
                    (0..20).for_each(|_| thread::yield_now());
                    assert_eq!(NUMBER.get(), 99);
                })
                .unwrap();
        });
    });
}

#[test]
fn a_held_stdout_lock_moves_with_its_thread() {
    child::run(|| {
        let printer = relayed(|| {
            let mut out = io::stdout().lock();
            let printer = os::spawn(|| println!("outsider"));
            for word in ["one ", "whole ", "line"] {
                hop();
                // This takes the lock again, which only its owner can.
                print!("{word}");
            }
            writeln!(out).unwrap();
            printer
        });
        printer.join().unwrap();
    })
    .assert_success()
    .stdout
    .contains("one whole line\noutsider\n")
    .then_some(())
    .expect("the line is whole");
}

#[test]
fn a_park_in_mid_unwind_is_nobody_elses_panic() {
    struct ParkOnDrop(Arc<AtomicBool>);

    impl Drop for ParkOnDrop {
        fn drop(&mut self) {
            while !self.0.load(SeqCst) {
                thread::park();
            }
            change_carrier();
            assert!(os::panicking() && thread::panicking());
        }
    }

    runtime(1).run(|| {
        let released = Arc::new(AtomicBool::new(false));
        let guard = ParkOnDrop(released.clone());
        let unwinder = thread::spawn(move || {
            let _guard = guard;
            panic::resume_unwind(Box::new("on purpose"))
        });
        wait_until("it parks", || unwinder.thread().state() == State::Parked);
        let seen = [true, false].map(|roaming| {
            thread::Builder::new().roaming(roaming).spawn(os::panicking).unwrap().join().unwrap()
        });
        released.store(true, SeqCst);
        unwinder.thread().unpark();
        assert_eq!((seen, os::panicking()), ([false; 2], false));
        assert_eq!(unwinder.join().unwrap_err().downcast_ref(), Some(&"on purpose"));
    });
}

#[test]
fn a_generator_moves_with_the_thread_that_runs_it() {
    relayed(|| {
        NUMBER.set(1);
        let mut doubler = Continuation::new(|yielder: &Yielder<(), i32>, ()| {
            loop {
                hop();
                yielder.suspend(NUMBER.replace(2 * NUMBER.get()));
            }
        });
        for expected in [1, 2, 4] {
            assert!(matches!(doubler.resume(()), Step::<_, ()>::Yielded(n) if n == expected));
            hop();
        }
    });
}

#[test]
fn children_inherit_the_kind_unless_they_choose() {
    let roams = || thread::current().is_roaming();
    let with_child = move || (roams(), thread::spawn(roams).join().unwrap());
    for by_default in [false, true] {
        let runtime = Runtime::builder().carriers(1).roaming(by_default).build().unwrap();
        assert_eq!(runtime.run(with_child), (by_default, by_default));
        let other = || thread::Builder::new().roaming(!by_default).spawn(with_child);
        assert_eq!(runtime.run(other).unwrap().join().unwrap(), (!by_default, !by_default));
    }
}

#[test]
fn the_environment_chooses_the_default_kind() {
    for (value, roaming) in [("0", false), ("1", true)] {
        child::run_with_env(&[("PARKWAY_ROAMING", value)], || {
            assert_eq!(thread::spawn(|| thread::current().is_roaming()).join().unwrap(), roaming);
        })
        .assert_success();
    }
}
