//! `Scheduler` and `Runnable`.

mod clock;
mod replay;

use std::collections::HashSet;
use std::io::{Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use parkway::sync::Mutex;
use parkway::thread::{self, State};
use parkway::{RunError, Runnable, Scheduler};

use crate::limit::{limited, message, ms, runtime, until, with_runtimes};
use crate::{Manual, socket_pair};

const _: () = {
    const fn shared<T: Send + Sync + std::fmt::Debug>() {}
    shared::<Runnable>();
    shared::<RunError>();
};

fn with_manual(body: fn(Arc<Manual>, thread::Builder)) {
    for roaming in [false, true] {
        let manual = Manual::new();
        let builder = manual.builder().roaming(roaming);
        limited(move || body(manual, builder));
    }
}

#[test]
fn a_thread_is_submitted_once_for_each_start_yield_and_wake() {
    with_manual(|manual, builder| {
        let body = || {
            assert!(thread::current().is_virtual() && thread::current().carrier().is_none());
            thread::yield_now();
            thread::park();
        };
        let handle = builder.spawn(body).unwrap();
        let now = || (handle.thread().state(), manual.len());
        assert_eq!(now(), (State::Started, 1));
        let runnable: Runnable = manual.next();
        assert_eq!((runnable.thread().id(), runnable.anchor()), (handle.thread().id(), None));
        runnable.run().unwrap();
        assert_eq!(now(), (State::Yielded, 1));
        manual.step();
        assert_eq!(now(), (State::Parked, 0));
        handle.thread().unpark();
        handle.thread().unpark();
        handle.thread().interrupt();
        assert_eq!(now(), (State::Unparked, 1));
        manual.step();
        handle.thread().unpark();
        assert_eq!(now(), (State::Terminated, 0));
        handle.join().unwrap();
        assert_eq!(Arc::strong_count(&manual), 1);
    });
}

#[test]
fn children_inherit_the_scheduler_even_through_blocking() {
    with_manual(|manual, builder| {
        let parent = builder.spawn(|| {
            let unstarted = thread::Builder::new().unstarted(|| ()).unwrap();
            [
                thread::spawn(|| ()),
                unstarted.start().unwrap(),
                parkway::blocking(|| thread::spawn(|| ())),
            ]
        });
        let (parent, mut ran) = (parent.unwrap(), HashSet::new());
        while !parent.is_finished() || manual.len() > 0 {
            let runnable: Runnable = manual.next();
            ran.insert(runnable.thread().id());
            runnable.run().unwrap();
        }
        for child in parent.join().unwrap() {
            assert!(ran.contains(&child.thread().id()) && child.is_finished());
        }
    });
}

#[test]
fn a_thread_can_leave_its_scheduler_for_a_runtime_or_another_scheduler() {
    with_manual(|manual, builder| {
        let other = Manual::new();
        let second = other.builder();
        let body = move || {
            let carrier =
                runtime(1, false).run(|| thread::spawn(|| thread::current().carrier()).join());
            assert_eq!(carrier.unwrap(), Some(0));
            second.spawn(|| 2).unwrap()
        };
        let child = manual.finish(builder.spawn(body).unwrap());
        assert_eq!((manual.len(), other.finish(child)), (0, 2));
    });
}

#[test]
fn sleeps_and_sockets_free_the_os_thread() {
    with_manual(|manual, builder| {
        let body = || {
            let (mut near, mut far) = socket_pair();
            let start = Instant::now();
            thread::spawn(move || {
                thread::sleep(ms(5));
                far.write_all(b"late").unwrap();
            });
            let mut text = String::new();
            near.read_to_string(&mut text).unwrap();
            assert!(start.elapsed() >= ms(5));
            text
        };
        assert_eq!(manual.finish(builder.spawn(body).unwrap()), "late");
    });
}

#[test]
fn an_anchored_thread_is_refused_on_another_os_thread() {
    limited(|| {
        let manual = Manual::new();
        let handle = manual.builder().roaming(false).spawn(thread::yield_now).unwrap();
        manual.step();
        let runnable: Runnable = manual.next();
        assert_eq!(runnable.anchor(), Some(std::thread::current().id()));
        let refused: RunError = limited(|| runnable.run().unwrap_err());
        assert_eq!(refused.to_string(), "the thread is anchored to another OS thread");
        assert_eq!(handle.thread().state(), State::Yielded);
        refused.into_runnable().run().unwrap();
        handle.join().unwrap();
    });
}

#[test]
fn a_roaming_thread_takes_its_thread_locals_from_one_os_thread_to_the_next() {
    std::thread_local!(static COUNT: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    let manual = Manual::new();
    let count = || (0..5).map(|_| (thread::yield_now(), COUNT.replace(COUNT.get() + 1)).1).sum();
    let handle = manual.builder().roaming(true).spawn::<_, u32>(count).unwrap();
    while !handle.is_finished() {
        let runnable: Runnable = manual.next();
        assert_eq!(runnable.anchor(), None);
        assert_eq!(limited(|| (runnable.run().unwrap(), COUNT.get()).1), 0);
    }
    assert_eq!(handle.join().unwrap(), 10);
}

#[test]
fn a_runnable_is_refused_on_a_virtual_thread() {
    with_manual(|manual, builder| {
        let handle = builder.spawn(|| 1).unwrap();
        let mut runnable: Runnable = manual.next();
        for roaming in [false, true] {
            runnable = runtime(1, roaming).run(|| runnable.run().unwrap_err()).into_runnable();
        }
        let nested = manual.builder().spawn(|| runnable.run().unwrap_err()).unwrap();
        let refused: RunError = manual.finish(nested);
        assert!(refused.to_string().contains("cannot run on a virtual thread"));
        refused.into_runnable().run().unwrap();
        assert_eq!(handle.join().unwrap(), 1);
    });
}

#[test]
fn a_submitter_that_waits_for_a_lock_in_execute_is_pinned() {
    struct Locking(Mutex<Vec<Runnable>>);
    impl Scheduler for Locking {
        fn execute(&self, runnable: Runnable) {
            self.0.lock().unwrap().push(runnable);
        }
    }
    with_runtimes(1, |runtime| {
        let scheduler = Arc::new(Locking(Mutex::default()));
        let queue = scheduler.0.lock().unwrap();
        let builder = thread::Builder::new().scheduler(scheduler.clone());
        let submitter = runtime.spawn(|| builder.spawn(|| 3).unwrap());
        // Only one reading counts, since a pinned waiter wakes now and then to look at the lock.
        let mut state = State::New;
        until(|| {
            state = submitter.thread().state();
            matches!(state, State::Parked | State::Pinned)
        });
        assert_eq!(state, State::Pinned);
        drop(queue);
        let child = submitter.join().unwrap();
        let runnable: Runnable = scheduler.0.lock().unwrap().pop().unwrap();
        runnable.run().unwrap();
        assert_eq!(child.join().unwrap(), 3);
    });
}

#[test]
fn a_panic_in_execute_does_not_reach_the_submitter() {
    struct Panicking(Option<mpsc::Sender<Runnable>>);
    impl Scheduler for Panicking {
        fn execute(&self, runnable: Runnable) {
            if let Some(sender) = &self.0 {
                sender.send(runnable).unwrap();
            }
            panic!("in execute");
        }
    }
    limited(|| {
        let builder = |sender| thread::Builder::new().scheduler(Arc::new(Panicking(sender)));
        assert!(builder(None).spawn(|| ()).unwrap().join().is_err());

        // The deadline is delivered by a background thread, which must survive.
        let (sender, stored) = mpsc::channel();
        let handle = builder(Some(sender)).spawn(|| (0..2).for_each(|_| thread::sleep(ms(1))));
        let handle = handle.unwrap();
        while !handle.is_finished() {
            stored.recv().unwrap().run().unwrap();
        }
        handle.join().unwrap();
    });
}

#[test]
fn a_pool_of_os_threads_never_runs_one_thread_twice_at_once() {
    limited(|| {
        let manual = Manual::new();
        let body = || {
            let (inside, total) = (AtomicBool::new(false), Mutex::new(0));
            thread::scope(|scope| {
                for _ in 0..20 {
                    scope.spawn(|| {
                        for _ in 0..50 {
                            let mut total = total.lock().unwrap();
                            assert!(!inside.swap(true, SeqCst));
                            thread::yield_now();
                            *total += 1;
                            inside.store(false, SeqCst);
                        }
                    });
                }
            });
            total.into_inner().unwrap()
        };
        let handle = manual.builder().roaming(true).spawn(body).unwrap();
        let work = || {
            until(|| {
                while let Some(runnable) = { manual.0.lock().unwrap().pop_front() } {
                    runnable.run().unwrap();
                }
                handle.is_finished()
            });
        };
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(work)));
        assert_eq!(handle.join().unwrap(), 1000);
    });
}

