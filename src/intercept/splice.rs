//! `splice` and `sendfile`. No flag keeps either from blocking on a socket.

use std::ffi::{c_int, c_uint};
use std::os::fd::RawFd;

use libc::{S_IFIFO, S_IFMT, S_IFREG, S_IFSOCK, SEEK_CUR, SEEK_SET, SYS_lseek, loff_t};

use super::descriptor::{self, Kind, check_blocking};
use super::{memory, options, pipe, transfer};
use crate::io::Direction::{Read, Write};
use crate::io::call::Retry;
use crate::io::file::{flags, readiness, status};
use crate::io::socket_option::option;
use crate::sys::kernel::{self, Reply};

/// With any other flag, the call is invalid or asks not to wait.
const HINTS: c_uint = libc::SPLICE_F_MOVE | libc::SPLICE_F_MORE | libc::SPLICE_F_GIFT;

/// The most that the kernel moves in one call, with pages of up to 64 KiB.
const MOST: usize = 0x7fff_0000;
/// A multiple of any size of page.
const PAGE: usize = 64 << 10;

/// Parks while the source is empty, which is where idle connections wait, and leaves the rest to
/// libc. `std::io::copy` comes here if either end is a pipe.
pub(super) fn splice(
    from: RawFd,
    to: RawFd,
    has_offset: bool,
    len: usize,
    hints: c_uint,
) -> Option<Reply> {
    if has_offset || len == 0 || hints & !HINTS != 0 || readiness(from, Read) != 0 {
        return None;
    }
    check_blocking(from, Read).and_then(|()| check_blocking(to, Write)).ok()?;
    let (source, sink) = (status(from)?, status(to)?);
    // In any other case the kernel does something else before it waits for the source.
    let kind = match (source.st_mode & S_IFMT, sink.st_mode & S_IFMT) {
        (S_IFSOCK, S_IFIFO)
            if readiness(to, Write) == libc::POLLOUT
                && option(from, libc::SO_ACCEPTCONN) == 0
                && !options::has_low_mark(from) =>
        {
            Kind::Socket
        }
        (S_IFIFO, S_IFSOCK | S_IFIFO | S_IFREG)
            if source.st_ino != sink.st_ino
                && flags(to)? & libc::O_APPEND == 0
                && pipe::is_told_by_poll(from) =>
        {
            Kind::Other
        }
        _ => return None,
    };
    let look = |_: &mut _| if readiness(from, Read) == 0 { Err(Retry::OnEvent) } else { Ok(Ok(0)) };
    descriptor::run(from, Read, kind, look).err().map(Err)
}

/// Sends from a mapping of the file, which costs a copy but can be done without blocking.
///
/// # Safety
/// The arguments are valid for `sendfile`.
pub(super) unsafe fn send_file(
    to: RawFd,
    from: RawFd,
    offset: *mut loff_t,
    count: usize,
) -> Option<Reply> {
    if option(to, libc::SO_TYPE) != libc::SOCK_STREAM || count > isize::MAX as usize {
        return None;
    }
    check_blocking(to, Write).ok()?;
    let size = status(from).filter(|it| it.st_mode & S_IFMT == S_IFREG)?.st_size as usize;
    // SAFETY: the call takes integers.
    let seek = |by: usize, origin: c_int| unsafe {
        kernel::call(SYS_lseek, [from as usize, by, origin as usize])
    };
    let start = match offset.is_null() {
        true => seek(0, SEEK_CUR).ok()?,
        // SAFETY: any bits make an integer.
        false => usize::try_from(unsafe { memory::read(offset) }?).ok()?,
    };
    let total = count.min(size.saturating_sub(start)).min(MOST);
    if total == 0 || surely_fits(to, total) {
        return None;
    }
    let reply = transfer::transmit(to, Kind::Socket, total, |done| {
        send_mapped(to, from, start + done, total - done, transfer::sending(0, done))
    });
    match reply {
        // The file cannot be mapped, or has shrunk.
        Ok(0) | Err(libc::EFAULT) => return None,
        Ok(sent) if offset.is_null() => drop(seek(start + sent, SEEK_SET)),
        // SAFETY: the caller's promise.
        Ok(sent) => unsafe { *offset = (start + sent) as loff_t },
        Err(_) => {}
    }
    Some(reply)
}

/// Whether the socket is empty and large enough, so that the kernel's own call will not wait.
fn surely_fits(socket: RawFd, bytes: usize) -> bool {
    bytes <= option(socket, libc::SO_SNDBUF) as usize / 2
        && descriptor::count(socket, libc::TIOCOUTQ as _) == Some(0)
}

/// Sends nothing if the file cannot be mapped. Only the kernel reads the mapping, so no signal
/// is raised if the file shrinks.
fn send_mapped(to: RawFd, from: RawFd, at: usize, len: usize, flags: c_int) -> Reply {
    let (skip, access) = (at % PAGE, libc::PROT_READ as usize);
    let arguments = [0, skip + len, access, libc::MAP_PRIVATE as usize, from as usize, at - skip];
    // SAFETY: the kernel chooses the address, and nothing else knows of the mapping.
    unsafe {
        let Ok(start) = kernel::call(libc::SYS_mmap, arguments) else { return Ok(0) };
        let reply =
            kernel::call(libc::SYS_sendto, [to as usize, start + skip, len, flags as usize]);
        let _ = kernel::call(libc::SYS_munmap, [start, skip + len]);
        reply
    }
}
