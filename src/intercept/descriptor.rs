//! Waiting as a blocking descriptor would.
//!
//! Its modes are asked of the kernel by each call that has to wait. They belong to the open file,
//! which a duplicate, a bare system call or another process can change unseen.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use libc::{EAGAIN, POLLERR, POLLIN, POLLOUT, POLLRDHUP, pollfd};

use super::sleep::Pauses;
use super::{Errno, Reply, raw};
use crate::io::socket_option::{is_unix_socket, option, read_option};
use crate::io::unix_write;
use crate::runtime::with_poller;
use crate::sched::netpoll::Direction;
use crate::sched::netpoll::annex::{Annex, Guest};
use crate::sched::wait::{Blocker, Cancel, Wait};
use crate::sys::Deadline;

/// What a call takes from its thread's budget, as in `parkway::net`.
pub(super) const COST: u32 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Has timeouts, and as a rule hears interrupts.
    Socket,
    Pipe,
}

/// A socket or a pipe.
#[derive(Clone, Copy)]
pub(super) struct File {
    pub(super) kind: Kind,
    /// The device and the inode, which duplicates share.
    pub(super) identity: (u64, u64),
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
    unsafe { raw(libc::SYS_fcntl, [fd as usize, libc::F_GETFL as usize, 0, 0, 0, 0]) }
        .map(|flags| flags as c_int)
}

/// Succeeds if a call in `direction` could wait, and otherwise has the error it would give.
pub(super) fn check_blocking(fd: RawFd, direction: Direction) -> Result<(), Errno> {
    let flags: c_int = flags(fd)?;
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
        let arguments = [entries as usize, count, &raw mut zero as usize, 0, 0, 0];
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

/// Calls `wait` with the annex of the caller's carrier, if one can be had.
pub(super) fn with_annex<R>(wait: impl FnOnce(&Annex) -> Option<R>) -> Option<R> {
    let poller = with_poller(Arc::clone).ok()?;
    let annex: &Annex = poller.annex().ok()?;
    annex.visit(|| wait(annex))
}

/// The waits of one call.
pub(super) struct Waits {
    fd: RawFd,
    direction: Direction,
    kind: Kind,
    interruptible: bool,
    /// Fixed when the call first has to wait.
    deadline: Option<Deadline>,
    /// The flags of the last event.
    reported: i16,
    pauses: Pauses,
}

impl Waits {
    #[inline]
    pub(super) fn new(fd: RawFd, direction: Direction, kind: Kind) -> Self {
        let interruptible: bool = kind == Kind::Socket;
        Self {
            fd,
            direction,
            kind,
            interruptible,
            deadline: None,
            reported: 0,
            pauses: Pauses::new(),
        }
    }

    /// Waits until another attempt is worth making. An error is the call's own: `EAGAIN` if the
    /// descriptor does not block or the time is up, and `ECANCELED` for an interrupt.
    pub(super) fn until_ready(&mut self) -> Result<(), Errno> {
        let whole: Wait<'_> = self.next()?;
        let rechecks: bool = (self.direction, self.kind) == (Direction::Write, Kind::Socket)
            && is_unix_socket(self.fd);
        let stint: Option<Wait<'_>> = rechecks.then(|| unix_write::stint(&whole));
        let wait: &Wait<'_> = stint.as_ref().unwrap_or(&whole);
        let interest = interest(self.direction) as u32;
        let mut guest = Guest { fd: self.fd, interest, reported: 0 };
        let woken = with_annex(|annex| Some(annex.arm(&guest)?.wait(0, &mut guest, wait)));
        self.reported = guest.reported as i16;
        let woken = woken.unwrap_or_else(|| self.pauses.take(&whole));
        self.conclude(woken)
    }

    /// Like [`until_ready`](Self::until_ready), for something that the kernel does not announce.
    pub(super) fn pause(&mut self) -> Result<(), Errno> {
        let wait: Wait<'_> = self.next()?;
        let woken = self.pauses.take(&wait);
        self.conclude(woken)
    }

    /// Waits after an attempt that got nowhere. If that came after an event, the event may last
    /// without helping: a queue of errors, or room in a socket whose addressee has none.
    pub(super) fn after_failure(&mut self) -> Result<(), Errno> {
        let lasting = if self.direction == Direction::Write { POLLERR | POLLOUT } else { POLLERR };
        if self.reported & lasting != 0 {
            self.reported = 0;
            return self.pause();
        }
        self.until_ready()
    }

    /// Forgets an event that a write has put to use. A Unix socket's timeout starts again, as the
    /// kernel's does for each buffer.
    #[inline]
    pub(super) fn note_progress(&mut self) {
        self.reported = 0;
        let is_timed: bool = self.deadline.is_some_and(|deadline| deadline != Deadline::NEVER);
        if is_timed && is_unix_socket(self.fd) {
            self.deadline = None;
        }
    }

    /// Whether the last event had `flag`. It may have come from a file that had this number
    /// before, so the kernel is asked again.
    #[inline]
    pub(super) fn confirms(&self, flag: i16) -> bool {
        self.reported & flag != 0 && readiness(self.fd, self.direction) & flag != 0
    }

    fn next(&mut self) -> Result<Wait<'static>, Errno> {
        let is_socket: bool = self.kind == Kind::Socket;
        let deadline: Deadline = match self.deadline {
            Some(passed) if passed != Deadline::NEVER && passed <= Deadline::now() => Err(EAGAIN)?,
            Some(deadline) => deadline,
            None => {
                check_blocking(self.fd, self.direction)?;
                if is_socket { socket_deadline(self.fd, self.direction) } else { Deadline::NEVER }
            }
        };
        self.deadline = Some(deadline);
        let blocker = Blocker::Socket { fd: self.fd, direction: self.direction.name() };
        Ok(Wait::new(blocker).until(deadline).interruptible(self.interruptible))
    }

    /// A timeout is left for the next wait to report, so that a last attempt comes before it.
    fn conclude(&mut self, woken: Result<(), Cancel>) -> Result<(), Errno> {
        if woken == Err(Cancel::Interrupted) {
            if !self.must_finish() {
                return Err(libc::ECANCELED);
            }
            self.interruptible = false;
        }
        Ok(())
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
