//! `splice`, which `std::io::copy` uses if either end is a pipe.
//!
//! It cannot be kept from waiting for a socket, so its ends are waited for first, unless the kernel
//! would answer without one of them.

use std::ffi::c_uint;
use std::os::fd::RawFd;

use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, POLLERR, POLLIN, loff_t};

use super::descriptor::{COST, File, Kind, Waits, check_blocking, option, readiness};
use super::pipe::{Delay, check_readable};
use super::{Errno, Reply, raw};
use crate::io::unix_write::is_unix_socket;
use crate::poller::Direction::{self, Read, Write};
use crate::wait::give_way;

/// # Safety
/// The arguments are valid for `splice`.
pub(super) unsafe fn splice(
    (from, from_at): (RawFd, *mut loff_t),
    (to, to_at): (RawFd, *mut loff_t),
    len: usize,
    flags: c_uint,
) -> Option<Reply> {
    let blocks: bool = check_blocking(from, Read).is_ok() && check_blocking(to, Write).is_ok();
    if !blocks || len == 0 || flags & libc::SPLICE_F_NONBLOCK != 0 {
        return None;
    }
    let files: [Option<File>; 2] = [from, to].map(File::of);
    let [source, sink] = files.map(|file| file.map(|file| file.kind));
    let is_refused: bool = ![source, sink].contains(&Some(Kind::Pipe))
        || source.is_some() && !from_at.is_null()
        || sink.is_some() && !to_at.is_null()
        || matches!(files, [Some(one), Some(other)] if one.identity == other.identity);
    if is_refused {
        return None;
    }
    give_way(COST);
    let (from_at, to_at) = (from_at as usize, to_at as usize);
    let arguments = [from as usize, from_at, to as usize, to_at, len, flags as usize];
    // SAFETY: the caller's promise.
    let call = |()| unsafe { raw(libc::SYS_splice, arguments) };
    Some(wait_for_ends((from, source), (to, sink)).and_then(call))
}

/// A descriptor, with no kind if it is neither a socket nor a pipe.
type End = (RawFd, Option<Kind>);

fn wait_for_ends(source: End, sink: End) -> Result<(), Errno> {
    let is_from_pipe: bool = source.1 == Some(Kind::Pipe);
    let is_broken: bool = !is_from_pipe && readiness(sink.0, Write) & POLLERR != 0;
    if is_broken {
        return Ok(());
    }
    // The sink comes last, as it could fill up during a wait for the source.
    wait_for(source, Read)?;
    let is_at_end: bool =
        is_from_pipe && sink.1 == Some(Kind::Socket) && readiness(source.0, Read) & POLLIN == 0;
    if is_at_end { Ok(()) } else { wait_for(sink, Write) }
}

fn wait_for((fd, kind): End, direction: Direction) -> Result<(), Errno> {
    let Some(kind) = kind else { return Ok(()) };
    let check = || match (direction, kind) {
        (Read, Kind::Pipe) => check_readable(fd),
        _ if readiness(fd, direction) != 0 => Ok(()),
        (Write, Kind::Socket) if is_half_shut(fd) => Ok(()),
        _ => Err(Delay::Event),
    };
    let mut waits = Waits::new(fd, direction, kind);
    while let Err(delay) = check() {
        delay.take(&mut waits)?;
    }
    Ok(())
}

/// Whether it is a Unix stream that can send no more, which `poll` does not say.
fn is_half_shut(fd: RawFd) -> bool {
    let arguments = [fd as usize, 0, 0, (MSG_DONTWAIT | MSG_NOSIGNAL) as usize, 0, 0];
    is_unix_socket(fd)
        && option(fd, libc::SO_TYPE) == libc::SOCK_STREAM
        // SAFETY: there is no buffer and no address. On a stream, this sends nothing.
        && unsafe { raw(libc::SYS_sendto, arguments) } == Err(libc::EPIPE)
}
