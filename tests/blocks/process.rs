//! Calls in which libc takes the calling block for the OS thread: `setuid`, `fork` and
//! `pthread_create`.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fs, panic, ptr, thread as os};

use parkway::thread;

use crate::{PATIENCE, block_for, child, relayed, runtime};

/// A line of each OS thread's status, such as `Uid`.
fn in_each_os_thread(name: &str) -> Vec<Vec<u32>> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let texts =
        tasks.filter_map(|task| fs::read_to_string(task.unwrap().path().join("status")).ok());
    let numbers = |status: String| {
        let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        line.unwrap().split_whitespace().map(|id| id.parse().unwrap()).collect()
    };
    texts.map(numbers).collect()
}

/// Checks that `status` is a success, after which every OS thread has `ids` in its line `name`.
#[track_caller]
fn assert_applied(status: c_int, name: &str, ids: &[u32]) {
    assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
    // libc passes over a thread that is exiting, as an idle spare may be, so that has time to go.
    let start = Instant::now();
    loop {
        let all = in_each_os_thread(name);
        // An emulator has one thread of its own.
        if all.iter().filter(|found| *found != ids).count() <= usize::from(child::is_emulated()) {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "{name} should be {ids:?}: {all:?}");
        block_for(Duration::from_millis(10));
    }
}

/// Whether the tests may change ids. It says so if they may not.
fn is_root() -> bool {
    // SAFETY: the call has no precondition.
    let is_root = unsafe { libc::geteuid() } == 0;
    if !is_root {
        eprintln!("only root can run this test");
    }
    is_root
}

/// Each of the calls marked below has another effect, or fails, if it is made a second time.
fn change_every_id() {
    const KEEP: u32 = u32::MAX;
    // SAFETY: the calls take numbers, and a list of the given length.
    unsafe {
        assert_applied(libc::setgroups(2, [5, 6].as_ptr()), "Groups", &[5, 6]);
        // A static glibc loads NSS modules for this, and systemd's then crashes on any thread.
        if !cfg!(all(target_env = "gnu", target_feature = "crt-static")) {
            assert_applied(libc::initgroups(c"no such user".as_ptr(), 7), "Groups", &[7]);
        }
        assert_applied(libc::setgid(10), "Gid", &[10; 4]);
        assert_applied(libc::setegid(11), "Gid", &[10, 11, 10, 11]);
        assert_applied(libc::setregid(12, 13), "Gid", &[12, 13, 13, 13]);
        assert_applied(libc::setresgid(14, 15, 16), "Gid", &[14, 15, 16, 15]);
        assert_applied(libc::setresuid(1000, 1000, 0), "Uid", &[1000, 1000, 0, 1000]);
        // A second time, this would set the real id too.
        assert_applied(libc::setuid(0), "Uid", &[1000, 0, 0, 0]);
        assert_applied(libc::seteuid(1001), "Uid", &[1000, 1001, 0, 1001]);
        assert_applied(libc::setreuid(KEEP, 0), "Uid", &[1000, 0, 0, 0]);
        assert_applied(libc::setuid(libc::getuid()), "Uid", &[1000; 4]);
        assert_eq!((libc::setuid(0), *libc::__errno_location()), (-1, libc::EPERM));
    }
}

#[test]
fn each_change_of_ids_reaches_every_os_thread_once() {
    if !is_root() {
        return;
    }
    let callers: [fn(); 3] = [
        change_every_id,
        || parkway::blocking(change_every_id),
        || os::spawn(change_every_id).join().unwrap(),
    ];
    for caller in callers {
        child::run(|| {
            // These keep the other carriers on blocks, and moving between them.
            let done = AtomicBool::new(false);
            let spin = || {
                while !done.load(SeqCst) {
                    drop(std::hint::black_box(vec![0_u8; 100]));
                    thread::yield_now();
                }
            };
            runtime(3).run(|| {
                thread::scope(|scope| {
                    (0..4).for_each(|_| drop(scope.spawn(spin)));
                    let outcome = panic::catch_unwind(caller);
                    done.store(true, SeqCst);
                    outcome.unwrap();
                });
            });
        })
        .assert_success();
    }
    child::run(|| relayed(change_every_id)).assert_success();
}

