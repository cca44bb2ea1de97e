//! A poller's system calls: an epoll instance, with an eventfd and a timerfd that end its waits.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use nix::errno::Errno;
use nix::sys::epoll::{self, EpollCreateFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::poller::{Event, TIMER, WAKER};
use crate::sys::{Deadline, fatal, kernel};

/// The eventfd and the timerfd are edge-triggered, so they are never read: each write and each
/// expiry is a new event.
pub(super) struct Epoll {
    epoll: epoll::Epoll,
    waker: EventFd,
    timer: TimerFd,
}

impl Epoll {
    pub(super) fn new() -> nix::Result<Self> {
        let this = Self {
            epoll: epoll::Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            waker: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
            timer: TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?,
        };
        for (fd, token) in [(this.waker.as_fd(), WAKER), (this.timer.as_fd(), TIMER)] {
            let wanted = Event { events: libc::EPOLLIN as u32, u64: token };
            this.control(libc::EPOLL_CTL_ADD, fd.as_raw_fd(), wanted)?;
        }
        Ok(this)
    }

    /// Adds, changes or deletes an edge-triggered entry.
    pub(super) fn control(&self, op: i32, fd: RawFd, wanted: Event) -> nix::Result<()> {
        control(
            &self.epoll,
            op,
            fd,
            Event { events: wanted.events | libc::EPOLLET as u32, ..wanted },
        )
    }

    pub(super) fn wait(&self, events: &mut [Event], block: bool) -> usize {
        wait(&self.epoll, events, block)
    }

    pub(super) fn wake(&self) {
        let one = 1_u64;
        let arguments = [self.waker.as_raw_fd() as usize, &raw const one as usize, 8, 0, 0, 0];
        // SAFETY: the kernel only reads the eight bytes of `one`.
        if let error @ ..0 = unsafe { kernel::syscall(libc::SYS_write, arguments) } {
            lost(Errno::from_raw(-error as i32));
        }
    }

    pub(super) fn set_timer(&self, deadline: Deadline) {
        let time = Expiration::OneShot(deadline.since(Deadline::PAST).into());
        self.timer.set(time, TimerSetTimeFlags::TFD_TIMER_ABSTIME).unwrap_or_else(|e| lost(e));
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}

/// `epoll_ctl`, for a descriptor that need not be open.
pub(super) fn control(epoll: &epoll::Epoll, op: i32, fd: RawFd, mut new: Event) -> nix::Result<()> {
    // SAFETY: `new` outlives the call.
    Errno::result(unsafe { libc::epoll_ctl(epoll.0.as_raw_fd(), op, fd, &mut new) }).map(drop)
}

/// Returns how many of `events` it filled, which is none if a signal arrived.
pub(super) fn wait(epoll: &epoll::Epoll, events: &mut [Event], block: bool) -> usize {
    let (fd, timeout) = (epoll.0.as_raw_fd() as usize, if block { -1_isize } else { 0 });
    let arguments = [fd, events.as_mut_ptr() as usize, events.len(), timeout as usize, 0, 0];
    // SAFETY: the kernel writes at most `events.len()` events, and there is no signal mask.
    match unsafe { kernel::syscall(libc::SYS_epoll_pwait, arguments) } {
        count @ 0.. => count as usize,
        error if error == -libc::EINTR as isize => 0,
        error => lost(Errno::from_raw(-error as i32)),
    }
}

/// No thread that waits here could ever be woken again.
fn lost(errno: Errno) -> ! {
    fatal(format_args!("a poller's descriptor failed ({errno}); did other code close it?"))
}
