//! Waiting for what runs outside the runtime: a child process, an OS thread or the resolver.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::{io, mem};

use libc::{WNOHANG, addrinfo, id_t, idtype_t, pid_t, pthread_t, siginfo_t};

use super::descriptor::{Kind, Waits, check_blocking, readiness};
use super::sleep::Pauses;
use super::{Reply, raw};
use crate::runtime::blocking::try_blocking;
use crate::sched::netpoll::Direction::Read;
use crate::sched::wait::{Blocker, Wait};

const CHILD: &str = "a child process";

/// Changes of state other than the end, which a process's descriptor does not announce.
const UNANNOUNCED: c_int = libc::WSTOPPED | libc::WCONTINUED;

/// Asks for one thread's descriptor. Kernels before 6.9 refuse.
const PIDFD_THREAD: c_int = libc::O_EXCL;

fn open_process(pid: pid_t, flags: c_int) -> Option<OwnedFd> {
    // SAFETY: the call takes integers, and returns a new descriptor.
    unsafe {
        let fd: usize =
            raw(libc::SYS_pidfd_open, [pid as usize, flags as usize, 0, 0, 0, 0]).ok()?;
        Some(OwnedFd::from_raw_fd(fd as RawFd))
    }
}

/// Repeats `attempt` until it says something other than zero. Given a process's descriptor, it
/// sleeps until that process has ended; without one, it pauses between attempts.
fn reap(what: &'static str, process: Option<RawFd>, mut attempt: impl FnMut() -> Reply) -> Reply {
    if let Some(fd) = process {
        let mut waits = Waits::new(fd, Read, Kind::Pipe);
        while readiness(fd, Read) == 0 && waits.until_ready().is_ok() {}
    }
    let (wait, mut pauses) = (Wait::new(Blocker::Other(what)), Pauses::new());
    loop {
        match attempt() {
            // Nothing can interrupt the pause.
            Ok(0) => drop(pauses.take(&wait)),
            reply => return reply,
        }
    }
}

/// # Safety
/// The arguments are valid for `waitpid`.
pub(super) unsafe fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> Option<Reply> {
    if options & WNOHANG != 0 {
        return None;
    }
    let arguments = [pid as usize, status as usize, (options | WNOHANG) as usize, 0, 0, 0];
    // SAFETY: the caller's promise.
    let attempt = || unsafe { raw(libc::SYS_wait4, arguments) };
    Some(attempt().and_then(|found| {
        if found != 0 {
            return Ok(found);
        }
        let process =
            (pid > 0 && options & UNANNOUNCED == 0).then(|| open_process(pid, 0)).flatten();
        reap(CHILD, process.as_ref().map(OwnedFd::as_raw_fd), attempt)
    }))
}

/// Waits until there is something to report, without taking it, and leaves the report to libc.
pub(super) fn waitid(kind: idtype_t, id: id_t, options: c_int) -> Option<Reply> {
    let is_descriptor: bool = kind == libc::P_PIDFD;
    if options & WNOHANG != 0 || is_descriptor && check_blocking(id as RawFd, Read).is_err() {
        return None;
    }
    // SAFETY: zeroes are a valid report, and the kernel writes nothing else.
    let peek = || unsafe {
        let mut info: siginfo_t = mem::zeroed();
        let options = (options | WNOHANG | libc::WNOWAIT) as usize;
        raw(libc::SYS_waitid, [kind as usize, id as usize, &raw mut info as usize, options, 0, 0])?;
        Ok(info.si_pid() as usize)
    };
    if peek() == Ok(0) {
        let opened = (kind == libc::P_PID).then(|| open_process(id as pid_t, 0)).flatten();
        let process = opened.as_ref().map(OwnedFd::as_raw_fd).or(is_descriptor.then_some(id as _));
        reap(CHILD, process.filter(|_| options & UNANNOUNCED == 0), peek).ok()?;
    }
    None
}

/// This takes no thread of the blocking pool, which long joins would use up.
///
/// # Safety
/// The arguments are valid for `pthread_join`.
pub(super) unsafe fn join(thread: pthread_t, value: *mut *mut c_void) -> Option<Reply> {
    // SAFETY: the caller's promise.
    unsafe {
        if thread == libc::pthread_self() {
            return None;
        }
        let mut status: c_int = libc::EBUSY;
        let mut attempt = || {
            status = libc::pthread_tryjoin_np(thread, value);
            Ok(usize::from(status != libc::EBUSY))
        };
        // The id of a thread's clock is the complement of its own, above three bits of flags.
        let mut clock: libc::clockid_t = 0;
        let id = (libc::pthread_getcpuclockid(thread, &mut clock) == 0).then_some(!(clock >> 3));
        // The main thread's end is announced only with that of the process.
        let id: Option<pid_t> = id.filter(|&id| id != libc::getpid());
        let opened: Option<OwnedFd> = id.and_then(|id| open_process(id, PIDFD_THREAD));
        // If the thread is still there now, then its id was its own a moment ago.
        if attempt() == Ok(0) {
            reap("an OS thread", opened.as_ref().map(OwnedFd::as_raw_fd), attempt).ok()?;
        }
        Some(Ok(status as usize))
    }
}

/// Makes `call` on a thread of the blocking pool, where it goes to libc.
///
/// # Safety
/// `call` must be fit to run on another thread while the caller waits.
unsafe fn on_the_pool(call: impl FnOnce() -> Reply) -> Option<Reply> {
    struct Lent<F>(F);

    // SAFETY: the caller's promise.
    unsafe impl<F> Send for Lent<F> {}

    impl<F: FnOnce() -> Reply> Lent<F> {
        fn call(self) -> Reply {
            self.0()
        }
    }

    let call = Lent(call);
    try_blocking(move || call.call()).ok()
}

/// # Safety
/// The arguments are valid for `getaddrinfo`.
pub(super) unsafe fn resolve(
    host: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    list: *mut *mut addrinfo,
) -> Option<Reply> {
    // SAFETY: the caller's promise, and any thread may free the list.
    unsafe {
        on_the_pool(|| match libc::getaddrinfo(host, service, hints, list) {
            libc::EAI_SYSTEM => Err(io::Error::last_os_error().raw_os_error().unwrap_or(0)),
            status => Ok(status as usize),
        })
    }
}
