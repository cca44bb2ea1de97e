//! Dropping a runtime, with and without a deadline.

use std::cell::Cell;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parkway::net::{TcpListener, unix::UnixStream};
use parkway::sync::mpsc;
use parkway::thread::{self, State};

use crate::limit::{HOUR, Kind, OnDrop, ms, on_drop, runtime, until, until_waiting, with_runtimes};
use crate::{child, usage};

#[test]
fn a_drop_waits_for_detached_threads_and_their_descendants() {
    fn relay(left: Arc<AtomicUsize>) {
        thread::sleep(Duration::from_micros(300));
        match left.fetch_sub(1, SeqCst) {
            1 => {}
            count if count % 5 == 0 => drop(parkway::blocking(|| thread::spawn(|| relay(left)))),
            _ => drop(thread::spawn(|| relay(left))),
        }
    }
    with_runtimes(3, |runtime| {
        let left = Arc::new(AtomicUsize::new(30));
        let shared = left.clone();
        runtime.spawn(|| relay(shared));
        thread::current().interrupt();
        drop(runtime);
        assert_eq!(Arc::into_inner(left).unwrap().into_inner(), 0);
    });
}

#[test]
fn a_drop_interrupts_nobody_and_handles_outlive_it() {
    with_runtimes(1, |runtime| {
        let handle = runtime.spawn(|| thread::sleep_interruptibly(ms(5)));
        drop(runtime);
        handle.thread().unpark();
        assert_eq!(handle.thread().state(), State::Terminated);
        assert_eq!(handle.join().unwrap(), Ok(()));
    });
}

#[test]
fn an_unstarted_thread_is_not_waited_for_and_cannot_start_afterwards() {
    with_runtimes(1, |runtime| {
        let token = Arc::new(());
        let held = token.clone();
        let unstarted = runtime.run(|| thread::Builder::new().unstarted(|| drop(held)).unwrap());
        drop(runtime);
        assert!(unstarted.start().unwrap_err().to_string().contains("has shut down"));
        assert_eq!(Arc::strong_count(&token), 1);
    });
}

#[test]
fn a_start_that_races_with_the_drop_either_runs_or_fails() {
    crate::limit::limited(|| {
        for kind in Kind::ALL.repeat(34) {
            let runtime = kind.runtime(2);
            let unstarted = runtime.run(|| thread::Builder::new().unstarted(|| 1).unwrap());
            let starter = std::thread::spawn(|| unstarted.start());
            drop(runtime);
            if let Ok(handle) = starter.join().unwrap() {
                assert!(handle.is_finished());
                assert_eq!(handle.join().unwrap(), 1);
            }
        }
    });
}

#[test]
fn a_deadline_interrupts_every_kind_of_wait() {
    with_runtimes(2, |runtime| {
        let (_sender, receiver) = mpsc::channel::<()>();
        let (_near, mut far) = UnixStream::pair().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let waiters = [
            runtime.spawn(|| (thread::park(), thread::is_interrupted()).1),
            runtime.spawn(|| thread::sleep_interruptibly(HOUR).is_err()),
            runtime.spawn(move || receiver.recv_interruptibly().is_err()),
            runtime.spawn(move || far.read(&mut [0]).is_err()),
            runtime.spawn(move || listener.accept().is_err()),
            runtime.spawn(|| {
                thread::park();
                thread::spawn(|| thread::sleep_interruptibly(HOUR).is_err()).join().unwrap()
            }),
        ];
        waiters.iter().for_each(|waiter| until_waiting(waiter.thread()));
        let pinned = runtime.spawn(|| parkway::pinned(thread::park));
        runtime.shutdown_timeout(Duration::MAX).unwrap();
        assert!(pinned.is_finished());
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [true; 6]);
    });
}

#[test]
fn a_thread_that_clears_its_interrupt_may_clean_up() {
    with_runtimes(1, |runtime| {
        let handle = runtime.spawn(|| {
            thread::park();
            assert!(thread::clear_interrupt());
            thread::sleep_interruptibly(ms(60))
        });
        runtime.shutdown_timeout(HOUR).unwrap();
        assert_eq!(handle.join().unwrap(), Ok(()));
    });
}

