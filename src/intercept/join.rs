//! Waiting for a child process to end, through a pidfd where the kernel gives one.

use std::ffi::c_int;
use std::mem;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use libc::{WNOHANG, id_t, idtype_t, pid_t, pollfd, siginfo_t};

use super::descriptor::{check_blocking, readiness};
use super::poll::AnyOf;
use super::{Reply, raw};
use crate::io::Direction::Read;
use crate::io::call::{Call, Retry};
use crate::sched::wait::{Blocker, Wait};

const CHILD: &str = "a child process";

/// Changes of state other than the end, which a process's descriptor does not announce.
const UNANNOUNCED: c_int = libc::WSTOPPED | libc::WCONTINUED;

pub(super) fn open_process(pid: pid_t, flags: c_int) -> Option<OwnedFd> {
    // SAFETY: the call takes integers, and returns a new descriptor.
    unsafe {
        let fd = raw(libc::SYS_pidfd_open, [pid as usize, flags as usize]).ok()?;
        Some(OwnedFd::from_raw_fd(fd as RawFd))
    }
}

/// Repeats `attempt` until it says something other than zero. Given a process's descriptor, it
/// sleeps until that process has ended; without one, it pauses between attempts.
pub(super) fn reap(
    what: &'static str,
    process: Option<RawFd>,
    mut attempt: impl FnMut() -> Reply,
) -> Reply {
    let entry = process.map(|fd| pollfd { fd, events: libc::POLLIN, revents: 0 });
    let mut call = Call::new(AnyOf(entry.as_slice(), Wait::new(Blocker::Other(what))));
    let reply = call.run(|_| match process {
        Some(fd) if readiness(fd, Read) == 0 => Err(Retry::OnEvent),
        _ => Some(attempt()).filter(|&reply| reply != Ok(0)).ok_or(Retry::AfterPause),
    });
    reply.unwrap_or_else(|_| unreachable!("the wait has no deadline and ignores interrupts"))
}

/// # Safety
/// The arguments are valid for `waitpid`.
pub(super) unsafe fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> Option<Reply> {
    if options & WNOHANG != 0 {
        return None;
    }
    let arguments = [pid as usize, status as usize, (options | WNOHANG) as usize];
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
    let is_descriptor = kind == libc::P_PIDFD;
    if options & WNOHANG != 0 || is_descriptor && check_blocking(id as RawFd, Read).is_err() {
        return None;
    }
    // SAFETY: zeroes are a valid report, and the kernel writes nothing else.
    let peek = || unsafe {
        let mut info: siginfo_t = mem::zeroed();
        let options = (options | WNOHANG | libc::WNOWAIT) as usize;
        raw(libc::SYS_waitid, [kind as usize, id as usize, &raw mut info as usize, options])?;
        Ok(info.si_pid() as usize)
    };
    if peek() == Ok(0) {
        let opened = (kind == libc::P_PID).then(|| open_process(id as pid_t, 0)).flatten();
        let process = opened.as_ref().map(OwnedFd::as_raw_fd).or(is_descriptor.then_some(id as _));
        reap(CHILD, process.filter(|_| options & UNANNOUNCED == 0), peek).ok()?;
    }
    None
}
