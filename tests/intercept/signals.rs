//! A handler that runs on a waiting thread ends its call with `EINTR`, or restarts it.

use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, thread};

use libc::{EINTR, SIGUSR1, SIGUSR2, timespec};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;

use crate::child;
use crate::pipes::pipe;
use crate::stage::{errno, listener, roam};

const ENDS: c_int = SIGUSR1;
const RESTARTS: c_int = SIGUSR2;
const HOUR: timespec = timespec { tv_sec: 3600, tv_nsec: 0 };

static HANDLED: AtomicU32 = AtomicU32::new(0);

/// Runs `body` on an OS thread and on a virtual one, in a process that has the two handlers.
fn on_both(body: fn()) {
    extern "C" fn count(_: c_int) {
        HANDLED.fetch_add(1, SeqCst);
    }

    child::run(|| {
        for (signal, flags) in [(ENDS, 0), (RESTARTS, libc::SA_RESTART)] {
            // SAFETY: zeroes are a valid action.
            let mut action: libc::sigaction = unsafe { mem::zeroed() };
            (action.sa_sigaction, action.sa_flags) = (count as *const () as usize, flags);
            c!(sigaction(signal, &action, null_mut())).unwrap();
        }
        crate::bounded::on_os_thread(body);
        roam(1, body);
    })
    .assert_success();
}

/// Sends `signal` to the caller again and again until `call` has returned. `release` is called once
/// the handler has run many times.
fn pestered<T>(signal: c_int, call: impl FnOnce() -> T, release: impl FnOnce() + Send) -> T {
    // SAFETY: the call has no precondition.
    let (me, is_over) = (unsafe { libc::pthread_self() }, AtomicBool::new(false));
    let (enough, mut release) = (HANDLED.load(SeqCst) + 10, Some(release));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                thread::sleep(Duration::from_millis(2));
                assert_eq!(c!(pthread_kill(me, signal)).unwrap(), 0);
                if let Some(release) = release.take_if(|_| HANDLED.load(SeqCst) >= enough) {
                    release();
                }
            }
        });
        let result = call();
        is_over.store(true, SeqCst);
        result
    })
}

#[track_caller]
fn assert_ends<T>(signal: c_int, call: impl FnOnce() -> io::Result<T>) {
    assert_eq!(errno(pestered(signal, call, || ())), EINTR);
}

#[test]
fn any_handler_ends_a_sleep_or_a_wait_for_readiness() {
    on_both(|| {
        let (epoll, none) = (Epoll::new(EpollCreateFlags::empty()).unwrap(), null_mut());
        let is_most_of_it = |seconds: i64| (3000..=3600).contains(&seconds);
        for signal in [ENDS, RESTARTS] {
            let mut left = timespec { tv_sec: 0, tv_nsec: 0 };
            assert_ends(signal, || c!(nanosleep(&HOUR, &mut left)));
            assert!(is_most_of_it(mem::take(&mut left.tv_sec)));
            let by_clock = || c!(clock_nanosleep(libc::CLOCK_MONOTONIC, 0, &HOUR, &mut left));
            assert_eq!(pestered(signal, by_clock, || ()).unwrap(), EINTR as usize);
            assert!(is_most_of_it(left.tv_sec));
            assert_ends(signal, || c!(usleep(3_000_000_000)));
            // SAFETY: the call takes an integer.
            assert!(is_most_of_it(pestered(signal, || unsafe { libc::sleep(3600) }, || ()).into()));

            let mut time = libc::timeval { tv_sec: 3600, tv_usec: 0 };
            assert_ends(signal, || c!(select(0, none, none, none, &mut time)));
            assert!(is_most_of_it(time.tv_sec));
            assert_ends(signal, || c!(poll(null_mut(), 0, -1)));
            assert_ends(signal, || Ok(epoll.wait(&mut [EpollEvent::empty()], None::<u8>)?));
        }
    });
}

#[test]
fn a_handler_that_does_not_restart_ends_any_wait() {
    on_both(|| {
        let ((mut near, _far), (mut reader, _writer)) = (UnixStream::pair().unwrap(), pipe());
        let mut cat = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let (listener, pid) = (listener(), cat.id());
        assert_ends(ENDS, || near.read(&mut [0]));
        assert_ends(ENDS, || reader.read(&mut [0]));
        assert_ends(ENDS, || c!(accept(listener.as_raw_fd(), null_mut(), null_mut())));
        assert_ends(ENDS, || c!(waitpid(pid as _, null_mut(), 0)));
        assert_ends(ENDS, || c!(waitid(libc::P_PID, pid, null_mut(), libc::WEXITED)));
        assert!(cat.wait().unwrap().success());
    });
}

#[test]
fn a_call_restarts_unless_it_has_a_timeout_or_has_moved_data() {
    on_both(|| {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        let send = || far.write_all(b"!").unwrap();
        assert_eq!(pestered(RESTARTS, || near.read(&mut [0]), send).unwrap(), 1);
        let mut cat = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let (input, pid) = (cat.stdin.take(), cat.id() as c_int);
        let peek = || c!(waitid(libc::P_PID, pid as _, null_mut(), libc::WEXITED | libc::WNOWAIT));
        assert_eq!(pestered(RESTARTS, peek, || drop(input)).unwrap(), 0);
        assert!(cat.wait().unwrap().success());

        let bytes = vec![0; 4 << 20];
        assert!(pestered(RESTARTS, || near.write(&bytes), || ()).unwrap() < bytes.len());
        near.set_read_timeout(Some(Duration::from_secs(3600))).unwrap();
        assert_ends(RESTARTS, || near.read(&mut [0]));
    });
}

#[test]
fn a_signal_that_a_wait_blocks_does_not_end_it() {
    on_both(|| {
        let (mask, time) =
            (SigSet::from(Signal::SIGUSR1), timespec { tv_sec: 0, tv_nsec: 50_000_000 });
        let call = || c!(ppoll(null_mut(), 0, &time, mask.as_ref()));
        assert_eq!(pestered(ENDS, call, || ()).unwrap(), 0);
    });
}

#[test]
fn a_blocked_signal_reaches_a_wait_that_unblocks_it_and_a_signalfd() {
    on_both(|| {
        let blocked = SigSet::from(Signal::SIGUSR1);
        blocked.thread_block().unwrap();
        assert_ends(ENDS, || c!(ppoll(null_mut(), 0, null(), SigSet::empty().as_ref())));
        let signals = SignalFd::new(&blocked).unwrap();
        for _ in 0..3 {
            let read = pestered(ENDS, || signals.read_signal(), || ());
            assert_eq!(read.unwrap().unwrap().ssi_signo, ENDS as u32);
        }
    });
}