#[test]
fn a_thread_keeps_the_schedulers_data_until_its_last_handle_goes() {
    with_manual(|manual, builder| {
        let body = || (thread::spawn(|| ()), thread::yield_now()).0;
        let (parent, token) = (builder.spawn(body).unwrap(), Arc::new(()));
        let mut turns = Vec::new();
        for _ in 0..3 {
            let runnable = manual.next();
            let (count, _) = runnable.data(|| (AtomicU32::new(0), token.clone()));
            turns
                .push((runnable.thread().id() == parent.thread().id(), count.fetch_add(1, SeqCst)));
            let refusal = panic::catch_unwind(AssertUnwindSafe(|| _ = runnable.data(|| 'x')));
            assert!(message(refusal.unwrap_err()).ends_with("is not a char"));
            runnable.run().unwrap();
        }
        assert_eq!((turns, Arc::strong_count(&token)), (vec![(true, 0), (false, 0), (true, 1)], 3));
        drop(parent);
        assert_eq!(Arc::strong_count(&token), 1);
    });
}

#[test]
fn the_memory_of_its_threads_goes_back_though_there_is_no_runtime() {
    fn resident_pages() -> usize {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
        statm.split(' ').nth(1).unwrap().parse().unwrap()
    }
    // An emulator keeps memory of its own.
    if crate::child::is_emulated() {
        return;
    }
    crate::child::run(|| {
        let (manual, before) = (Manual::new(), resident_pages());
        (0..10_000).for_each(|_| drop(manual.builder().spawn(|| ()).unwrap()));
        let growth = resident_pages() - before;
        (0..10_000).for_each(|_| manual.step());
        crate::limit::until(|| resident_pages() < before + growth / 3);
    })
    .assert_success();
}
