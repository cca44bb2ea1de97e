//! Waiting for a child process to end.
//!
//! The kernel announces that through a pidfd, but the descriptors are the program's. So only a few
//! waits have one at a time, and the others look again after a pause.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{io, mem};

use libc::{WNOHANG, id_t, idtype_t, pid_t, siginfo_t};
use nix::sys::resource::{Resource, getrlimit};

use super::descriptor::check_blocking;
use crate::io::Direction::Read;
use crate::io::call::{Call, LONGEST_PAUSE, Retry, Stop, Target};
use crate::io::file::readiness;
use crate::io::oneshot;
use crate::sched::wait::{Blocker, OnSignal, Wait};
use crate::sys::kernel::{self, Reply};

/// Changes of state other than the end, which a process's descriptor does not announce.
const UNANNOUNCED: c_int = libc::WSTOPPED | libc::WCONTINUED;

/// Waits take at most this many descriptors, and at most one for each [`SHARE`] that are allowed.
const MOST_DESCRIPTORS: u64 = 8;
const SHARE: u64 = 128;

/// With many waits, each pauses for this long times their number, which bounds their cost.
const PAUSE_FOR_EACH: Duration = Duration::from_micros(100);

static WAITS: AtomicU32 = AtomicU32::new(0);
static DESCRIPTORS: AtomicU32 = AtomicU32::new(0);

/// One of what a counter counts.
struct Counted(&'static AtomicU32);

impl Counted {
    /// `None` if there are `most` already.
    fn new(counter: &'static AtomicU32, most: u64) -> Option<Self> {
        let add = |count: u32| (u64::from(count) < most).then_some(count + 1);
        counter.fetch_update(Relaxed, Relaxed, add).ok().map(|_| Self(counter))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// The end of a child, with its descriptor if it has one.
struct End(Option<RawFd>);

impl Target for End {
    fn limits(&self) -> io::Result<Wait<'static>> {
        Ok(Wait::new(Blocker::Other("a child process")).on_signal(OnSignal::EndUnlessRestarting))
    }

    fn wait(&mut self, wait: &Wait<'_>) -> Option<Result<(), Stop>> {
        oneshot::wait(self.0?, libc::POLLIN, wait, &mut 0)
    }

    fn longest_pause(&self) -> Duration {
        LONGEST_PAUSE.max(PAUSE_FOR_EACH * WAITS.load(Relaxed))
    }
}

/// A child's descriptor, if one can be spared.
fn open_child(pid: pid_t) -> Option<(OwnedFd, Counted)> {
    let (allowed, _) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    let counted = Counted::new(&DESCRIPTORS, MOST_DESCRIPTORS.min(allowed / SHARE))?;
    // SAFETY: the call takes integers, and returns a new descriptor.
    let fd = unsafe {
        OwnedFd::from_raw_fd(kernel::call(libc::SYS_pidfd_open, [pid as usize]).ok()? as RawFd)
    };
    // A high number means that the program is running short.
    ((fd.as_raw_fd() as u64) < allowed / 2).then_some((fd, counted))
}

/// Repeats `attempt` until it says something other than zero. Given a process's descriptor, it
/// sleeps until that process has ended; without one, it pauses between attempts.
fn reap(process: Option<RawFd>, mut attempt: impl FnMut() -> Reply) -> Reply {
    let _counted = Counted::new(&WAITS, u64::MAX);
    let reply = Call::new(End(process)).run(|_| match process {
        Some(fd) if readiness(fd, Read) == 0 => Err(Retry::OnEvent),
        _ => Some(attempt()).filter(|&reply| reply != Ok(0)).ok_or(Retry::AfterPause),
    });
    reply.map_err(Stop::errno)?
}

/// # Safety
/// The arguments are valid for `waitpid`.
pub(super) unsafe fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> Option<Reply> {
    if options & WNOHANG != 0 {
        return None;
    }
    let arguments = [pid as usize, status as usize, (options | WNOHANG) as usize];
    // SAFETY: the caller's promise.
    let attempt = || unsafe { kernel::call(libc::SYS_wait4, arguments) };
    Some(attempt().and_then(|found| {
        if found != 0 {
            return Ok(found);
        }
        let process = (pid > 0 && options & UNANNOUNCED == 0).then(|| open_child(pid)).flatten();
        reap(process.as_ref().map(|(fd, _)| fd.as_raw_fd()), attempt)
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
        kernel::call(
            libc::SYS_waitid,
            [kind as usize, id as usize, &raw mut info as usize, options],
        )?;
        Ok(info.si_pid() as usize)
    };
    if peek() == Ok(0) {
        let opened = (kind == libc::P_PID).then(|| open_child(id as pid_t)).flatten();
        let process =
            opened.as_ref().map(|(fd, _)| fd.as_raw_fd()).or(is_descriptor.then_some(id as _));
        let reply = reap(process.filter(|_| options & UNANNOUNCED == 0), peek);
        return (reply == Err(libc::EINTR)).then_some(reply);
    }
    None
}
