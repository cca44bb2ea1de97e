//! Making a call on the program's own descriptor wait exactly when the kernel's would.
//!
//! Each call that has to wait asks the kernel for the blocking mode and the timeout. They belong to
//! the open file, which a duplicate, a bare system call or another process can change unseen.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use libc::{EAGAIN, POLLERR, POLLIN, POLLOUT, POLLRDHUP, pollfd};

use super::{Errno, Reply, raw};
use crate::io::Direction;
use crate::io::call::{COST, Call, Retry, Stop, Target};
use crate::io::oneshot::{self, Waiter};
use crate::io::socket_option::{is_unix_socket, option, read_option};
use crate::sched::wait::{Blocker, Cancel, Wait, give_way};
use crate::sys::Deadline;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Has timeouts, and as a rule an interrupt ends its waits.
    Socket,
    Pipe,
}

/// A socket or a pipe. Duplicates of a descriptor have equal ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct File {
    pub(super) kind: Kind,
    /// The device and the inode.
    identity: (u64, u64),
}

impl File {
    pub(super) fn of(fd: RawFd) -> Option<Self> {
        let mut status = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: a call that succeeds has filled `status`.
        let status =
            unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init())? };
        let kind = match status.st_mode & libc::S_IFMT {
            libc::S_IFSOCK => Kind::Socket,
            libc::S_IFIFO => Kind::Pipe,
            _ => return None,
        };
        Some(Self { kind, identity: (status.st_dev, status.st_ino) })
    }
}

pub(super) fn flags(fd: RawFd) -> Result<c_int, Errno> {
    // SAFETY: the command takes no argument.
    Ok(unsafe { raw(libc::SYS_fcntl, [fd as usize, libc::F_GETFL as usize]) }? as c_int)
}

/// Succeeds if a call in `direction` could wait, and otherwise has the error it would give.
pub(super) fn check_blocking(fd: RawFd, direction: Direction) -> Result<(), Errno> {
    let flags = flags(fd)?;
    match (direction, flags & libc::O_ACCMODE) {
        (Direction::Read, libc::O_WRONLY) | (Direction::Write, libc::O_RDONLY) => Err(libc::EBADF),
        _ if flags & libc::O_PATH != 0 => Err(libc::EBADF),
        _ if flags & libc::O_NONBLOCK != 0 => Err(EAGAIN),
        _ => Ok(()),
    }
}

fn socket_deadline(fd: RawFd, direction: Direction) -> Deadline {
    let name = if direction == Direction::Read { libc::SO_RCVTIMEO } else { libc::SO_SNDTIMEO };
    let mut time: [i64; 2] = [0; 2];
    read_option(fd, name, &mut time);
    match time.map(i64::unsigned_abs) {
        [0, 0] => Deadline::NEVER,
        [seconds, micros] => {
            Deadline::after(Duration::from_secs(seconds) + Duration::from_micros(micros))
        }
    }
}

/// `poll` with no wait.
///
/// # Safety
/// `entries` points at `count` of them.
pub(super) unsafe fn poll_now(entries: *mut pollfd, count: usize) -> Reply {
    loop {
        let mut zero = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        let arguments = [entries as usize, count, &raw mut zero as usize];
        // SAFETY: the caller's promise, and there is no signal mask.
        match unsafe { raw(libc::SYS_ppoll, arguments) } {
            Err(libc::EINTR) => {}
            reply => return reply,
        }
    }
}

fn interest(direction: Direction) -> i16 {
    if direction == Direction::Read { POLLIN | POLLRDHUP } else { POLLOUT }
}

/// The flags that `poll` gives now, which are none if a call in `direction` would wait.
pub(super) fn readiness(fd: RawFd, direction: Direction) -> i16 {
    let mut entry = pollfd { fd, events: interest(direction), revents: 0 };
    // SAFETY: there is one entry.
    unsafe { poll_now(&mut entry, 1) }.map_or(0, |_| entry.revents)
}

/// Succeeds if a read of a pipe would not wait.
///
/// `poll` misses the end of a named pipe that has had no writer since it was opened, so an event is
/// sure to come only once a writer has been seen. `tee` shows that, and takes nothing out. It also
/// gives 0 if another reader empties the pipe meanwhile, so only a real read can report the end.
pub(super) fn check_readable(fd: RawFd) -> Result<(), Retry> {
    if readiness(fd, Direction::Read) != 0 {
        return Ok(());
    }
    let (_reader, writer) = io::pipe().map_err(|_| Retry::AfterPause)?;
    let (to, flags) = (writer.as_raw_fd() as usize, libc::SPLICE_F_NONBLOCK as usize);
    // SAFETY: the call takes integers.
    match unsafe { raw(libc::SYS_tee, [fd as usize, to, 1, flags]) } {
        Ok(_) => Ok(()),
        Err(EAGAIN) => Err(Retry::OnEvent),
        Err(_) => Err(Retry::AfterPause),
    }
}

/// Repeats `attempt` until it has a reply. It fails instead with `EAGAIN` if the descriptor does
/// not block or its timeout passes, and with `ECANCELED` for an interrupt.
#[inline]
pub(super) fn run(
    fd: RawFd,
    direction: Direction,
    kind: Kind,
    attempt: impl FnMut(&mut Call<Blocking>) -> Result<Reply, Retry>,
) -> Reply {
    give_way(COST);
    let result = Call::new(Blocking { fd, direction, kind, reported: 0 }).run(attempt);
    result.map_err(|stop| match stop {
        Stop::Cancelled(Cancel::TimedOut) => EAGAIN,
        Stop::Cancelled(Cancel::Interrupted) => libc::ECANCELED,
        Stop::Failed(error) => error.raw_os_error().unwrap_or(libc::EIO),
    })?
}

/// One direction of a descriptor, as a blocking call waits on it.
pub(super) struct Blocking {
    fd: RawFd,
    direction: Direction,
    kind: Kind,
    /// The flags of the last event.
    reported: i16,
}

impl Call<Blocking> {
    /// When to retry an attempt that got nowhere. If that came after an event, the event may last
    /// without helping: a queue of errors, or room in a socket whose addressee has none.
    pub(super) fn after_failure(&mut self) -> Retry {
        let lasting = POLLERR | if self.target.direction == Direction::Write { POLLOUT } else { 0 };
        let reported = std::mem::take(&mut self.target.reported);
        if reported & lasting != 0 { Retry::AfterPause } else { Retry::OnEvent }
    }

    /// When to go on with a write that has sent a part. A Unix socket's timeout starts again, as
    /// the kernel's does for each buffer.
    pub(super) fn after_progress(&mut self) -> Retry {
        let is_timed = self.limits.is_some_and(|limits| limits.deadline != Deadline::NEVER);
        if is_timed && is_unix_socket(self.target.fd) {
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
        check_blocking(fd, direction).map_err(io::Error::from_raw_os_error)?;
        let wait = Wait::new(Blocker::Socket { fd, direction: direction.name() });
        Ok(match kind {
            Kind::Socket => wait.until(socket_deadline(fd, direction)).interruptible(true),
            Kind::Pipe => wait,
        })
    }

    fn wait(&mut self, wait: &Wait<'_>) -> Option<Result<(), Stop>> {
        let mut waiter = [Waiter::new(self.fd, interest(self.direction))];
        let woken = oneshot::wait(&mut waiter, wait);
        self.reported = waiter[0].reported;
        woken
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
