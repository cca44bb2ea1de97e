//! Making connections: `accept` and `connect`, neither of which has a flag that keeps it from
//! waiting, and `getaddrinfo`.

use std::ffi::{c_char, c_int};
use std::os::fd::RawFd;

use libc::{EAGAIN, EALREADY, EINPROGRESS, O_NONBLOCK, addrinfo, sockaddr, socklen_t};

use super::busy::changes::forget;
use super::descriptor::{self, Blocking, Kind, check_blocking};
use crate::io::Direction::{Read, Write};
use crate::io::call::Retry;
use crate::io::exclusive::try_accept;
use crate::io::file::{self, Identity, readiness};
use crate::io::socket_option::{is_unix_socket, option};
use crate::io::turn::InTurn;
use crate::sched::Sched;
use crate::sys::kernel::{self, Reply};

/// # Safety
/// The arguments are valid for `accept4`.
pub(super) unsafe fn accept(
    fd: RawFd,
    peer: *mut sockaddr,
    size: *mut socklen_t,
    flags: c_int,
) -> Option<Reply> {
    check_blocking(fd, Read).ok()?;
    if flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0 {
        return None;
    }
    let listener = Identity::of_socket(fd);
    let arguments = [fd as usize, peer as usize, size as usize, flags as usize];
    // SAFETY: the caller's promise.
    let accept =
        || unsafe { kernel::call(libc::SYS_accept4, arguments) }.map_err(nix::Error::from_raw);
    let target = InTurn::new(Blocking::new(fd, Read, Kind::Socket), Some(listener));
    let reply = descriptor::run_on(target, |call| {
        Ok(try_accept(fd, listener, call.limits.is_none(), accept)?.map_err(|errno| errno as c_int))
    });
    Some(reply.inspect(|&accepted| forget(accepted as RawFd)))
}

/// The socket is non-blocking during the system call that begins the connection, and never while
/// the thread waits. Nobody can be using it for data yet.
///
/// # Safety
/// The arguments are valid for `connect`.
pub(super) unsafe fn connect(fd: RawFd, peer: *const sockaddr, size: socklen_t) -> Option<Reply> {
    forget(fd);
    let flags = file::flags(fd).filter(|flags| flags & O_NONBLOCK == 0)?;
    if !matches!(option(fd, libc::SO_TYPE), libc::SOCK_STREAM | libc::SOCK_SEQPACKET) {
        return None;
    }
    // SAFETY: the caller's promise.
    let connect =
        || unsafe { kernel::call(libc::SYS_connect, [fd as usize, peer as usize, size as usize]) };
    // What the kernel said as the connection began, which is also its error for a timeout.
    let mut in_progress = None;
    let reply = descriptor::run(fd, Write, Kind::Socket, |call| {
        if in_progress.is_none() {
            file::set_flags(fd, flags | O_NONBLOCK);
            let reply = connect();
            file::set_flags(fd, flags);
            match reply {
                Err(errno @ (EINPROGRESS | EALREADY)) => in_progress = Some(errno),
                // The listener's backlog is full.
                Err(EAGAIN) if is_unix_socket(fd) => return Err(Retry::AfterPause),
                reply => return Ok(reply),
            }
        }
        if readiness(fd, Write) == 0 {
            return Err(call.after_failure());
        }
        // This gives the outcome at once, and leaves the socket as a blocking call does. Success
        // is `EISCONN` with vsock and SCTP, and with TCP if another caller has asked first.
        Ok(connect().or_else(|errno| if errno == libc::EISCONN { Ok(0) } else { Err(errno) }))
    });
    Some(reply.map_err(|errno| in_progress.filter(|_| errno == EAGAIN).unwrap_or(errno)))
}

/// Makes the call on a thread of the blocking pool, where it goes to libc.
///
/// # Safety
/// The arguments are valid for `getaddrinfo`.
pub(super) unsafe fn resolve(
    host: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    list: *mut *mut addrinfo,
) -> Option<Reply> {
    // As integers, the pointers can be sent.
    let [host, service, hints, list] = [host as usize, service as _, hints as _, list as _];
    // SAFETY: the caller's promise, which holds while it waits. Any thread may free the list.
    let call = move || unsafe { libc::getaddrinfo(host as _, service as _, hints as _, list as _) };
    let reply = Sched::offload_lookup(move || match call() {
        libc::EAI_SYSTEM => Err(nix::Error::last_raw()),
        status => Ok(status as usize),
    });
    reply.ok()
}
