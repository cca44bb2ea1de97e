//! Signals for one thread, and for the process.

use std::cell::Cell;
use std::ffi::c_int;
use std::io::{ErrorKind, Write};
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};

use parkway::sync::{Condvar, Mutex};
use parkway::thread;

use crate::limit::{self, ms, until};
use crate::{Bystander, alone, change_mask, child, is_blocked, os_thread, set_of};
use crate::{unmounts, wait_in_every_way};

thread_local! {
    /// Where the handler counts the signals that this thread gets.
    static COUNT: Cell<Option<&'static AtomicU32>> = const { Cell::new(None) };
}

extern "C" fn count(_: c_int) {
    match COUNT.get() {
        Some(count) => drop(count.fetch_add(1, SeqCst)),
        None => unsafe { libc::_exit(77) },
    }
}

/// Returns the caller, and its count of `signal`.
fn listen(signal: c_int) -> (usize, &'static AtomicU32) {
    COUNT.set(Some(Box::leak(Box::default())));
    unsafe { libc::signal(signal, count as *const () as usize) };
    (unsafe { libc::pthread_self() } as usize, COUNT.get().unwrap())
}

fn kill(thread: usize, signal: c_int) {
    assert_eq!(unsafe { libc::pthread_kill(thread as libc::pthread_t, signal) }, 0);
}

fn is_pending(signal: c_int) -> bool {
    unsafe {
        let mut set = mem::zeroed();
        libc::sigpending(&mut set);
        libc::sigismember(&set, signal) == 1
    }
}