#[test]
fn setuid_returns_when_several_threads_call_it_at_once() {
    child::run(|| {
        runtime(2).run(|| {
            let change = || {
                for _ in 0..20 {
                    // SAFETY: the call changes nothing.
                    assert_eq!(unsafe { libc::setuid(libc::getuid()) }, 0);
                    thread::yield_now();
                }
            };
            thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(change))));
        });
    })
    .assert_success();
}

type Routine = extern "C" fn(*mut c_void) -> *mut c_void;

/// Starts OS threads as a C library would, and returns what each returned.
fn run_pthreads<const COUNT: usize>(routine: Routine) -> [usize; COUNT] {
    // SAFETY: zeros are valid for either libc's `pthread_t`, and each thread is joined once.
    unsafe {
        let (mut threads, mut value) = (std::mem::zeroed::<[_; COUNT]>(), ptr::null_mut());
        for thread in &mut threads {
            assert_eq!(libc::pthread_create(thread, ptr::null(), routine, value), 0);
        }
        threads.map(|thread| {
            assert_eq!(libc::pthread_join(thread, &mut value), 0);
            value.addr()
        })
    }
}

#[test]
fn a_change_of_ids_reaches_os_threads_that_a_block_started() {
    unsafe extern "C" {
        fn thrd_create(
            thread: *mut usize,
            routine: extern "C" fn(usize) -> c_int,
            with: usize,
        ) -> c_int;
    }
    extern "C" fn rest(_: usize) -> c_int {
        loop {
            os::park();
        }
    }
    if !is_root() {
        return;
    }
    child::run(|| {
        runtime(1).run(|| {
            os::spawn(|| rest(0));
            // SAFETY: the routine takes any argument.
            assert_eq!(unsafe { thrd_create(&mut 0, rest, 0) }, 0);
        });
        // SAFETY: the call takes a number.
        assert_applied(unsafe { libc::setgid(30) }, "Gid", &[30; 4]);
    })
    .assert_success();
}

/// Runs `body` in the child of a fork by a virtual thread.
fn in_forked_child(body: fn()) {
    runtime(1).run(|| {
        let mut status = 0;
        // SAFETY: glibc lets the child allocate and start threads, and the child never returns.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                libc::_exit(panic::catch_unwind(body).is_err().into());
            }
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
        }
        assert_eq!(status, 0);
    });
}

#[test]
fn the_child_of_a_fork_starts_and_joins_os_threads() {
    extern "C" fn nothing(_: *mut c_void) -> *mut c_void {
        ptr::null_mut()
    }
    // QEMU cannot start a thread in the child of a process that had several.
    if child::is_emulated() {
        return;
    }
    child::run(|| {
        in_forked_child(|| {
            // So many stacks overflow glibc's cache, and it unmaps the oldest. The kernel writes to
            // the rseq area after each sleep.
            assert_eq!(run_pthreads(nothing), [0; 30]);
            // SAFETY: the call takes a number.
            (0..20).for_each(|_| assert_eq!(unsafe { libc::usleep(1000) }, 0));
        });
    })
    .assert_success();
}

#[test]
fn a_change_of_ids_in_the_child_of_a_fork_reaches_the_thread_that_forked() {
    extern "C" fn change(_: *mut c_void) -> *mut c_void {
        // SAFETY: the call takes a number.
        ptr::without_provenance_mut(unsafe { libc::setgid(20) } as usize)
    }
    if !is_root() || child::is_emulated() {
        return;
    }
    child::run(|| {
        in_forked_child(|| {
            assert_eq!(run_pthreads(change), [0]);
            assert_applied(0, "Gid", &[20; 4]);
            change_every_id();
        });
    })
    .assert_success();
}
