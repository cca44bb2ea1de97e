//! `splice`, which `std::io::copy` uses if either end is a pipe.
//!
//! No flag keeps it from blocking on a socket. So the thread parks until both ends are ready, or
//! until the kernel would answer without the second, and then makes the blocking call.

use std::ffi::c_uint;
use std::os::fd::RawFd;

use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, POLLERR, POLLIN, loff_t};

use super::descriptor::{self, File, Kind, check_blocking, check_readable, readiness};
use super::{Errno, Reply, raw};
use crate::io::Direction::{self, Read, Write};
use crate::io::call::Retry;
use crate::io::socket_option::{is_unix_socket, option};

/// With any other flag, the call is invalid or asks not to wait.
const HINTS: c_uint = libc::SPLICE_F_MOVE | libc::SPLICE_F_MORE | libc::SPLICE_F_GIFT;

/// # Safety
/// The arguments are valid for `splice`.
pub(super) unsafe fn splice(
    (from, from_at): (RawFd, *mut loff_t),
    (to, to_at): (RawFd, *mut loff_t),
    len: usize,
    flags: c_uint,
) -> Option<Reply> {
    let blocks = check_blocking(from, Read).is_ok() && check_blocking(to, Write).is_ok();
    if !blocks || len == 0 || flags & !HINTS != 0 {
        return None;
    }
    let files = [from, to].map(File::of);
    let [source, sink] = files.map(|file| file.map(|file| file.kind));
    let is_refused = ![source, sink].contains(&Some(Kind::Pipe))
        || source.is_some() && !from_at.is_null()
        || sink.is_some() && !to_at.is_null()
        || files[0] == files[1];
    if is_refused {
        return None;
    }
    let (from_at, to_at) = (from_at as usize, to_at as usize);
    let arguments = [from as usize, from_at, to as usize, to_at, len, flags as usize];
    // SAFETY: the caller's promise.
    let call = |()| unsafe { raw(libc::SYS_splice, arguments) };
    let source = End { fd: from, kind: source, direction: Read };
    let sink = End { fd: to, kind: sink, direction: Write };
    Some(wait_for_ends(source, sink).and_then(call))
}

#[derive(Clone, Copy)]
struct End {
    fd: RawFd,
    /// `None` if it is neither a socket nor a pipe.
    kind: Option<Kind>,
    direction: Direction,
}

/// The kernel waits for a pipe before a socket, whose timeout starts only then.
fn wait_for_ends(source: End, sink: End) -> Result<(), Errno> {
    let is_from_pipe = source.kind == Some(Kind::Pipe);
    let (first, second) = if is_from_pipe { (source, sink) } else { (sink, source) };
    loop {
        first.wait()?;
        let is_decided = if is_from_pipe {
            sink.kind == Some(Kind::Socket) && readiness(source.fd, Read) & POLLIN == 0
        } else {
            readiness(sink.fd, Write) & POLLERR != 0
        };
        if is_decided {
            return Ok(());
        }
        second.wait()?;
        // Another thread may have taken the first end's bytes, or its room, meanwhile.
        if first.check().is_ok() {
            return Ok(());
        }
    }
}

impl End {
    /// Succeeds if the kernel would not wait for this end.
    fn check(self) -> Result<(), Retry> {
        match (self.direction, self.kind) {
            (_, None) => Ok(()),
            (Read, Some(Kind::Pipe)) => check_readable(self.fd),
            _ if readiness(self.fd, self.direction) != 0 => Ok(()),
            (_, Some(Kind::Socket)) if only_listens(self.fd) => Ok(()),
            (Write, Some(Kind::Socket)) if is_half_shut(self.fd) => Ok(()),
            _ => Err(Retry::OnEvent),
        }
    }

    fn wait(self) -> Result<(), Errno> {
        let Some(kind) = self.kind else { return Ok(()) };
        descriptor::run(self.fd, self.direction, kind, |_| self.check().map(|()| Ok(0))).map(drop)
    }
}

/// An SCTP socket may carry data while it listens.
fn only_listens(fd: RawFd) -> bool {
    option(fd, libc::SO_ACCEPTCONN) != 0 && option(fd, libc::SO_PROTOCOL) != libc::IPPROTO_SCTP
}

/// Whether it is a Unix stream that can send no more, which `poll` does not say.
fn is_half_shut(fd: RawFd) -> bool {
    let arguments = [fd as usize, 0, 0, (MSG_DONTWAIT | MSG_NOSIGNAL) as usize, 0, 0];
    is_unix_socket(fd)
        && option(fd, libc::SO_TYPE) == libc::SOCK_STREAM
        // SAFETY: there is no buffer and no address. On a stream, this sends nothing.
        && unsafe { raw(libc::SYS_sendto, arguments) } == Err(libc::EPIPE)
}
