//! The kernel's side of a poller: an epoll instance, with an eventfd and a timerfd to rouse it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use nix::errno::Errno;
use nix::sys::epoll::{self, EpollCreateFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::sys::{Deadline, fatal, kernel};

/// The tokens of the eventfd and the timerfd. No slab grows large enough to issue them.
pub(super) const BELL: u64 = u64::MAX;
pub(super) const ALARM: u64 = u64::MAX - 1;
#[cfg(feature = "intercept")]
pub(super) const ANNEX: u64 = u64::MAX - 2;

#[derive(Clone, Copy)]
#[repr(i32)]
pub(super) enum Control {
    Add = libc::EPOLL_CTL_ADD,
    Modify = libc::EPOLL_CTL_MOD,
    Delete = libc::EPOLL_CTL_DEL,
}

/// Everything is edge-triggered, so the bell and the alarm are never read: each write and each
/// expiry is a new event.
pub(super) struct Epoll {
    epoll: epoll::Epoll,
    bell: EventFd,
    alarm: TimerFd,
}

impl Epoll {
    pub(super) fn new() -> io::Result<Self> {
        let open = || {
            Ok(Self {
                epoll: epoll::Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
                bell: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
                alarm: TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?,
            })
        };
        let this = open().map_err(|errno| explain("cannot create a poller", errno))?;
        for (fd, token) in [(this.bell.as_fd(), BELL), (this.alarm.as_fd(), ALARM)] {
            this.control(Control::Add, fd.as_raw_fd(), libc::EPOLLIN as u32, token)?;
        }
        Ok(this)
    }

    pub(super) fn control(
        &self,
        control: Control,
        fd: RawFd,
        interest: u32,
        token: u64,
    ) -> io::Result<()> {
        let mut event = libc::epoll_event { events: interest | libc::EPOLLET as u32, u64: token };
        // SAFETY: `event` outlives the call.
        let result =
            unsafe { libc::epoll_ctl(self.epoll.0.as_raw_fd(), control as i32, fd, &mut event) };
        Errno::result(result).map(drop).map_err(|errno| explain("cannot watch a descriptor", errno))
    }

    /// Returns how many of `events` it filled, which is none if a signal arrived.
    pub(super) fn wait(&self, events: &mut [libc::epoll_event], block: bool) -> usize {
        let (fd, timeout) = (self.epoll.0.as_raw_fd(), if block { -1_isize } else { 0 });
        let arguments =
            [fd as usize, events.as_mut_ptr() as usize, events.len(), timeout as usize, 0, 0];
        // SAFETY: the kernel writes at most `events.len()` events, and there is no signal mask.
        match unsafe { kernel::syscall(libc::SYS_epoll_pwait, arguments) } {
            count @ 0.. => count as usize,
            error if error == -libc::EINTR as isize => 0,
            error => lost(Errno::from_raw(-error as i32)),
        }
    }

    pub(super) fn ring(&self) {
        let one = 1_u64;
        let arguments = [self.bell.as_raw_fd() as usize, &raw const one as usize, 8, 0, 0, 0];
        // SAFETY: the kernel only reads the eight bytes of `one`.
        if let error @ ..0 = unsafe { kernel::syscall(libc::SYS_write, arguments) } {
            lost(Errno::from_raw(-error as i32));
        }
    }

    pub(super) fn set_alarm(&self, deadline: Deadline) {
        let time = Expiration::OneShot(deadline.since(Deadline::PAST).into());
        self.alarm.set(time, TimerSetTimeFlags::TFD_TIMER_ABSTIME).unwrap_or_else(|e| lost(e));
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}

/// No thread that waits here could ever be woken again.
fn lost(errno: Errno) -> ! {
    fatal(format_args!("a poller's descriptor failed ({errno}); did other code close it?"))
}

pub(crate) fn explain(what: &str, errno: Errno) -> io::Error {
    let hint = match errno {
        Errno::EMFILE => "; raise the descriptor limit (RLIMIT_NOFILE, `ulimit -n`)",
        Errno::ENFILE => "; raise the system's descriptor limit (fs.file-max)",
        Errno::ENOSPC => "; raise fs.epoll.max_user_watches",
        Errno::EPERM => "; epoll does not support it, so use it inside `parkway::blocking`",
        Errno::EEXIST => "; it is wrapped twice, so give one of the wrappers a duplicate",
        _ => "",
    };
    let cause = io::Error::from(errno);
    io::Error::new(cause.kind(), format!("{what}: {cause}{hint}"))
}
