//! Making a call on the program's own descriptor wait exactly when the kernel's would.
//!
//! Each call that has to wait asks the kernel for the blocking mode and the timeout. They belong to
//! the open file, which a duplicate, a bare system call or another process can change unseen.

use std::ffi::c_int;
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use libc::{EAGAIN, POLLERR, POLLOUT};

use super::{Errno, options};
use crate::io::Direction;
use crate::io::call::{COST, Call, Retry, Stop, Target};
use crate::io::file::{flags, interest, readiness};
use crate::io::oneshot;
use crate::io::socket_option::{is_unix_socket, option, timeout};
use crate::sched::wait::{Blocker, OnSignal, Wait, give_way};
use crate::sys::Deadline;
use crate::sys::kernel::{self, Reply};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Has timeouts, and as a rule an interrupt ends its waits.
    Socket,
    Other,
}

/// The answer to an `ioctl` that gives one integer, if the file knows it.
pub(super) fn count(fd: RawFd, request: usize) -> Option<c_int> {
    let mut value: c_int = 0;
    // SAFETY: the callers' requests write one integer.
    unsafe { kernel::call(libc::SYS_ioctl, [fd as usize, request, &raw mut value as usize]) }
        .ok()?;
    Some(value)
}

/// Succeeds if a call in `direction` could wait, and otherwise has the error it would give.
pub(super) fn check_blocking(fd: RawFd, direction: Direction) -> Result<(), Errno> {
    let flags = flags(fd).ok_or(libc::EBADF)?;
    match (direction, flags & libc::O_ACCMODE) {
        (Direction::Read, libc::O_WRONLY) | (Direction::Write, libc::O_RDONLY) => Err(libc::EBADF),
        _ if flags & libc::O_PATH != 0 => Err(libc::EBADF),
        _ if flags & libc::O_NONBLOCK != 0 => Err(EAGAIN),
        _ => Ok(()),
    }
}

/// How long a call in `direction` may wait, or the error that it would give instead.
pub(super) fn ask_timeout(
    fd: RawFd,
    direction: Direction,
    kind: Kind,
) -> Result<Option<Duration>, Errno> {
    check_blocking(fd, direction)?;
    if kind != Kind::Socket {
        return Ok(None);
    }
    match timeout(fd, direction) {
        None if options::has_negative_timeout(fd, direction) => Err(EAGAIN),
        time => Ok(time),
    }
}

/// Repeats `attempt` until it has a reply. It fails instead with `EAGAIN` if the descriptor does
/// not block or its timeout passes, with `ECANCELED` for an interrupt, and with `EINTR` for a
/// signal handler.
#[inline]
pub(super) fn run(
    fd: RawFd,
    direction: Direction,
    kind: Kind,
    attempt: impl FnMut(&mut Call<Blocking>) -> Result<Reply, Retry>,
) -> Reply {
    run_on(Blocking::new(fd, direction, kind), attempt)
}

/// The same, for a target that is built on [`Blocking`].
#[inline]
pub(super) fn run_on<T: Target>(
    target: T,
    attempt: impl FnMut(&mut Call<T>) -> Result<Reply, Retry>,
) -> Reply {
    give_way(COST);
    Call::new(target).run(attempt).map_err(Stop::errno)?
}

/// One direction of a descriptor, as a blocking call waits on it.
pub(super) struct Blocking {
    fd: RawFd,
    direction: Direction,
    kind: Kind,
    /// The flags of the last event.
    reported: i16,
    /// Whether data has been moved, after which the kernel does not restart a call.
    has_moved: bool,
    pub(super) begun: Option<Begun>,
}

/// The start of a call's wait, if the call has noted that.
#[derive(Clone, Copy)]
pub(super) struct Begun {
    /// Its timeout counts from here.
    pub(super) at: Deadline,
    /// What [`ask_timeout`] said then, if it may say something else now.
    pub(super) timeout: Option<Option<Duration>>,
}

impl Blocking {
    pub(super) fn new(fd: RawFd, direction: Direction, kind: Kind) -> Self {
        Self { fd, direction, kind, reported: 0, has_moved: false, begun: None }
    }
}

impl Call<Blocking> {
    /// When to retry an attempt that got nowhere. If that came after an event, the event may last
    /// without helping: a queue of errors, or room in a socket whose addressee has none.
    pub(super) fn after_failure(&mut self) -> Retry {
        let lasting = POLLERR | if self.target.direction == Direction::Write { POLLOUT } else { 0 };
        let reported = std::mem::take(&mut self.target.reported);
        if reported & lasting != 0 { Retry::AfterPause } else { Retry::OnEvent }
    }

    /// When to go on with a transfer that has moved a part. The timeout of a write to a Unix socket
    /// starts again, as the kernel's does for each buffer.
    pub(super) fn after_progress(&mut self) -> Retry {
        self.target.has_moved = true;
        self.limits = self.limits.map(|limits| limits.on_signal(OnSignal::End));
        let is_timed = self.limits.is_some_and(|limits| limits.deadline != Deadline::NEVER);
        if is_timed && self.target.is_unix_write() {
            (self.limits, self.is_last) = (None, false);
        }
        Retry::OnEvent
    }

    /// Whether the last event had `flag`. It may have come from a file that had this number
    /// before, so the kernel is asked again.
    #[inline]
    pub(super) fn confirms(&self, flag: i16) -> bool {
        let Blocking { fd, direction, reported, .. } = self.target;
        reported & flag != 0 && readiness(fd, direction) & flag != 0
    }
}

impl Target for Blocking {
    fn limits(&self) -> io::Result<Wait<'static>> {
        let Self { fd, direction, kind, .. } = *self;
        let known = self.begun.and_then(|begun| begun.timeout);
        let time = known.map_or_else(|| ask_timeout(fd, direction, kind), Ok);
        let time = time.map_err(io::Error::from_raw_os_error)?;
        let start = || self.begun.map_or_else(Deadline::now, |begun| begun.at);
        let restarts = time.is_none() && !self.has_moved;
        Ok(Wait::new(Blocker::Socket { fd, direction: direction.name() })
            .until(time.map_or(Deadline::NEVER, |time| start().plus(time)))
            .interruptible(kind == Kind::Socket)
            .on_signal(if restarts { OnSignal::EndUnlessRestarting } else { OnSignal::End }))
    }

    fn wait(&mut self, wait: &Wait<'_>) -> Option<Result<(), Stop>> {
        oneshot::wait(self.fd, interest(self.direction), wait, &mut self.reported)
    }

    fn is_unix_write(&self) -> bool {
        (self.direction, self.kind) == (Direction::Write, Kind::Socket) && is_unix_socket(self.fd)
    }

    /// Whether std may panic if this call fails: `println!` does, and so does `Command::spawn`,
    /// which hears from its child through a Unix seqpacket socket.
    #[cold]
    fn must_finish(&self) -> bool {
        if self.direction == Direction::Write {
            return matches!(self.fd, libc::STDOUT_FILENO | libc::STDERR_FILENO);
        }
        [libc::SO_DOMAIN, libc::SO_TYPE, libc::SO_ACCEPTCONN].map(|name| option(self.fd, name))
            == [libc::AF_UNIX, libc::SOCK_SEQPACKET, 0]
    }
}
