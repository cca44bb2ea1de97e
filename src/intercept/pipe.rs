//! The calls that take any descriptor. They park on pipes and sockets, and leave the rest to libc.

use std::ffi::{c_int, c_long};
use std::os::fd::{AsRawFd, RawFd};

use libc::{EAGAIN, PIPE_BUF, iovec};

use super::descriptor::{COST, File, Kind, Waits, check_blocking, readiness};
use super::transfer::{self, Buffers};
use super::{Errno, Reply, raw, turn};
use crate::sched::netpoll::Direction::{self, Read, Write};
use crate::sched::wait::give_way;

/// `None` unless there is something to move through a socket or a pipe.
///
/// # Safety
/// As for [`Buffers::new`].
unsafe fn examine<'a>(fd: RawFd, list: *const iovec, count: c_int) -> Option<(File, Buffers<'a>)> {
    // SAFETY: the caller's promise.
    let buffers = unsafe { Buffers::new(list, count as usize) }?;
    let is_valid: bool = (1..=isize::MAX as usize).contains(&buffers.len());
    Some((is_valid.then(|| File::of(fd))??, buffers))
}

/// # Safety
/// The arguments are valid for `readv`.
pub(super) unsafe fn read(fd: RawFd, list: *const iovec, count: c_int) -> Option<Reply> {
    // SAFETY: the caller's promise.
    unsafe {
        let (file, buffers) = examine(fd, list, count)?;
        if file.kind == Kind::Socket {
            return transfer::recv_message(fd, &mut buffers.message(), 0);
        }
        give_way(COST);
        let mut waits = Waits::new(fd, Read, Kind::Pipe);
        loop {
            let delay: Delay = match without_waiting(fd, Read, buffers.0) {
                Some(Err(EAGAIN)) => Delay::Event,
                Some(reply) => return Some(reply),
                None => match turn::take(file, Read, || {
                    check_readable(fd).map(|()| call(libc::SYS_readv, fd, buffers.0))
                }) {
                    Some(Ok(reply)) => return Some(reply),
                    Some(Err(delay)) => delay,
                    // The turn's holder may take the last bytes.
                    None => Delay::Pause,
                },
            };
            if let Err(errno) = delay.take(&mut waits) {
                return Some(Err(errno));
            }
        }
    }
}

/// # Safety
/// The arguments are valid for `writev`.
pub(super) unsafe fn write(fd: RawFd, list: *const iovec, count: c_int) -> Option<Reply> {
    // SAFETY: the caller's promise.
    unsafe {
        let (file, buffers) = examine(fd, list, count)?;
        if file.kind == Kind::Socket {
            return transfer::send_message(fd, &buffers.message(), 0);
        }
        let attempt = |done: usize| buffers.after(done, |rest| try_write(fd, file, rest));
        Some(transfer::transmit(fd, Kind::Pipe, buffers.len(), attempt))
    }
}

/// # Safety
/// `buffers` are valid for `writev`, and the first of them is not empty.
unsafe fn try_write(fd: RawFd, file: File, buffers: Buffers<'_>) -> Reply {
    // SAFETY: the caller's promise, which holds for a part of the first buffer too.
    unsafe {
        without_waiting(fd, Write, buffers.0).unwrap_or_else(|| {
            turn::if_ready(fd, file, Write, || match buffers.0 {
                // A pipe that is ready promises room for only this much.
                [first, ..] if buffers.len() > PIPE_BUF => {
                    let part = iovec { iov_len: first.iov_len.min(PIPE_BUF), ..*first };
                    call(libc::SYS_writev, fd, &[part])
                }
                all => call(libc::SYS_writev, fd, all),
            })
        })
    }
}

/// Reads or writes a pipe, if the kernel can be kept from waiting.
///
/// # Safety
/// `list` is valid for that.
unsafe fn without_waiting(fd: RawFd, direction: Direction, list: &[iovec]) -> Option<Reply> {
    let (with_flags, plain) = match direction {
        Read => (libc::SYS_preadv2, libc::SYS_readv),
        Write => (libc::SYS_pwritev2, libc::SYS_writev),
    };
    // SAFETY: the caller's promise.
    unsafe {
        match call(with_flags, fd, list) {
            // Named pipes do not take the flag, nor any before Linux 6.4.
            Err(libc::EOPNOTSUPP | libc::ENOSYS | libc::EPERM) => {
                check_blocking(fd, direction).is_err().then(|| call(plain, fd, list))
            }
            reply => Some(reply),
        }
    }
}

/// Makes a vectored read or write, with `RWF_NOWAIT` if it is one that takes flags.
///
/// # Safety
/// `number` is such a call, and `list` is valid for it.
unsafe fn call(number: c_long, fd: RawFd, list: &[iovec]) -> Reply {
    let (no_offset, flags) = (usize::MAX, libc::RWF_NOWAIT as usize);
    // SAFETY: the caller's promise. The plain calls ignore the last three arguments.
    unsafe { raw(number, [fd as usize, list.as_ptr() as usize, list.len(), no_offset, 0, flags]) }
}

/// What comes before the next attempt.
#[derive(Clone, Copy)]
pub(super) enum Delay {
    Event,
    /// For when no event may come.
    Pause,
}

impl Delay {
    pub(super) fn take(self, waits: &mut Waits) -> Result<(), Errno> {
        match self {
            Self::Event => waits.until_ready(),
            Self::Pause => waits.pause(),
        }
    }
}

/// Succeeds if a read of a pipe would not wait.
///
/// `poll` misses the end of a named pipe that has had no writer since it was opened, so an event is
/// sure to come only once a writer has been seen. `tee` shows that, and takes nothing out. It also
/// gives 0 if another reader empties the pipe meanwhile, so only a real read can report the end.
pub(super) fn check_readable(fd: RawFd) -> Result<(), Delay> {
    if readiness(fd, Read) != 0 {
        return Ok(());
    }
    let (_reader, writer) = std::io::pipe().map_err(|_| Delay::Pause)?;
    let (to, flags) = (writer.as_raw_fd() as usize, libc::SPLICE_F_NONBLOCK as usize);
    // SAFETY: the call takes integers.
    match unsafe { raw(libc::SYS_tee, [fd as usize, to, 1, flags, 0, 0]) } {
        Ok(_) => Ok(()),
        Err(EAGAIN) => Err(Delay::Event),
        Err(_) => Err(Delay::Pause),
    }
}
