//! Continuations with thread-locals of their own, which move between threads.

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use nix::sys::signal::{SigSet, Signal};
use parkway::sync::{Mutex, mpsc};
use parkway::{SendContinuation, Stack, Step, Yielder, task, thread};

use crate::limit::{self, Kind, limited};
use crate::{Defer, Plain, catch, child, panic_message};

scoped_tls::scoped_thread_local!(static LENT: u32);

thread_local! {
    static MARK: Cell<u32> = const { Cell::new(0) };
    static KEPT: RefCell<Option<Arc<()>>> = const { RefCell::new(None) };
}

fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap()
}

fn identity() -> (std::thread::ThreadId, thread::ThreadId) {
    (std::thread::current().id(), thread::current().id())
}

#[test]
fn it_keeps_its_thread_locals_and_its_identity_on_each_kind_of_resumer() {
    let body = |yielder: &Yielder<(), u32>, ()| {
        let (me, local) = (identity(), Rc::new(7));
        assert_eq!((MARK.get(), LENT.is_set()), (0, false));
        LENT.set(&local, || {
            MARK.with(|mark| {
                while identity() == me && LENT.with(|lent| *lent == 7) {
                    nix::errno::Errno::ELOOP.set();
                    yielder.suspend(mark.replace(mark.get() + 1));
                    assert_eq!(errno(), libc::ELOOP);
                }
            });
        });
    };
    let step = |mut c: SendContinuation<(), u32, ()>, expected: u32| {
        move || {
            let me = identity();
            MARK.set(1000);
            assert_eq!(c.resume(()), Step::Yielded(expected));
            assert_eq!((identity(), MARK.get(), LENT.is_set()), (me, 1000, false));
            c
        }
    };
    let mut c = LENT.set(&1, || SendContinuation::new(body).unwrap());
    for (round, kind) in (0..).zip(Kind::ALL) {
        c = limited(step(c, 2 * round));
        c = kind.runtime(1).run(step(c, 2 * round + 1));
    }
}

#[test]
fn many_are_passed_round_many_threads() {
    let body = |yielder: &Plain, ()| {
        let mut boxes = Vec::new();
        for _ in 0..20 {
            boxes.push(Box::new(MARK.replace(MARK.get() + 1)));
            yielder.suspend(());
        }
        boxes.into_iter().map(|number| *number).sum::<u32>()
    };
    limited(move || {
        let ready = (0..50).map(|_| SendContinuation::new(body).unwrap());
        let ready = Mutex::new(ready.collect::<std::collections::VecDeque<_>>());
        let total = AtomicUsize::new(0);
        let work = || {
            while let Some(mut c) = { ready.lock().unwrap().pop_front() } {
                match c.resume(()) {
                    Step::Yielded(()) => ready.lock().unwrap().push_back(c),
                    Step::Done(sum) => _ = total.fetch_add(sum as usize, SeqCst),
                }
                thread::yield_now();
            }
        };
        std::thread::scope(|os| {
            os.spawn(work);
            thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
        });
        assert_eq!(total.into_inner(), 50 * 190);
    });
}

#[test]
fn its_thread_locals_are_dropped_however_it_ends_and_the_next_one_starts_fresh() {
    type Subject = SendContinuation<bool, (), ()>;
    let endings: [fn(Subject) -> Option<Subject>; 3] = [
        |mut c| {
            assert!(c.resume(false).is_done());
            Some(c)
        },
        |mut c| {
            assert_eq!(panic_message(|| c.resume(true)), "on purpose");
            Some(c)
        },
        |c| {
            limited(|| drop(c));
            None
        },
    ];
    for ending in endings {
        let (kept, marks) = (Arc::new(()), Arc::new(Mutex::new(Vec::new())));
        let (copy, log) = (kept.clone(), marks.clone());
        let body = move |yielder: &Yielder<bool, ()>, _| {
            let _last = Defer(|| log.lock().unwrap_or_else(|e| e.into_inner()).push(MARK.get()));
            MARK.set(MARK.get() + 5);
            KEPT.set(Some(copy));
            assert!(!yielder.suspend(()), "on purpose");
        };
        let mut c = SendContinuation::new(body).unwrap();
        assert!(!c.has_started() && c.resume(false).is_yielded() && c.has_started());
        assert_eq!(Arc::strong_count(&kept), 2);
        let finished: Option<Subject> = ending(c);
        assert_eq!(Arc::strong_count(&kept), 1);
        assert_eq!(*marks.lock().unwrap_or_else(|e| e.into_inner()), [5]);
        assert!(!std::thread::panicking());
        if let Some(mut c) = finished {
            assert!(panic_message(|| c.resume(false)).contains("has finished"));
            assert!(c.into_stack().is_ok());
        }
    }
}

#[test]
fn one_that_never_started_drops_its_closure() {
    let kept = Arc::new(());
    let copy = kept.clone();
    let c = SendContinuation::new(move |_: &Plain, ()| drop(copy)).unwrap();
    drop(c.into_stack().unwrap_err());
    assert_eq!(Arc::strong_count(&kept), 1);
}