#[test]
fn an_empty_runtime_meets_a_deadline_of_zero() {
    with_runtimes(3, |runtime| runtime.shutdown_timeout(Duration::ZERO).unwrap());
}

#[test]
fn threads_that_do_not_end_are_reported_and_go_on() {
    child::run(|| {
        let before: usize = usage::os_threads();
        let runtime = runtime(2, true);
        let stubborn = || (thread::uninterruptible(thread::park), thread::spawn(|| 1).join()).1;
        let handles = [(); 2].map(|()| runtime.spawn(stubborn));
        handles.iter().for_each(|handle| until_waiting(handle.thread()));
        let start = Instant::now();
        let unfinished = runtime.shutdown_timeout(ms(30)).unwrap_err();
        assert!(start.elapsed() >= ms(30));
        assert_eq!(unfinished.to_string(), "2 of the runtime's threads did not end in time");
        assert!(
            unfinished.threads().iter().map(|t| t.id()).eq(handles.iter().map(|h| h.thread().id()))
        );

        unfinished.threads().iter().for_each(thread::Thread::unpark);
        assert_eq!(handles.map(|handle| handle.join().unwrap().unwrap()), [1; 2]);
        until(|| usage::os_threads() == before);
    })
    .assert_success();
}

#[test]
fn a_deadline_holds_while_a_thread_keeps_the_only_carrier() {
    crate::limit::limited(|| {
        let (runtime, done) = (runtime(1, false), Arc::new(AtomicBool::new(false)));
        let flag = done.clone();
        runtime.spawn(move || crate::limit::hog_until(|| flag.load(SeqCst)));
        let behind = runtime.spawn(thread::is_interrupted);
        assert_eq!(runtime.shutdown_timeout(ms(5)).unwrap_err().threads().len(), 2);
        done.store(true, SeqCst);
        assert!(behind.join().unwrap());
    });
}

/// Nothing lets the thread go on until the shutdown has returned, so one that waits for it hangs.
#[test]
fn a_deadline_holds_wherever_a_thread_is_stuck() {
    type Stall = Box<dyn FnOnce() + Send>;
    thread_local!(static AT_EXIT: Cell<Option<OnDrop<Stall>>> = const { Cell::new(None) });
    let places: [fn(Stall); 4] = [
        |stall| stall(),
        |stall| parkway::pinned(stall),
        |stall| parkway::blocking(stall),
        |stall| AT_EXIT.set(Some(on_drop(stall))),
    ];
    crate::limit::limited(move || {
        for place in places {
            let (runtime, gate) = (runtime(1, true), Arc::new(std::sync::Barrier::new(2)));
            let theirs = gate.clone();
            let stall: Stall = Box::new(move || _ = (theirs.wait(), theirs.wait()));
            let stuck = runtime.spawn(move || place(stall));
            gate.wait();
            assert_eq!(runtime.shutdown_timeout(ms(5)).unwrap_err().threads().len(), 1);
            gate.wait();
            stuck.join().unwrap();
        }
    });
}

#[test]
fn a_runtime_that_its_own_thread_ends_stops_by_itself() {
    let ends: [fn(parkway::Runtime); 4] = [
        drop,
        |runtime| parkway::blocking(|| drop(runtime)),
        |runtime| runtime.shutdown_timeout(Duration::MAX).unwrap(),
        |runtime| parkway::blocking(|| runtime.shutdown_timeout(ms(1)).map(drop).unwrap_or(())),
    ];
    child::run(|| {
        let before: usize = usage::os_threads();
        for end in ends {
            let runtime = runtime(2, true);
            let (sender, own) = mpsc::channel();
            let sibling = runtime.spawn(|| thread::sleep(ms(5)));
            let handle =
                runtime.spawn(move || (end(own.recv().unwrap()), thread::spawn(|| 1).join()).1);
            sender.send(runtime).unwrap();
            let outcome = handle.join_timeout(Duration::from_secs(20)).unwrap();
            assert_eq!(outcome.unwrap().unwrap(), 1);
            sibling.join().unwrap();
            until(|| usage::os_threads() == before);
        }
    })
    .assert_success();
}
