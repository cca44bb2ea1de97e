//! `dump_on_signal`.

use std::io::{BufRead, BufReader, ErrorKind, pipe};
use std::os::fd::AsRawFd;

use nix::sys::signal::{Signal, raise};
use parkway::dump_on_signal;

use crate::limit::{runtime, until_waiting};
use crate::{child, idle};

#[test]
fn each_signal_writes_a_dump_though_the_carrier_is_stuck_with_stderr_locked() {
    child::run(|| {
        let runtime = Box::leak(Box::new(runtime(1, false)));
        let stuck = runtime.spawn(|| parkway::pinned(|| drop((std::io::stderr().lock(), idle()))));
        until_waiting(stuck.thread());
        let (reader, writer) = pipe().unwrap();
        // SAFETY: both descriptors are open, and the second stays so.
        assert_eq!(unsafe { libc::dup2(writer.as_raw_fd(), 2) }, 2);
        let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
        for signal in [Signal::SIGQUIT, Signal::SIGUSR1, Signal::SIGQUIT] {
            dump_on_signal(signal as i32).unwrap();
            raise(signal).unwrap();
            let heading = lines.find(|line| line.starts_with("parkway dump")).unwrap();
            assert_eq!(heading, "parkway dump: 1 thread: 1 pinned");
        }
    })
    .assert_success();
}

#[test]
fn unsuitable_and_taken_signals_are_refused() {
    extern "C" fn handler(_: libc::c_int) {}

    child::run(|| {
        for signal in [-1, 0, 65, i32::MAX, libc::SIGKILL, libc::SIGSEGV] {
            let error = dump_on_signal(signal).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(&format!("signal {signal}:")), "{error}");
        }
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGUSR2, handler as extern "C" fn(_) as libc::sighandler_t) };
        assert_eq!(dump_on_signal(libc::SIGUSR2).unwrap_err().kind(), ErrorKind::AlreadyExists);
    })
    .assert_success();
}
