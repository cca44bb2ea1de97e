//! `accept` and `connect`, neither of which has a flag that keeps it from waiting.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{EAGAIN, EALREADY, EINPROGRESS, O_NONBLOCK, sockaddr, socklen_t};

use super::descriptor::{self, COST, File, Kind, Waits, check_blocking, readiness};
use super::{Reply, raw, turn};
use crate::io::socket_option::{is_unix_socket, option};
use crate::sched::netpoll::Direction::{Read, Write};
use crate::sched::wait::give_way;

/// # Safety
/// The arguments are valid for `accept4`.
pub(super) unsafe fn accept(
    fd: RawFd,
    peer: *mut sockaddr,
    size: *mut socklen_t,
    flags: c_int,
) -> Option<Reply> {
    check_blocking(fd, Read).ok()?;
    if flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0
        || option(fd, libc::SO_ACCEPTCONN) == 0
    {
        return None;
    }
    let (file, mut waits) = (File::of(fd)?, Waits::new(fd, Read, Kind::Socket));
    let arguments = [fd as usize, peer as usize, size as usize, flags as usize, 0, 0];
    give_way(COST);
    loop {
        // SAFETY: the caller's promise.
        match turn::if_ready(fd, file, Read, || unsafe { raw(libc::SYS_accept4, arguments) }) {
            Err(EAGAIN) => {}
            reply => return Some(reply),
        }
        if let Err(errno) = waits.until_ready() {
            return Some(Err(errno));
        }
    }
}

/// The socket is non-blocking during the system call that begins the connection, and never while
/// the thread waits. Nobody can be using it for data yet.
///
/// # Safety
/// The arguments are valid for `connect`.
pub(super) unsafe fn connect(fd: RawFd, peer: *const sockaddr, size: socklen_t) -> Option<Reply> {
    let flags: c_int = descriptor::flags(fd).ok().filter(|flags| flags & O_NONBLOCK == 0)?;
    if !matches!(option(fd, libc::SO_TYPE), libc::SOCK_STREAM | libc::SOCK_SEQPACKET) {
        return None;
    }
    // SAFETY: the caller's promise.
    let connect =
        || unsafe { raw(libc::SYS_connect, [fd as usize, peer as usize, size as usize, 0, 0, 0]) };
    // SAFETY: the command takes an integer. It does not fail for flags that the socket has had.
    let set_flags = |flags: c_int| unsafe { libc::fcntl(fd, libc::F_SETFL, flags) };
    let mut waits = Waits::new(fd, Write, Kind::Socket);
    give_way(COST);
    let unfinished = loop {
        set_flags(flags | O_NONBLOCK);
        let reply: Reply = connect();
        set_flags(flags);
        match reply {
            Err(errno @ (EINPROGRESS | EALREADY)) => break errno,
            // The listener's backlog is full.
            Err(EAGAIN) if is_unix_socket(fd) => {
                if let Err(errno) = waits.pause() {
                    return Some(Err(errno));
                }
            }
            reply => return Some(reply),
        }
    };
    while readiness(fd, Write) == 0 {
        if let Err(errno) = waits.after_failure() {
            return Some(Err(if errno == EAGAIN { unfinished } else { errno }));
        }
    }
    // This gives the outcome at once, and leaves the socket as a blocking call does. Success
    // is `EISCONN` with vsock and SCTP, and with TCP if another caller has asked first.
    Some(connect().or_else(|errno| if errno == libc::EISCONN { Ok(0) } else { Err(errno) }))
}
