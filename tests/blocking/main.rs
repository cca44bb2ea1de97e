//! The pool behind `parkway::blocking`.

#[path = "../common/bounded.rs"]
mod bounded;
#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;
#[path = "../common/seccomp.rs"]
mod seccomp;

mod context;

use std::collections::HashSet;
use std::panic;
use std::sync::{Barrier, mpsc};
use std::thread::current as os_thread;
use std::time::Duration;

use bounded::{on_carriers, on_os_thread};
use parkway::net::ToSocketAddrs;
use parkway::thread::{self, State};
use parkway::{Runtime, blocking};

/// The OS thread that the caller is on.
fn gettid() -> nix::unistd::Pid {
    parkway::pinned(nix::unistd::gettid)
}

fn with_pool_of(threads: usize, body: fn()) {
    let builder = Runtime::builder().carriers(1).max_blocking_threads(threads);
    let runtime = builder.build().unwrap();
    on_os_thread(move || runtime.run(body));
}

#[test]
fn it_borrows_and_returns() {
    on_carriers(1, || {
        let mut words = vec!["one"];
        let first: &str = blocking(|| {
            words.push("two");
            words[0]
        });
        assert_eq!((first, words), ("one", vec!["one", "two"]));
    });
}

#[test]
fn the_pool_grows_while_the_carrier_stays_free() {
    on_carriers(1, || {
        let all = Barrier::new(32);
        let leaders = thread::scope(|scope| {
            let calls = [(); 32].map(|()| scope.spawn(|| blocking(|| all.wait().is_leader())));
            calls.into_iter().filter_map(|call| call.join().unwrap().then_some(())).count()
        });
        assert_eq!(leaders, 1);
    });
}

#[test]
fn the_pool_is_bounded() {
    with_pool_of(3, || {
        let nap = || {
            std::thread::sleep(Duration::from_micros(200));
            gettid()
        };
        let calls: Vec<_> = (0..200).map(|_| thread::spawn(move || blocking(nap))).collect();
        let workers: HashSet<_> = calls.into_iter().map(|call| call.join().unwrap()).collect();
        assert!(workers.len() <= 3 && !workers.contains(&gettid()), "{workers:?}");
    });
}

#[test]
fn a_panic_reaches_the_caller_and_spares_the_worker() {
    with_pool_of(1, || {
        let payload = panic::catch_unwind(|| blocking(|| panic::panic_any(42_u8))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&42_u8));
        assert_eq!(blocking(|| 7), 7);
    });
}

#[test]
fn an_interrupt_of_one_job_does_not_reach_the_next() {
    with_pool_of(1, || {
        let first = thread::spawn(|| {
            blocking(thread::current).interrupt();
            assert!(blocking(|| thread::sleep_interruptibly(Duration::from_millis(1))).is_ok());
            thread::is_interrupted()
        });
        assert!(first.join().unwrap());
        assert!(!blocking(thread::is_interrupted));
    });
}

#[test]
fn it_runs_in_place_when_nested_and_on_an_os_thread() {
    with_pool_of(1, || assert!(blocking(|| gettid() == blocking(gettid))));
    assert_eq!(blocking(|| os_thread().id()), os_thread().id());
}

#[test]
fn a_spawn_inside_goes_to_the_callers_runtime() {
    on_carriers(1, || assert_eq!(blocking(|| thread::spawn(gettid)).join().unwrap(), gettid()));
}

#[test]
fn it_works_while_pinned() {
    on_carriers(1, || assert_ne!(parkway::pinned(|| blocking(gettid)), gettid()));
}

#[test]
fn neither_an_interrupt_nor_an_unpark_ends_the_loan_early() {
    on_carriers(1, || {
        let (release, gate) = mpsc::channel();
        let caller = thread::spawn(move || {
            let value = blocking(move || gate.recv().unwrap());
            thread::park();
            (value, thread::is_interrupted())
        });
        while caller.thread().state() != State::Parked {
            thread::yield_now();
        }
        caller.thread().unpark();
        caller.thread().interrupt();
        thread::sleep(Duration::from_millis(10));
        release.send(7).unwrap();
        assert_eq!(caller.join().unwrap(), (7, true));
    });
}

#[test]
fn a_pool_that_cannot_start_a_thread_says_why() {
    child::run(|| {
        let runtime = Runtime::builder().carriers(1).build().unwrap();
        runtime.run(|| ());
        // A thread that confined itself would have an OS thread of its own, and need no pool.
        let deny = || {
            [libc::SYS_clone3, libc::SYS_clone]
                .into_iter()
                .try_for_each(|call| seccomp::deny(call, libc::EAGAIN))
        };
        // An emulator has no seccomp, and so no way to refuse a thread.
        if let Err(error) = std::thread::spawn(deny).join().unwrap() {
            return assert!(child::is_emulated(), "{error}");
        }
        runtime.run(|| {
            let error = "localhost:80".to_socket_addrs().unwrap_err();
            assert!(error.to_string().contains("RLIMIT_NPROC"), "{error}");
            let payload = panic::catch_unwind(|| blocking(|| ())).unwrap_err();
            assert_eq!(payload.downcast_ref(), Some(&error.to_string()));
        });
    })
    .assert_success();
}

#[test]
fn a_name_is_resolved_while_the_pool_is_full() {
    with_pool_of(1, || {
        let lookup = || ("localhost", 0).to_socket_addrs();
        assert!(blocking(|| thread::spawn(lookup).join()).unwrap().unwrap().next().is_some());
    });
}
