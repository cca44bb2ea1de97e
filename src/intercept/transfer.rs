//! `recv`, `send` and their relatives. Each attempt passes `MSG_DONTWAIT`, and a call that the
//! kernel would complete in full is continued until it is.

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;

use libc::{EAGAIN, MSG_DONTWAIT, MSG_NOSIGNAL, MSG_PEEK, MSG_WAITALL, POLLHUP, POLLIN, POLLRDHUP};
use libc::{
    SYS_recvfrom, SYS_recvmsg, SYS_sendmsg, SYS_sendto, iovec, msghdr, sockaddr, socklen_t,
};

use super::buffers::Buffers;
use super::descriptor::{self, Begun, Kind, count};
use super::{busy, memory, options};
use crate::io::Direction::{self, Read, Write};
use crate::io::socket_option::{is_unix_socket, option};
use crate::sys::Deadline;
use crate::sys::kernel::{self, Reply};

/// Asks whether the next byte is where urgent data was.
const SIOCATMARK: usize = 0x8905;

/// Like the kernel, a call that has moved some data reports that and not its error.
fn partial(done: usize, reply: Reply) -> Reply {
    if done > 0 { Ok(done) } else { reply }
}

/// The flags are those of calls that, as a rule, never wait.
#[inline]
fn can_park(fd: RawFd, flags: c_int) -> bool {
    flags & (MSG_DONTWAIT | libc::MSG_OOB | libc::MSG_ERRQUEUE) == 0 && !options::has_low_mark(fd)
}

/// Receives whatever comes first, into `room` bytes.
#[inline]
pub(super) fn receive(
    fd: RawFd,
    flags: c_int,
    room: usize,
    attempt: impl Fn() -> Reply,
) -> Option<Reply> {
    let carefully = |begun: &mut _| receive_carefully(fd, flags, begun, || room > 0, &attempt);
    if !can_park(fd, flags) {
        None
    } else if flags == 0 && room > 0 {
        busy::read(fd, room, &attempt, carefully)
    } else {
        carefully(&mut None)
    }
}

/// The same, for a caller that can park. `has_room` is asked only if nothing has come yet. `begun` is
/// filled in when the call first has to wait.
#[inline(never)]
fn receive_carefully(
    fd: RawFd,
    flags: c_int,
    begun: &mut Option<Begun>,
    has_room: impl Fn() -> bool,
    attempt: impl Fn() -> Reply,
) -> Option<Reply> {
    let mut needs_kernel = false;
    let reply = descriptor::run(fd, Read, Kind::Socket, |call| {
        let reply = attempt();
        // Only a blocking call is told that a datagram socket has been shut down, and no event says
        // that there is more than has been peeked at, with `SO_PEEK_OFF`. A read of no bytes from
        // TCP ends with 0 at any wake-up.
        needs_kernel = reply == Err(EAGAIN)
            && (call.confirms(POLLRDHUP | if flags & MSG_PEEK != 0 { POLLIN } else { 0 })
                || !has_room() && option(fd, libc::SO_TYPE) == libc::SOCK_STREAM);
        if reply != Err(EAGAIN) || needs_kernel {
            return Ok(reply);
        }
        let now = || Begun { at: Deadline::now(), timeout: None };
        call.target.begun = Some(*begun.get_or_insert_with(now));
        Err(call.after_failure())
    });
    (!needs_kernel).then_some(reply)
}

/// `MSG_WAITALL` means nothing to other sockets.
#[inline]
fn wants_all(fd: RawFd, flags: c_int) -> bool {
    flags & MSG_WAITALL != 0 && option(fd, libc::SO_TYPE) == libc::SOCK_STREAM
}

/// `None` if the message cannot be read, or has no buffers.
///
/// # Safety
/// Its buffers are valid for a call in `direction` while the result lives.
unsafe fn buffers_of<'a>(
    message: *const msghdr,
    direction: Direction,
) -> Option<(msghdr, Buffers<'a>)> {
    // SAFETY: any bits make a header, and the caller vouches for its buffers.
    unsafe {
        let header = memory::read(message)?;
        Some((header, Buffers::new(direction, header.msg_iov, header.msg_iovlen as _)?))
    }
}

