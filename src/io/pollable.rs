//! Any descriptor that epoll can watch, with reads and writes that park.

use std::fmt;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::fstat;
use nix::unistd;

use super::ready::{Interest, proxy};
use super::{Descriptor, Direction, check_timeout};
use crate::sys::{Critical, fork};

/// Makes reads and writes park the thread, on a pipe, a terminal, an eventfd or the like.
///
/// [`Read`] and [`Write`] go straight to the descriptor, past any buffer that `T` keeps.
/// [`read_with`](Self::read_with) and [`write_with`](Self::write_with) make any other call park.
/// Timeouts and interrupts work as they do on [sockets](crate::net).
///
/// The descriptor has `O_NONBLOCK` set until the wrapper is dropped or taken apart. Its duplicates
/// share that flag, even in other processes, so let threads share one `Pollable` by reference
/// rather than wrap a duplicate each.
///
/// # Examples
/// ```
/// use parkway::io::Pollable;
/// use std::process::{Command, Stdio};
///
/// let mut child = Command::new("echo").arg("hello").stdout(Stdio::piped()).spawn()?;
/// let output = Pollable::new(child.stdout.take().unwrap())?;
/// assert_eq!(std::io::read_to_string(output)?, "hello\n");
/// parkway::blocking(|| child.wait())?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Pollable<T: AsFd> {
    /// `None` once released.
    descriptor: Option<Descriptor<T>>,
    was_blocking: bool,
}

impl<T: AsFd> Pollable<T> {
    /// Wraps `inner`, which must keep the same descriptor for as long as it is wrapped.
    ///
    /// # Errors
    /// [`InvalidInput`](io::ErrorKind::InvalidInput) for a regular file, a directory or a block
    /// device. Those always claim to be ready, and belong inside [`blocking`](crate::blocking).
    pub fn new(inner: T) -> io::Result<Self> {
        let fd = inner.as_fd();
        let kind = fstat(fd)?.st_mode & libc::S_IFMT;
        // Some of the kernel's own objects, such as message queues, only look like files.
        if matches!(kind, libc::S_IFREG | libc::S_IFDIR | libc::S_IFBLK)
            && matches!(proxy(fd, Interest::Read), Err(Errno::EPERM))
        {
            let message = "a regular file, a directory or a block device cannot be polled; \
                           use it inside `parkway::blocking`";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let was_blocking = !replace_nonblocking(fd, true)?;
        Ok(Self { descriptor: Some(Descriptor::new(inner)), was_blocking })
    }

    /// The wrapped value. Its own calls do not park: they fail with `WouldBlock`.
    pub fn get_ref(&self) -> &T {
        self.descriptor().get()
    }

    /// Returns the wrapped value, in the blocking mode that it came in.
    pub fn into_inner(mut self) -> T {
        self.release().expect("it is released only once")
    }

    /// Calls `attempt` until it does not fail with `WouldBlock`, and between calls parks until
    /// the descriptor has become readable.
    ///
    /// `attempt` may say `WouldBlock` only when the descriptor itself has just said so.
    pub fn read_with<R>(&self, attempt: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.descriptor().call(Direction::Read, attempt)
    }

    /// Like [`read_with`](Self::read_with), but parks until the descriptor has become writable.
    pub fn write_with<R>(&self, attempt: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.descriptor().call(Direction::Write, attempt)
    }

    /// Limits how long a read may wait before it fails with `WouldBlock`. Zero is an error.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        check_timeout(timeout)
            .map(|()| self.descriptor().modes().set_timeout(Direction::Read, timeout))
    }

    /// Limits how long a write may wait before it fails with `WouldBlock`. Zero is an error.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        check_timeout(timeout)
            .map(|()| self.descriptor().modes().set_timeout(Direction::Write, timeout))
    }

    fn descriptor(&self) -> &Descriptor<T> {
        self.descriptor.as_ref().expect("it is not used once released")
    }

    /// Gives up the wrapped value, with its blocking mode put back.
    fn release(&mut self) -> Option<T> {
        let inner = self.descriptor.take()?.into_inner();
        // The child of a fork shares the flag with a parent that still relies on it.
        if self.was_blocking && !fork::forked() {
            // Clearing a flag that could be set does not fail.
            let _ = replace_nonblocking(inner.as_fd(), false);
        }
        Some(inner)
    }
}

impl<T: AsFd> Read for &Pollable<T> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.read_with(|inner| Ok(Critical::during(|| unistd::read(inner, buf))?))
    }
}

impl<T: AsFd> Read for Pollable<T> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buf)
    }
}

impl<T: AsFd> Write for &Pollable<T> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.write_with(|inner| Ok(Critical::during(|| unistd::write(inner, buf))?))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<T: AsFd> Write for Pollable<T> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        (&*self).write(buf)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<T: AsFd> AsFd for Pollable<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.get_ref().as_fd()
    }
}

impl<T: AsFd> AsRawFd for Pollable<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl<T: AsFd + fmt::Debug> fmt::Debug for Pollable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pollable").field(self.get_ref()).finish()
    }
}

impl<T: AsFd> Drop for Pollable<T> {
    fn drop(&mut self) {
        self.release();
    }
}

/// Sets or clears `O_NONBLOCK`, and returns whether it was set before.
fn replace_nonblocking(fd: BorrowedFd<'_>, nonblocking: bool) -> io::Result<bool> {
    let old = OFlag::from_bits_retain(fcntl(fd, FcntlArg::F_GETFL)?);
    let mut new = old;
    new.set(OFlag::O_NONBLOCK, nonblocking);
    if new != old {
        fcntl(fd, FcntlArg::F_SETFL(new))?;
    }
    Ok(old.contains(OFlag::O_NONBLOCK))
}