/// Sends signals one by one to threads that keep doing `act`. Each must be handled by its target.
fn each_is_handled_by_its_target(act: fn(&(Mutex<()>, Condvar))) {
    let (stop, shared) =
        (Arc::new(AtomicBool::new(false)), Arc::new(<(Mutex<()>, Condvar)>::default()));
    let (sender, listeners) = parkway::sync::mpsc::channel();
    let start = |_| {
        let (stop, shared, sender) = (stop.clone(), shared.clone(), sender.clone());
        thread::spawn(move || {
            sender.send(listen(libc::SIGUSR1)).unwrap();
            while !stop.load(SeqCst) {
                act(&shared);
            }
        })
    };
    let threads: Vec<_> = (0..4).map(start).collect();
    let listeners: Vec<_> = listeners.iter().take(threads.len()).collect();
    let send = move || {
        for round in 1..=25 {
            listeners.iter().for_each(|&(thread, _)| kill(thread, libc::SIGUSR1));
            until(|| listeners.iter().all(|(_, count)| count.load(SeqCst) == round));
        }
    };
    parkway::blocking(|| std::thread::spawn(send).join()).unwrap();
    stop.store(true, SeqCst);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn a_signal_reaches_its_thread_whatever_that_is_doing() {
    alone(|| {
        each_is_handled_by_its_target(|_| thread::yield_now());
        each_is_handled_by_its_target(|_| wait_in_every_way());
        each_is_handled_by_its_target(|(lock, turn)| {
            turn.notify_one();
            drop(turn.wait_timeout(lock.lock().unwrap(), ms(1)));
            let _held = lock.lock();
            thread::yield_now();
        });
    });
}

#[test]
fn a_parked_thread_handles_a_signal_and_goes_on_waiting() {
    alone(|| {
        let others: Vec<_> = (0..20).map(|_| Bystander::new()).collect();
        let listeners: Vec<_> = others.iter().map(|one| one.ask(|| listen(libc::SIGPWR))).collect();
        listeners.iter().for_each(|&(thread, _)| kill(thread, libc::SIGPWR));
        until(|| listeners.iter().all(|(_, count)| count.load(SeqCst) == 1));
        assert!(others.iter().all(|one| one.ask(unmounts)));
    });
}

#[test]
fn a_handler_can_pass_its_signal_on_whatever_it_has_interrupted() {
    static TARGET: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn pass_on(_: c_int) {
        change_mask(libc::SIG_BLOCK, libc::SIGWINCH);
        kill(TARGET.load(SeqCst), libc::SIGUSR1);
    }
    let body = || {
        let (target, carrier) = (Bystander::new(), os_thread());
        let (thread, count) = target.ask(|| listen(libc::SIGUSR1));
        TARGET.store(thread, SeqCst);
        unsafe { libc::signal(libc::SIGUSR2, pass_on as *const () as usize) };
        let sender = std::thread::spawn(move || {
            for round in 1..=50 {
                let process = std::process::id();
                assert_eq!(
                    unsafe { libc::syscall(libc::SYS_tgkill, process, carrier, libc::SIGUSR2) },
                    0
                );
                until(|| count.load(SeqCst) == round);
            }
        });
        while !sender.is_finished() {
            assert!(!target.ask(|| is_blocked(libc::SIGWINCH)));
        }
        sender.join().unwrap();
    };
    // An anchored thread is never on a spare, which might exit.
    child::run(|| limit::on_kinds(&[limit::Kind::Anchored], 1, body)).assert_success();
}

#[test]
fn a_number_that_is_no_signal_is_refused() {
    alone(|| {
        let other = Bystander::new();
        for thread in [other.pthread(), unsafe { libc::pthread_self() }] {
            assert_eq!(
                [-1, 65].map(|n| unsafe { libc::pthread_kill(thread, n) }),
                [libc::EINVAL; 2]
            );
        }
    });
}

#[test]
fn a_mask_that_a_handlers_return_put_back_ends_with_its_thread() {
    extern "C" fn open_all(_: c_int) {
        change_mask(libc::SIG_UNBLOCK, libc::SIGUSR1);
        change_mask(libc::SIG_UNBLOCK, libc::SIGUSR2);
    }
    alone(|| {
        unsafe { libc::signal(libc::SIGUSR2, open_all as *const () as usize) };
        let end =
            || (change_mask(libc::SIG_BLOCK, libc::SIGUSR1), unsafe { libc::raise(libc::SIGUSR2) });
        thread::spawn(end).join().unwrap();
        assert!(!is_blocked(libc::SIGUSR1));
    });
}

#[test]
fn a_mask_is_passed_on_through_an_os_thread() {
    alone(|| {
        change_mask(libc::SIG_BLOCK, libc::SIGUSR1);
        let runtime = parkway::Handle::current();
        let child = move || runtime.spawn(|| is_blocked(libc::SIGUSR1)).join().unwrap();
        let outsider = std::thread::spawn(child);
        assert!(parkway::blocking(|| outsider.join()).unwrap());
    });
}

#[test]
fn a_blocked_signal_stays_pending_for_its_thread_alone() {
    alone(|| {
        let (target, other) = (Bystander::new(), Bystander::new());
        let block = || (change_mask(libc::SIG_BLOCK, libc::SIGUSR1), listen(libc::SIGUSR1)).1;
        let ((thread, count), _) = (target.ask(block), other.ask(block));
        for round in 0..2 {
            match round {
                0 => kill(thread, libc::SIGUSR1),
                _ => assert_eq!(target.ask(|| unsafe { libc::raise(libc::SIGUSR1) }), 0),
            }
            target.ask(wait_in_every_way);
            assert!(!other.ask(|| is_pending(libc::SIGUSR1)));
            assert!(target.ask(|| is_pending(libc::SIGUSR1)) && count.load(SeqCst) == round);
            target.ask(|| change_mask(libc::SIG_UNBLOCK, libc::SIGUSR1));
            assert_eq!(count.load(SeqCst), round + 1);
            target.ask(|| change_mask(libc::SIG_BLOCK, libc::SIGUSR1));
        }
    });
}

#[test]
fn a_broken_pipe_that_was_blocked_hits_no_other_thread() {
    alone(|| {
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let write = || {
            let (_, mut pipe) = std::io::pipe().unwrap();
            change_mask(libc::SIG_BLOCK, libc::SIGPIPE);
            assert_eq!(pipe.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
            wait_in_every_way();
            assert!(is_pending(libc::SIGPIPE) && unmounts());
        };
        thread::spawn(write).join().unwrap();
        wait_in_every_way();
    });
}

#[test]
fn real_time_signals_are_queued() {
    alone(|| {
        let (target, signal) = (Bystander::new(), libc::SIGRTMIN() + 1);
        let (thread, count) =
            target.ask(move || (change_mask(libc::SIG_BLOCK, signal), listen(signal)).1);
        (0..3).for_each(|_| kill(thread, signal));
        target.ask(move || change_mask(libc::SIG_UNBLOCK, signal));
        assert_eq!(count.load(SeqCst), 3);
    });
}

/// Runs `body` in a process that has no other thread to take a signal.
fn without_the_harness(body: impl FnOnce()) {
    let fork = || unsafe {
        let (process, mut status) = (libc::fork(), 0);
        if process == 0 {
            libc::alarm(60);
            libc::_exit(panic::catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        assert_eq!((libc::waitpid(process, &mut status, 0), status), (process, 0));
    };
    child::run(fork).assert_success();
}

#[test]
fn a_signal_that_every_thread_blocks_waits_for_sigwait() {
    let program = || {
        // Both carriers have run this thread, or another, with the signal unblocked.
        thread::scope(|scope| (0..100).for_each(|_| drop(scope.spawn(|| thread::sleep(ms(1))))));
        change_mask(libc::SIG_BLOCK, libc::SIGTERM);
        let workers: Vec<_> = (0..10).map(|_| Bystander::new()).collect();
        for _ in 0..10 {
            unsafe { libc::kill(libc::getpid(), libc::SIGTERM) };
            workers.iter().for_each(|worker| worker.ask(wait_in_every_way));
            let mut signal = 0;
            assert_eq!(unsafe { libc::sigwait(&set_of(libc::SIGTERM), &mut signal) }, 0);
        }
    };
    without_the_harness(|| parkway::run(program));
}

#[test]
fn a_signal_that_only_a_parked_thread_accepts_is_handled() {
    static HANDLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note(_: c_int) {
        HANDLED.store(true, SeqCst);
    }
    without_the_harness(|| {
        change_mask(libc::SIG_BLOCK, libc::SIGUSR1);
        unsafe { libc::signal(libc::SIGUSR1, note as *const () as usize) };
        let listener = Bystander::new();
        listener.ask(|| change_mask(libc::SIG_UNBLOCK, libc::SIGUSR1));
        limit::until_waiting(listener.1.thread());
        unsafe { libc::kill(libc::getpid(), libc::SIGUSR1) };
        until(|| HANDLED.load(SeqCst));
    });
}

#[cfg(all(feature = "intercept", target_env = "gnu", not(target_feature = "crt-static")))]
#[test]
fn a_signal_for_the_process_ends_the_wait_of_its_main_thread() {
    extern "C" fn ignore(_: c_int) {}
    let program = || unsafe {
        libc::signal(libc::SIGINT, ignore as *const () as usize);
        let main = thread::current();
        let interrupt = move || {
            change_mask(libc::SIG_BLOCK, libc::SIGINT);
            // One that comes before the carriers have gone idle, or before the call, ends nothing.
            while main.state() != thread::State::Terminated {
                libc::kill(libc::getpid(), libc::SIGINT);
                std::thread::sleep(ms(20));
            }
        };
        parkway::pinned(|| std::thread::spawn(interrupt));
        assert_eq!(libc::poll(std::ptr::null_mut(), 0, -1), -1);
        assert_eq!(std::io::Error::last_os_error().kind(), ErrorKind::Interrupted);
    };
    without_the_harness(|| parkway::run(program));
}
