//! Waiting for readiness alone.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::Direction;
use super::descriptor::{Descriptor, begin};
use crate::driver::explain;
use crate::sys::Deadline;

/// What [`wait_ready`] waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interest {
    /// A read would not block.
    Read,
    /// A write would not block.
    Write,
    /// At least one of the two would not block.
    ReadOrWrite,
}

impl Interest {
    fn flags(self) -> PollFlags {
        match self {
            Self::Read => PollFlags::POLLIN,
            Self::Write => PollFlags::POLLOUT,
            Self::ReadOrWrite => PollFlags::POLLIN | PollFlags::POLLOUT,
        }
    }
}

/// Parks until `fd` is ready, as `poll` would block. Returns `false` if `timeout` passes first.
///
/// To learn which way it is ready, ask again with a timeout of zero, which is one system call.
///
/// An error or a hang-up counts as ready. The descriptor's flags are left alone and nothing stays
/// registered, so its owner may close or replace it between calls. That costs a few system calls
/// and a spare descriptor for each wait; a [`Pollable`](super::Pollable) registers only once.
///
/// # Errors
/// If the thread is interrupted, or the process has no descriptor to spare.
///
/// # Examples
/// ```
/// use parkway::io::{Interest, wait_ready};
/// use std::{io::Write, time::Duration};
///
/// let (reader, mut writer) = std::io::pipe()?;
/// assert!(!wait_ready(&reader, Interest::Read, Some(Duration::from_millis(1)))?);
/// writer.write_all(b"!")?;
/// assert!(wait_ready(&reader, Interest::Read, None)?);
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn wait_ready(
    fd: impl AsFd,
    interest: Interest,
    timeout: Option<Duration>,
) -> io::Result<bool> {
    let (fd, deadline) = (fd.as_fd(), timeout.map_or(Deadline::NEVER, Deadline::after));
    begin()?;
    let ready = is_ready(fd, interest)?;
    if ready || deadline == Deadline::PAST {
        return Ok(ready);
    }
    let proxy = proxy(fd, interest).map_err(|errno| explain("cannot watch a descriptor", errno))?;
    let result = Descriptor::new(proxy).call_until(Direction::Read, deadline, |_| {
        if is_ready(fd, interest)? { Ok(true) } else { Err(io::ErrorKind::WouldBlock.into()) }
    });
    result.or_else(|e| if e.kind() == io::ErrorKind::WouldBlock { Ok(false) } else { Err(e) })
}

fn is_ready(fd: BorrowedFd<'_>, interest: Interest) -> io::Result<bool> {
    loop {
        match poll(&mut [PollFd::new(fd, interest.flags())], PollTimeout::ZERO) {
            Err(Errno::EINTR) => {}
            count => return Ok(count? > 0),
        }
    }
}

/// An epoll instance that is readable whenever `fd` is ready. Unlike `fd` itself, it cannot be
/// registered with a poller already.
pub(super) fn proxy(fd: BorrowedFd<'_>, interest: Interest) -> nix::Result<OwnedFd> {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    // epoll gives each flag the number that `poll` does.
    let flags = EpollFlags::from_bits_retain(interest.flags().bits().into());
    epoll.add(fd, EpollEvent::new(flags, 0))?;
    Ok(epoll.0)
}
