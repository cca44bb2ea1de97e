//! Calls that return twice, and jumps out of signal handlers.

use std::ffi::c_int;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parkway::thread;

use crate::child;
use crate::limit::{Kind, on_kinds};
use crate::objects::{exit_code, function, join, parked};

/// Whether an intercepted call lets another thread have the only carrier.
fn can_unmount() -> bool {
    let ran = Arc::new(AtomicBool::new(false));
    let theirs = ran.clone();
    thread::spawn(move || theirs.store(true, SeqCst));
    (0..10).for_each(|_| ok!(sched_yield()));
    ran.load(SeqCst)
}

#[test]
fn a_child_runs_none_of_its_parents_threads() {
    on_kinds(&[Kind::Anchored], 1, || {
        let start_child: extern "C" fn(c_int) -> c_int = function("escapes.c", c"start_child");
        let parent: u32 = std::process::id();
        for way in 0..5 {
            let bystander =
                thread::spawn(move || (std::process::id() != parent).then(|| c!(_exit(1))));
            assert_eq!(exit_code(start_child(way)), 9, "way {way}");
            bystander.join().unwrap();
            assert!(can_unmount(), "way {way}");
        }
    });
}

#[test]
fn a_thread_unmounts_again_once_it_has_jumped_out_of_every_handler() {
    extern "C" fn in_handler() {
        assert!(!can_unmount());
    }

    child::run(|| {
        on_kinds(&[Kind::Anchored], 1, || {
            let jump: extern "C" fn(c_int, c_int, extern "C" fn()) -> c_int =
                function("escapes.c", c"jump");
            for flags in [0, libc::SA_ONSTACK] {
                for (way, left) in [(0, 1), (1, 1), (2, 0)] {
                    assert_eq!(jump(way, flags, in_handler), left);
                    assert!(can_unmount(), "way {way}, flags {flags:#x}");
                }
            }
        });
    })
    .assert_success();
}

#[test]
fn a_handler_jumps_out_of_a_call_that_was_parked() {
    static WAITER: AtomicU64 = AtomicU64::new(0);

    child::run(|| {
        on_kinds(&[Kind::Anchored], 1, || {
            let wait: extern "C" fn(c_int, c_int, c_int) -> c_int =
                function("escapes.c", c"wait_for_jump");
            let (mut near, mut far) = UnixStream::pair().unwrap();
            let fd: c_int = near.as_raw_fd();
            for (way, flags) in (0..4).flat_map(|way| [(way, 0), (way, libc::SA_RESTART)]) {
                let waiter = parked(1, move || {
                    WAITER.store(c!(pthread_self()), SeqCst);
                    (wait(way, flags, fd), can_unmount())
                });
                ok!(pthread_kill(WAITER.load(SeqCst), SIGUSR2));
                assert_eq!(join(waiter), [(1, true)], "way {way}, flags {flags:#x}");
                // A wait that had been left in its queue would now be woken on a stack that is gone.
                let reader = parked(1, move || c!(read(fd, [0_u8].as_mut_ptr().cast(), 1)));
                far.write_all(b"ab").unwrap();
                assert_eq!(join(reader), [1]);
                near.read_exact(&mut [0]).unwrap();
            }
        });
    })
    .assert_success();
}

#[test]
fn a_fork_handler_that_is_older_than_the_runtime_does_not_unmount() {
    extern "C" fn in_child() {
        (0..10).for_each(|_| ok!(sched_yield()));
        c!(_exit(0));
    }

    child::run(|| {
        ok!(pthread_atfork(None, None, Some(in_child)));
        on_kinds(&[Kind::Anchored], 1, || {
            let parent: u32 = std::process::id();
            let bystander =
                thread::spawn(move || (std::process::id() != parent).then(|| c!(_exit(1))));
            assert_eq!(exit_code(c!(fork())), 0);
            bystander.join().unwrap();
        });
    })
    .assert_success();
}
