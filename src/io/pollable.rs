//! Any descriptor that epoll can watch, with reads and writes that park.

use std::fmt;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::stat::fstat;

use super::nowait::{Buffer, NoWait};
use super::ready::{Interest, proxy};
use super::{Descriptor, Direction, check_timeout};

/// Makes reads and writes park the thread, on a pipe, a terminal, an eventfd or the like.
///
/// [`Read`] and [`Write`] go straight to the descriptor, past any buffer that `T` keeps.
/// [`read_with`](Self::read_with) and [`write_with`](Self::write_with) make any other call park.
/// Timeouts and interrupts work as they do on [sockets](crate::net).
///
/// Wrapping, reading and writing leave the descriptor's flags alone, so its other holders, such
/// as the shell that shares a terminal, find it as it was. A named pipe or a terminal may take a
/// second descriptor for that.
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
    descriptor: Descriptor<T>,
    nowait: NoWait,
}

impl<T: AsFd> Pollable<T> {
    /// Wraps `inner`, which must keep the same descriptor for as long as it is wrapped.
    ///
    /// # Errors
    /// [`InvalidInput`](io::ErrorKind::InvalidInput) for a regular file, a directory or a block
    /// device. Those always claim to be ready, and belong inside [`blocking`](crate::blocking).
    pub fn new(inner: T) -> io::Result<Self> {
        let fd = inner.as_fd();
        let status = fstat(fd)?;
        // Some of the kernel's own objects, such as message queues, only look like files.
        if matches!(status.st_mode & libc::S_IFMT, libc::S_IFREG | libc::S_IFDIR | libc::S_IFBLK)
            && matches!(proxy(fd, Interest::Read), Err(Errno::EPERM))
        {
            let message = "a regular file, a directory or a block device cannot be polled; \
                           use it inside `parkway::blocking`";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(Self {
            nowait: NoWait::new(fd.as_raw_fd(), &status),
            descriptor: Descriptor::new(inner),
        })
    }

    /// The wrapped value. Its own calls behave as they did before it was wrapped.
    pub fn get_ref(&self) -> &T {
        self.descriptor.get()
    }

    /// Returns the wrapped value.
    pub fn into_inner(self) -> T {
        self.descriptor.into_inner()
    }

    /// Calls `attempt` until it does not fail with `WouldBlock`, and between calls parks until
    /// the descriptor has become readable.
    ///
    /// `attempt` may say `WouldBlock` only when the descriptor itself has just said so.
    ///
    /// A blocking descriptor has `O_NONBLOCK` while `attempt` runs, and never while the thread is
    /// parked. Its other holders share that flag, so one that calls just then may fail to wait.
    pub fn read_with<R>(&self, attempt: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.call(Direction::Read, attempt)
    }

    /// Like [`read_with`](Self::read_with), but parks until the descriptor has become writable.
    pub fn write_with<R>(&self, attempt: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.call(Direction::Write, attempt)
    }

    /// Limits how long a read may wait before it fails with `WouldBlock`. Zero is an error.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        check_timeout(timeout)
            .map(|()| self.descriptor.modes().set_timeout(Direction::Read, timeout))
    }

    /// Limits how long a write may wait before it fails with `WouldBlock`. Zero is an error.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        check_timeout(timeout)
            .map(|()| self.descriptor.modes().set_timeout(Direction::Write, timeout))
    }

    fn call<R>(
        &self,
        direction: Direction,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        let fd = self.as_raw_fd();
        self.descriptor.call(direction, |inner| self.nowait.with_nonblock(fd, || attempt(inner)))
    }

    fn transfer(&self, mut buffer: Buffer<'_>) -> io::Result<usize> {
        self.descriptor.retry(buffer.direction(), None, |inner| {
            self.nowait.transfer(inner.as_fd(), &mut buffer)
        })
    }
}

impl<T: AsFd> Read for &Pollable<T> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.transfer(Buffer::Read(buf))
    }
}

impl<T: AsFd> Read for Pollable<T> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buf)
    }
}

impl<T: AsFd> Write for &Pollable<T> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.transfer(Buffer::Write(buf))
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
