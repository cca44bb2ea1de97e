//! Moving data through a socket: attempts with `MSG_DONTWAIT`, and waits between them.

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::{mem, slice};

use libc::{EAGAIN, MSG_DONTWAIT, MSG_NOSIGNAL, MSG_WAITALL, POLLHUP, POLLRDHUP};
use libc::{SYS_recvfrom, SYS_recvmsg, SYS_sendmsg, SYS_sendto};
use libc::{iovec, msghdr, sockaddr, socklen_t};

use super::descriptor::{COST, Kind, Waits};
use super::{Errno, Reply, raw};
use crate::io::socket_option::option;
use crate::sched::netpoll::Direction;
use crate::sched::wait::give_way;

/// The caller's buffers. Their list is never written to.
#[derive(Clone, Copy)]
pub(super) struct Buffers<'a>(pub(super) &'a [iovec]);

impl Buffers<'_> {
    /// `None` for a list that is empty, or that the kernel would refuse.
    ///
    /// # Safety
    /// `list` is null, or points at `count` entries that outlast the value.
    pub(super) unsafe fn new(list: *const iovec, count: usize) -> Option<Self> {
        let is_valid = !list.is_null() && (1..=libc::UIO_MAXIOV as usize).contains(&count);
        // SAFETY: the caller's promise.
        is_valid.then(|| Self(unsafe { slice::from_raw_parts(list, count) }))
    }

    pub(super) fn len(self) -> usize {
        self.0.iter().fold(0, |sum, buffer| sum.saturating_add(buffer.iov_len))
    }

    /// Calls `f` with what follows the first `done` bytes.
    pub(super) fn after<R>(self, mut done: usize, f: impl FnOnce(Buffers<'_>) -> R) -> R {
        let mut rest: &[iovec] = self.0;
        while let [first, others @ ..] = rest
            && first.iov_len <= done
        {
            (done, rest) = (done - first.iov_len, others);
        }
        match rest {
            [first, others @ ..] if done > 0 => {
                let iov_base: *mut c_void = first.iov_base.wrapping_byte_add(done);
                let part: [iovec; 1] = [iovec { iov_base, iov_len: first.iov_len - done }];
                match others {
                    [] => f(Buffers(&part)),
                    _ => f(Buffers(&[&part, others].concat())),
                }
            }
            _ => f(Buffers(rest)),
        }
    }

    /// A header with no address and no control data.
    pub(super) fn message(self) -> msghdr {
        // SAFETY: all zeroes is a header of nothing.
        let mut message: msghdr = unsafe { mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (self.0.as_ptr().cast_mut(), self.0.len() as _);
        message
    }
}

/// Like the kernel, a call that has moved some data reports that and not its error.
fn partial(done: usize, errno: Errno) -> Reply {
    if done > 0 { Ok(done) } else { Err(errno) }
}

fn has_queued_data(fd: RawFd) -> bool {
    let mut bytes: c_int = 0;
    // SAFETY: the request writes one integer.
    unsafe { libc::ioctl(fd, libc::FIONREAD, &mut bytes) };
    bytes > 0
}

/// Receives something, or with `MSG_WAITALL` all of `room`. `attempt` is told how much has come.
#[inline]
fn receive(
    fd: RawFd,
    flags: c_int,
    room: usize,
    mut attempt: impl FnMut(usize) -> Reply,
) -> Option<Reply> {
    let wants_all: bool = flags & MSG_WAITALL != 0;
    // The first three never wait, and there is no event for "more than has been peeked at".
    if flags & (MSG_DONTWAIT | libc::MSG_OOB | libc::MSG_ERRQUEUE) != 0
        || wants_all && flags & libc::MSG_PEEK != 0
    {
        return None;
    }
    give_way(COST);
    let (mut waits, mut done) = (Waits::new(fd, Direction::Read, Kind::Socket), 0);
    loop {
        let waited = match attempt(done) {
            Ok(count) => {
                done += count;
                let is_over: bool = !wants_all || count == 0 || done >= room;
                if is_over || option(fd, libc::SO_TYPE) != libc::SOCK_STREAM {
                    return Some(Ok(done));
                }
                waits.until_ready()
            }
            // Only a blocking call is told that a datagram socket has been shut down.
            Err(EAGAIN) if done == 0 && waits.confirms(POLLRDHUP) => return None,
            Err(EAGAIN) => waits.after_failure(),
            Err(errno) => Err(errno),
        };
        if let Err(errno) = waited {
            return Some(partial(done, errno));
        }
        // Another attempt would use up the error, which belongs to the next call.
        if done > 0 && waits.confirms(POLLHUP) && !has_queued_data(fd) {
            return Some(Ok(done));
        }
    }
}

/// Sends all of `total` bytes. `attempt` is told how many have gone.
#[inline]
pub(super) fn transmit(
    fd: RawFd,
    kind: Kind,
    total: usize,
    mut attempt: impl FnMut(usize) -> Reply,
) -> Reply {
    give_way(COST);
    let (mut waits, mut done) = (Waits::new(fd, Direction::Write, kind), 0);
    loop {
        let waited = match attempt(done) {
            Ok(count) if count == 0 || done + count >= total => return Ok(done + count),
            Ok(count) => {
                done += count;
                waits.note_progress();
                waits.until_ready()
            }
            Err(EAGAIN) => waits.after_failure(),
            Err(errno) => Err(errno),
        };
        if let Err(errno) = waited {
            return partial(done, errno);
        }
        // As in `receive`.
        if done > 0 && waits.confirms(POLLHUP) {
            return Ok(done);
        }
    }
}

/// Fast open connects as well, and urgent data is marked by where a call ends.
fn can_be_split(flags: c_int) -> bool {
    flags & (MSG_DONTWAIT | libc::MSG_FASTOPEN | libc::MSG_OOB) == 0
}

/// A call that has sent something raises no `SIGPIPE`.
fn sending(flags: c_int, done: usize) -> usize {
    (flags | MSG_DONTWAIT | if done > 0 { MSG_NOSIGNAL } else { 0 }) as usize
}

/// # Safety
/// The arguments are valid for `recvfrom`.
#[inline]
pub(super) unsafe fn recv(
    fd: RawFd,
    buf: *mut c_void,
    len: usize,
    flags: c_int,
    peer: *mut sockaddr,
    size: *mut socklen_t,
) -> Option<Reply> {
    receive(fd, flags, len, |done| {
        let (rest, flags) = (buf as usize + done, (flags | MSG_DONTWAIT) as usize);
        let peer: usize = if done == 0 { peer as usize } else { 0 };
        // SAFETY: the caller's promise.
        unsafe { raw(SYS_recvfrom, [fd as usize, rest, len - done, flags, peer, size as usize]) }
    })
}

/// # Safety
/// The arguments are valid for `sendto`.
#[inline]
pub(super) unsafe fn send(
    fd: RawFd,
    buf: *const c_void,
    len: usize,
    flags: c_int,
    peer: *const sockaddr,
    size: socklen_t,
) -> Option<Reply> {
    let attempt = |done: usize| {
        let (rest, flags) = (buf as usize + done, sending(flags, done));
        let arguments = [fd as usize, rest, len - done, flags, peer as usize, size as usize];
        // SAFETY: the caller's promise.
        unsafe { raw(SYS_sendto, arguments) }
    };
    can_be_split(flags).then(|| transmit(fd, Kind::Socket, len, attempt))
}

/// # Safety
/// The arguments are valid for `recvmsg`.
pub(super) unsafe fn recv_message(fd: RawFd, message: *mut msghdr, flags: c_int) -> Option<Reply> {
    // SAFETY: the caller's promise.
    unsafe {
        let &msghdr { msg_iov, msg_iovlen, msg_controllen, .. } = message.as_ref()?;
        // Which control data ends such a call early is known only to the kernel.
        if flags & MSG_WAITALL != 0 && msg_controllen != 0 {
            return None;
        }
        let buffers = Buffers::new(msg_iov, msg_iovlen as _)?;
        let call = |message: *mut msghdr| {
            let flags = (flags | MSG_DONTWAIT) as usize;
            raw(SYS_recvmsg, [fd as usize, message as usize, flags, 0, 0, 0])
        };
        receive(fd, flags, buffers.len(), |done| match done {
            0 => call(message),
            _ => buffers.after(done, |rest| call(&mut rest.message())),
        })
    }
}

/// Control data goes with the first piece.
///
/// # Safety
/// The arguments are valid for `sendmsg`.
pub(super) unsafe fn send_message(
    fd: RawFd,
    message: *const msghdr,
    flags: c_int,
) -> Option<Reply> {
    // SAFETY: the caller's promise.
    unsafe {
        let message: &msghdr = message.as_ref().filter(|_| can_be_split(flags))?;
        let buffers = Buffers::new(message.msg_iov, message.msg_iovlen as _)?;
        Some(transmit(fd, Kind::Socket, buffers.len(), |done| {
            let call = |message: *const msghdr| {
                raw(SYS_sendmsg, [fd as usize, message as usize, sending(flags, done), 0, 0, 0])
            };
            if done == 0 {
                call(message)
            } else {
                buffers.after(done, |rest| call(&rest.message()))
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_follows_a_partial_transfer_is_every_byte_left() {
        let list = [(100, 4), (200, 0), (300, 3)]
            .map(|(at, iov_len)| iovec { iov_base: at as *mut c_void, iov_len });
        let after = |done| {
            Buffers(&list).after(done, |rest| {
                rest.0.iter().map(|part| (part.iov_base as usize, part.iov_len)).collect::<Vec<_>>()
            })
        };
        assert_eq!(after(1), [(101, 3), (200, 0), (300, 3)]);
        assert_eq!(after(4), [(300, 3)]);
        assert_eq!(after(6), [(302, 1)]);
    }
}
