//! `recv`, `send` and their relatives. Each attempt passes `MSG_DONTWAIT`, and a call that the
//! kernel would complete in full is continued until it is.

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;

use libc::{EAGAIN, MSG_DONTWAIT, MSG_NOSIGNAL, MSG_WAITALL, POLLHUP, POLLRDHUP};
use libc::{SYS_recvfrom, SYS_recvmsg, SYS_sendmsg, SYS_sendto, msghdr, sockaddr, socklen_t};

use super::buffers::Buffers;
use super::descriptor::{self, Kind};
use super::{Reply, raw};
use crate::io::Direction::{Read, Write};
use crate::io::call::Retry;
use crate::io::socket_option::option;

/// Like the kernel, a call that has moved some data reports that and not its error.
fn partial(done: usize, reply: Reply) -> Reply {
    if done > 0 { Ok(done) } else { reply }
}

fn has_queued_data(fd: RawFd) -> bool {
    let mut bytes: c_int = 0;
    // SAFETY: the request writes one integer.
    unsafe { libc::ioctl(fd, libc::FIONREAD, &mut bytes) };
    bytes > 0
}

/// Receives something, or with `MSG_WAITALL` all of `room`. `attempt` is told how much has come.
#[inline]
pub(super) fn receive(
    fd: RawFd,
    flags: c_int,
    room: usize,
    mut attempt: impl FnMut(usize) -> Reply,
) -> Option<Reply> {
    let wants_all = flags & MSG_WAITALL != 0;
    // The first three never wait, and there is no event for "more than has been peeked at".
    if flags & (MSG_DONTWAIT | libc::MSG_OOB | libc::MSG_ERRQUEUE) != 0
        || wants_all && flags & libc::MSG_PEEK != 0
    {
        return None;
    }
    let (mut done, mut is_shut_down) = (0, false);
    let reply = descriptor::run(fd, Read, Kind::Socket, |call| {
        // Another attempt would use up the error, which belongs to the next call.
        if done > 0 && call.confirms(POLLHUP) && !has_queued_data(fd) {
            return Ok(Ok(done));
        }
        let reply = attempt(done);
        done += reply.unwrap_or(0);
        is_shut_down = reply == Err(EAGAIN) && done == 0 && call.confirms(POLLRDHUP);
        let is_stream = || option(fd, libc::SO_TYPE) == libc::SOCK_STREAM;
        match reply {
            Ok(1..) if wants_all && done < room && is_stream() => Err(Retry::OnEvent),
            Err(EAGAIN) if !is_shut_down => Err(call.after_failure()),
            reply => Ok(reply),
        }
    });
    // Only a blocking call is told that a datagram socket has been shut down, so libc makes one.
    (!is_shut_down).then(|| partial(done, reply))
}

/// Sends all of `total` bytes. `attempt` is told how many have gone.
#[inline]
pub(super) fn transmit(
    fd: RawFd,
    kind: Kind,
    total: usize,
    mut attempt: impl FnMut(usize) -> Reply,
) -> Reply {
    let mut done = 0;
    let reply = descriptor::run(fd, Write, kind, |call| {
        // As in `receive`.
        if done > 0 && call.confirms(POLLHUP) {
            return Ok(Ok(done));
        }
        let reply = attempt(done);
        done += reply.unwrap_or(0);
        match reply {
            Ok(1..) if done < total => Err(call.after_progress()),
            Err(EAGAIN) => Err(call.after_failure()),
            reply => Ok(reply),
        }
    });
    partial(done, reply)
}

/// Fast open connects as well, and urgent data is marked by where a call ends.
fn can_be_split(flags: c_int) -> bool {
    flags & (MSG_DONTWAIT | libc::MSG_FASTOPEN | libc::MSG_OOB) == 0
}

/// A call that has sent something raises no `SIGPIPE`.
pub(super) fn sending(flags: c_int, done: usize) -> c_int {
    flags | MSG_DONTWAIT | if done > 0 { MSG_NOSIGNAL } else { 0 }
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
        let peer = if done == 0 { peer as usize } else { 0 };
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
        let (rest, flags) = (buf as usize + done, sending(flags, done) as usize);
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
        let (buffers, nowait) =
            (Buffers::new(Read, msg_iov, msg_iovlen as _)?, flags | MSG_DONTWAIT);
        receive(fd, flags, buffers.len(), |done| match done {
            0 => raw(SYS_recvmsg, [fd as usize, message as usize, nowait as usize]),
            _ => buffers.after(done, |rest| rest.socket_call(fd, nowait)),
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
        let header = message.as_ref().filter(|_| can_be_split(flags))?;
        let buffers = Buffers::new(Write, header.msg_iov, header.msg_iovlen as _)?;
        let whole = [fd as usize, message as usize, sending(flags, 0) as usize];
        Some(transmit(fd, Kind::Socket, buffers.len(), |done| match done {
            0 => raw(SYS_sendmsg, whole),
            _ => buffers.after(done, |rest| rest.socket_call(fd, sending(flags, done))),
        }))
    }
}