/// Fills the buffers of `message`, unless something comes at which the kernel would stop.
///
/// # Safety
/// The arguments are valid for `recvmsg`.
unsafe fn receive_all(fd: RawFd, message: *mut msghdr, flags: c_int) -> Option<Reply> {
    // SAFETY: the caller's promise.
    let (header, buffers) = unsafe { buffers_of(message, Read) }?;
    // Only the kernel knows which control data or change of sender ends such a call early.
    let is_unix = is_unix_socket(fd);
    if !can_park(fd, flags)
        || flags & MSG_PEEK != 0
        || buffers.len() == 0
        || header.msg_controllen != 0
        || is_unix && option(fd, libc::SO_PASSCRED) != 0
    {
        return None;
    }
    // SAFETY: each header is the caller's, or has only a part of its buffers.
    let attempt = |header: *mut msghdr| unsafe {
        let got = kernel::call(
            SYS_recvmsg,
            [fd as usize, header as usize, (flags | MSG_DONTWAIT) as usize],
        )?;
        (*message).msg_flags |= (*header).msg_flags;
        // Descriptors came with these bytes, and there was no room for them.
        Ok((got, is_unix && (*header).msg_flags & libc::MSG_CTRUNC != 0))
    };
    let (mut done, is_at_mark) = (0, || count(fd, SIOCATMARK) == Some(1));
    let reply = descriptor::run(fd, Read, Kind::Socket, |call| {
        // After a hang-up another attempt would use up the error, which belongs to the next call.
        let has_ended = || call.confirms(POLLHUP) && count(fd, libc::FIONREAD as _) == Some(0);
        if done > 0 && (has_ended() || is_at_mark()) {
            return Ok(Ok(done));
        }
        let outcome = match done {
            0 => attempt(message),
            _ => buffers.after(done, |rest| attempt(&mut rest.header())),
        };
        done += outcome.map_or(0, |(got, _)| got);
        match outcome {
            Ok((1.., false)) if done < buffers.len() && !is_at_mark() => Err(call.after_progress()),
            Err(EAGAIN) => Err(call.after_failure()),
            _ => Ok(outcome.map(|(got, _)| got)),
        }
    });
    Some(partial(done, reply))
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
        // As in `receive_all`.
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
    if wants_all(fd, flags) {
        let buffer = [iovec { iov_base: buf, iov_len: len }];
        // SAFETY: the caller's promise, and any bits make a size.
        return unsafe {
            let mut header = Buffers::of(Read, &buffer).header();
            if !peer.is_null() {
                (header.msg_name, header.msg_namelen) = (peer.cast(), memory::read(size)?);
            }
            let reply = receive_all(fd, &mut header, flags)?;
            if reply.is_ok() && !peer.is_null() {
                *size = header.msg_namelen;
            }
            Some(reply)
        };
    }
    let nowait = (flags | MSG_DONTWAIT) as usize;
    let arguments = [fd as usize, buf as usize, len, nowait, peer as usize, size as usize];
    // SAFETY: the caller's promise.
    receive(fd, flags, len, || unsafe { kernel::call(SYS_recvfrom, arguments) })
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
        unsafe { kernel::call(SYS_sendto, arguments) }
    };
    can_be_split(flags).then(|| transmit(fd, Kind::Socket, len, attempt))
}

/// # Safety
/// The arguments are valid for `recvmsg`.
pub(super) unsafe fn recv_message(fd: RawFd, message: *mut msghdr, flags: c_int) -> Option<Reply> {
    let arguments = [fd as usize, message as usize, (flags | MSG_DONTWAIT) as usize];
    // SAFETY: the caller's promise.
    unsafe {
        let has_room = || buffers_of(message, Read).is_some_and(|(_, buffers)| buffers.len() > 0);
        if wants_all(fd, flags) {
            return receive_all(fd, message, flags);
        }
        let attempt = || kernel::call(SYS_recvmsg, arguments);
        can_park(fd, flags).then(|| receive_carefully(fd, flags, &mut None, has_room, attempt))?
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
        let (_, buffers) = buffers_of(message, Write).filter(|_| can_be_split(flags))?;
        let whole = [fd as usize, message as usize, sending(flags, 0) as usize];
        Some(transmit(fd, Kind::Socket, buffers.len(), |done| match done {
            0 => kernel::call(SYS_sendmsg, whole),
            _ => buffers.after(done, |rest| rest.socket_call(fd, sending(flags, done))),
        }))
    }
}
