//! The buffers of an intercepted read or write, as a type through which system calls are safe.

use std::ffi::{c_int, c_long};
use std::mem;
use std::os::fd::RawFd;

use libc::{SYS_preadv2, SYS_pwritev2, SYS_readv, SYS_recvmsg, SYS_sendmsg, SYS_writev};
use libc::{iovec, msghdr};

use super::memory;
use crate::io::Direction;
use crate::io::nowait::is_flag_heeded;
use crate::io::scratch::Scratch;
use crate::sys::kernel::{self, Reply};

/// Memory that the kernel may fill, for a read, or copy from, for a write. The list is the
/// caller's, and is never written to.
#[derive(Clone, Copy)]
pub(super) struct Buffers<'a>(&'a [iovec], Direction);

impl<'a> Buffers<'a> {
    /// # Safety
    /// The buffers are valid for a call in `direction` while the value lives.
    pub(super) unsafe fn of(direction: Direction, list: &'a [iovec]) -> Self {
        Self(list, direction)
    }

    /// `None` for a list that is empty, or that the kernel would refuse.
    ///
    /// # Safety
    /// As for [`of`](Self::of), if the list can be read.
    pub(super) unsafe fn new(
        direction: Direction,
        list: *const iovec,
        count: usize,
    ) -> Option<Self> {
        let count = Some(count).filter(|count| (1..=libc::UIO_MAXIOV as usize).contains(count))?;
        // SAFETY: the caller's promise.
        Some(Self(unsafe { memory::slice(list, count) }?, direction))
    }

    pub(super) fn direction(self) -> Direction {
        self.1
    }

    pub(super) fn len(self) -> usize {
        self.0.iter().fold(0, |sum, buffer| sum.saturating_add(buffer.iov_len))
    }

    /// Calls `f` with what follows the first `done` bytes, starting at a buffer that is not empty.
    pub(super) fn after<R>(self, mut done: usize, f: impl FnOnce(Buffers<'_>) -> R) -> R {
        let mut rest = self.0;
        while let [first, others @ ..] = rest
            && first.iov_len <= done
        {
            (done, rest) = (done - first.iov_len, others);
        }
        match rest {
            [first, others @ ..] if done > 0 => {
                let iov_base = first.iov_base.wrapping_byte_add(done);
                let part = [iovec { iov_base, iov_len: first.iov_len - done }];
                match others {
                    [] => f(Buffers(&part, self.1)),
                    _ => self.joined(&part, others, f),
                }
            }
            _ => f(Buffers(rest, self.1)),
        }
    }

    /// Without memory for a list of both, `f` gets only the first.
    #[inline(never)]
    fn joined<R>(self, first: &[iovec], others: &[iovec], f: impl FnOnce(Buffers<'_>) -> R) -> R {
        let scratch = Scratch::new();
        let both = scratch.collect(first.iter().chain(others).copied());
        f(Buffers(both.as_deref().unwrap_or(first), self.1))
    }

    /// Calls `f` with all the buffers if they hold at most `most` bytes, or else with part of one.
    pub(super) fn at_most<R>(self, most: usize, f: impl FnOnce(Buffers<'_>) -> R) -> R {
        match self.0 {
            [first, ..] if self.len() > most => {
                f(Buffers(&[iovec { iov_len: first.iov_len.min(most), ..*first }], self.1))
            }
            _ => f(self),
        }
    }

    /// `readv` or `writev`.
    pub(super) fn call(self, fd: RawFd) -> Reply {
        self.vectored(fd, [SYS_readv, SYS_writev])
    }

    /// The same with `RWF_NOWAIT`.
    pub(super) fn call_with_nowait(self, fd: RawFd) -> Reply {
        if !is_flag_heeded() {
            return Err(libc::EOPNOTSUPP);
        }
        self.vectored(fd, [SYS_preadv2, SYS_pwritev2])
    }

    fn vectored(self, fd: RawFd, numbers: [c_long; 2]) -> Reply {
        let (list, no_offset, flags) = (self.0.as_ptr() as usize, usize::MAX, libc::RWF_NOWAIT);
        let arguments = [fd as usize, list, self.0.len(), no_offset, 0, flags as usize];
        // SAFETY: the buffers are valid in this direction. The plain calls take three arguments.
        unsafe { kernel::call(numbers[self.1 as usize], arguments) }
    }

    /// `recvmsg` or `sendmsg`, with no address and no control data.
    pub(super) fn socket_call(self, fd: RawFd, flags: c_int) -> Reply {
        let mut header = self.header();
        let arguments = [fd as usize, &raw mut header as usize, flags as usize];
        // SAFETY: the buffers are valid in this direction.
        unsafe { kernel::call([SYS_recvmsg, SYS_sendmsg][self.1 as usize], arguments) }
    }

    /// A message of these buffers and nothing else.
    pub(super) fn header(self) -> msghdr {
        // SAFETY: all zeroes is a header of nothing.
        let mut header: msghdr = unsafe { mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (self.0.as_ptr().cast_mut(), self.0.len() as _);
        header
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_follows_a_partial_transfer_is_every_byte_left() {
        let list = [(100, 4), (200, 0), (300, 3)]
            .map(|(at, iov_len)| iovec { iov_base: at as *mut _, iov_len });
        let after = |done| {
            Buffers(&list, Direction::Read).after(done, |rest| {
                rest.0.iter().map(|part| (part.iov_base as usize, part.iov_len)).collect::<Vec<_>>()
            })
        };
        assert_eq!(after(1), [(101, 3), (200, 0), (300, 3)]);
        assert_eq!(after(4), [(300, 3)]);
        assert_eq!(after(6), [(302, 1)]);
    }
}
