//! libc takes a roaming thread for a thread of its own.

use std::backtrace::Backtrace;
use std::cell::Cell;
use std::ffi::c_int;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::net::ToSocketAddrs;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{ptr, thread as os};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signal::{self, SigHandler, Signal};
use nix::unistd::Pid;
use parkway::thread;

use crate::{checking_mutex, child, hop, relayed, runtime};

#[test]
fn localhost_resolves() {
    relayed(|| {
        for _ in 0..2 {
            let mut addresses = ("localhost", 80).to_socket_addrs().unwrap();
            assert!(addresses.next().unwrap().ip().is_loopback());
            hop();
        }
    });
}

#[test]
fn commands_run_by_posix_spawn_and_by_fork() {
    relayed(|| {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "echo hello"]);
        assert_eq!(command.output().unwrap().stdout, b"hello\n");
        hop();
        // SAFETY: the closure does nothing. Its presence makes std use `fork`.
        unsafe { command.pre_exec(|| Ok(())) };
        assert_eq!(command.output().unwrap().stdout, b"hello\n");
    });
}

#[test]
fn an_os_thread_may_be_started_in_one_place_and_joined_in_another() {
    relayed(|| {
        let started = os::spawn(|| os::current().id());
        hop();
        assert_ne!(started.join().unwrap(), os::current().id());
    });
}

#[test]
fn a_signal_handler_sees_the_thread_that_raised_the_signal() {
    thread_local! {
        static CAUGHT: Cell<u32> = const { Cell::new(0) };
    }
    extern "C" fn count(_: c_int) {
        CAUGHT.set(CAUGHT.get() + 1);
    }
    child::run(|| {
        // SAFETY: the handler only counts.
        unsafe { signal::signal(Signal::SIGUSR1, SigHandler::Handler(count)) }.unwrap();
        relayed(|| {
            for raised in 1..=3 {
                signal::raise(Signal::SIGUSR1).unwrap();
                hop();
                assert_eq!(CAUGHT.get(), raised);
            }
        });
    })
    .assert_success();
}

#[test]
fn abort_ends_the_process_whatever_is_done_with_its_signal() {
    extern "C" fn note(_: c_int) {
        eprintln!("the handler ran");
    }
    // SAFETY: the handler interrupts nothing but `abort`.
    let handle = |handler| _ = unsafe { signal::signal(Signal::SIGABRT, handler) }.unwrap();
    let abort_after = |prepare: &(dyn Fn() + Sync)| {
        child::run(|| {
            runtime(1).run(|| {
                prepare();
                std::process::abort()
            })
        })
    };
    abort_after(&|| handle(SigHandler::Handler(note))).assert_aborted("the handler ran");
    abort_after(&|| handle(SigHandler::SigIgn)).assert_signal(libc::SIGABRT);
    abort_after(&|| signal::SigSet::all().thread_block().unwrap()).assert_signal(libc::SIGABRT);
}

#[test]
fn system_runs_a_command() {
    // SAFETY: the command is a C string.
    let status = relayed(|| unsafe { libc::system(c"exit 3".as_ptr()) });
    assert_eq!(libc::WEXITSTATUS(status), 3);
}

#[test]
fn a_pthread_mutex_knows_its_owner_wherever_that_runs() {
    relayed(|| {
        let mut mutex = checking_mutex();
        let address: usize = (&raw mut mutex).expose_provenance();
        let mutex = move || ptr::with_exposed_provenance_mut(address);
        // SAFETY: the mutex stays in place until the other thread has been joined.
        unsafe {
            assert_eq!(libc::pthread_mutex_lock(mutex()), 0);
            hop();
            assert_eq!(libc::pthread_mutex_lock(mutex()), libc::EDEADLK);
            let stranger = thread::spawn(move || libc::pthread_mutex_unlock(mutex()));
            assert_eq!(stranger.join().unwrap(), libc::EPERM);
            assert_eq!(libc::pthread_mutex_unlock(mutex()), 0);
        }
    });
}

/// The block's rseq area is no longer updated, so glibc must not answer from it.
#[test]
fn sched_getcpu_names_the_cpu_of_the_moment() {
    relayed(|| {
        let allowed: CpuSet = sched_getaffinity(Pid::from_raw(0)).unwrap();
        for cpu in (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()).take(4) {
            let mut only = CpuSet::new();
            only.set(cpu).unwrap();
            sched_setaffinity(Pid::from_raw(0), &only).unwrap();
            assert_eq!(nix::sched::sched_getcpu(), Ok(cpu));
        }
    });
}

#[test]
fn pthread_getattr_np_gives_the_threads_stack() {
    runtime(1).run(|| {
        let (mut attributes, mut low, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
        // SAFETY: the first call fills the attributes.
        unsafe {
            let status = libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr());
            assert_eq!(status, 0);
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut low, &mut size);
        }
        assert!((low.addr()..low.addr() + size).contains(&(&raw const size).addr()));
    });
}

#[test]
fn a_backtrace_shows_the_frames_from_before_a_move() {
    #[inline(never)]
    fn frame_from_before() -> String {
        hop();
        black_box(Backtrace::force_capture().to_string())
    }
    let text: String = relayed(frame_from_before);
    assert!(text.contains("frame_from_before") && !text.contains("Runnable::run"), "{text}");
}

#[test]
fn an_overflow_is_reported_on_a_carrier_a_spare_and_a_schedulers_thread() {
    fn descend(depth: u64) -> u64 {
        if black_box(true) { black_box(descend(depth + 1)) } else { depth }
    }
    fn start() -> thread::JoinHandle<u64> {
        thread::Builder::new().name("deep".into()).spawn(|| descend(0)).unwrap()
    }
    let places: [fn(); 3] = [
        || drop(runtime(1).run(|| start().join())),
        || drop(runtime(1).run(|| parkway::pinned(|| start().join()))),
        || drop(relayed(|| start().join())),
    ];
    for place in places {
        child::run(place).assert_aborted("thread 'deep' has overflowed its stack");
    }
}