#[test]
fn one_that_will_not_end_keeps_its_thread_locals_for_ever() {
    let kept = Arc::new(());
    let copy = kept.clone();
    let body = move |yielder: &Plain, ()| {
        KEPT.set(Some(copy));
        KEPT.with_borrow(|_| while catch(|| yielder.suspend(())).is_err() {});
    };
    let mut c = SendContinuation::new(body).unwrap();
    c.resume(());
    drop(c);
    assert_eq!(Arc::strong_count(&kept), 2);
}

#[test]
fn it_moves_in_the_middle_of_a_panic_which_no_resumer_sees_until_it_comes_out() {
    let body = |yielder: &Yielder<(), bool>, ()| {
        let _pause = Defer(|| yielder.suspend(std::thread::panicking()));
        panic!("on purpose");
    };
    let mut c = SendContinuation::<_, _, ()>::new(body).unwrap();
    assert_eq!((c.resume(()), std::thread::panicking()), (Step::Yielded(true), false));
    let finish = move || (panic_message(|| c.resume(())), std::thread::panicking());
    assert_eq!(limited(finish), ("on purpose".to_owned(), false));
}

#[test]
fn it_waits_spawns_and_joins_and_is_woken_by_a_thread_of_its_resumers_carrier() {
    limit::on_kinds(&[Kind::Roaming], 1, || {
        let (sender, receiver) = mpsc::channel();
        let (waiting, is_waiting) = mpsc::channel::<thread::Thread>();
        let waker = thread::spawn(move || {
            is_waiting.recv().unwrap().unpark();
            sender.send(40).unwrap();
        });
        let body = move |yielder: &Plain, ()| {
            waiting.send(thread::current()).unwrap();
            thread::park();
            let first: u32 = receiver.recv().unwrap();
            thread::yield_now();
            thread::scope(|scope| {
                let second = scope.spawn(|| parkway::blocking(|| 2));
                yielder.suspend(());
                assert!(
                    task::timeout(limit::ms(1), || thread::sleep_interruptibly(limit::HOUR))
                        .is_err()
                );
                first + second.join().unwrap()
            })
        };
        let mut c = SendContinuation::new(body).unwrap();
        assert!(c.resume(()).is_yielded());
        assert_eq!(limited(move || c.resume(())), Step::Done(42));
        waker.join().unwrap();
    });
}

#[test]
fn the_resumers_interrupt_and_time_limit_do_not_reach_it() {
    limit::on_kinds(&Kind::ALL, 1, || {
        let body = |_: &Plain, ()| thread::sleep_interruptibly(limit::ms(2)).is_ok();
        let mut c = SendContinuation::new(body).unwrap();
        thread::current().interrupt();
        let mut step = None;
        _ = task::timeout(limit::ms(1), || step = Some(c.resume(())));
        assert_eq!(step, Some(Step::Done(true)));
        assert!(thread::sleep_interruptibly(limit::HOUR).is_err());
    });
}

#[test]
fn its_overflow_is_reported_on_a_thread_that_did_not_make_it() {
    fn endless() -> usize {
        if black_box(true) { black_box(endless()) + 1 } else { 0 }
    }
    child::run(|| {
        let c = SendContinuation::with_stack(Stack::new(0).unwrap(), |_: &Plain, ()| endless());
        limited(move || c.unwrap().resume(()));
    })
    .assert_aborted("a continuation on OS thread");
}

#[test]
fn libc_gives_it_its_own_stack_and_accepts_its_pthread() {
    fn body(_: &Plain, (): ()) {
        let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
        // SAFETY: each call only writes the locals that it is given.
        unsafe {
            assert_eq!(libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()), 0);
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            let (mut policy, mut priority) = (0, MaybeUninit::uninit());
            let me = libc::pthread_self();
            assert_eq!(libc::pthread_getschedparam(me, &mut policy, priority.as_mut_ptr()), 0);
        }
        assert!((start.addr()..start.addr() + size).contains(&ptr::from_ref(&size).addr()));
    }
    limit::everywhere(|| assert!(SendContinuation::new(body).unwrap().resume(()).is_done()));
}

#[test]
fn what_it_changes_in_the_kernel_is_its_resumers_and_no_other_threads() {
    fn state() -> (bool, i32) {
        // SAFETY: the call only reads.
        let niceness = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
        (SigSet::thread_get_mask().unwrap().contains(Signal::SIGUSR2), niceness)
    }
    let changes: [fn(); 2] = [
        || SigSet::from(Signal::SIGUSR2).thread_block().unwrap(),
        // SAFETY: the call takes integers.
        || assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, state().1 + 1) }, 0),
    ];
    for change in changes {
        limited(move || {
            let (runtime, before) = (Kind::Roaming.runtime(1), state());
            let resumer = runtime.spawn(move || {
                let body = move |_: &Plain, ()| (change(), state()).1;
                let inside = SendContinuation::new(body).unwrap().resume(()).done();
                thread::park();
                (inside, state())
            });
            limit::until_waiting(resumer.thread());
            assert_eq!(runtime.run(state), before);
            resumer.thread().unpark();
            let (inside, after) = resumer.join().unwrap();
            assert_eq!(inside, Some(after));
            // The lowest priority cannot be lowered.
            assert!(after != before || before.1 == 19);
        });
    }
}
