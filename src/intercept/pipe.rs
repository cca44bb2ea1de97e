//! The calls that take any descriptor. They park on pipes and sockets, and leave the rest to libc.

use std::ffi::{c_int, c_uint};
use std::os::fd::{AsRawFd, RawFd};

use libc::{EAGAIN, PIPE_BUF, iovec, loff_t};

use super::descriptor::{COST, File, Kind, Waits, check_blocking, readiness};
use super::transfer::{self, Buffers};
use super::{Reply, raw, turn};
use crate::poller::Direction::{self, Read, Write};
use crate::vthread;
use crate::wait::give_way;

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
            match attempt(fd, file, Read, buffers) {
                Err(EAGAIN) => {}
                reply => return Some(reply),
            }
            if let Err(errno) = waits.until_ready() {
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
        let attempt = |done: usize| buffers.after(done, |rest| attempt(fd, file, Write, rest));
        Some(transfer::transmit(fd, Kind::Pipe, buffers.len(), attempt))
    }
}

/// Reads or writes a pipe without waiting.
///
/// # Safety
/// `buffers` are valid for that, and the first of them is not empty if it is a write.
unsafe fn attempt(fd: RawFd, file: File, direction: Direction, buffers: Buffers<'_>) -> Reply {
    let (with_flags, plain) = match direction {
        Read => (libc::SYS_preadv2, libc::SYS_readv),
        Write => (libc::SYS_pwritev2, libc::SYS_writev),
    };
    let call = |number, list: &[iovec]| {
        let (no_offset, flags) = (usize::MAX, libc::RWF_NOWAIT as usize);
        let arguments = [fd as usize, list.as_ptr() as usize, list.len(), no_offset, 0, flags];
        // SAFETY: the caller's promise. The plain calls ignore the last three arguments.
        unsafe { raw(number, arguments) }
    };
    match call(with_flags, buffers.0) {
        // Named pipes do not take the flag, nor any before Linux 6.4.
        Err(libc::EOPNOTSUPP | libc::ENOSYS | libc::EPERM) => {}
        reply => return reply,
    }
    if check_blocking(fd, direction).is_err() {
        return call(plain, buffers.0);
    }
    let reply: Reply = turn::if_ready(fd, file, direction, || match buffers.0 {
        // A pipe that is ready promises room for only this much.
        [first, ..] if direction == Write && buffers.len() > PIPE_BUF => {
            call(plain, &[iovec { iov_len: first.iov_len.min(PIPE_BUF), ..*first }])
        }
        all => call(plain, all),
    });
    // No event follows an end that `poll` misses, so the turn is waited for. Its holder cannot be
    // blocked while the pipe is at its end.
    while reply == Err(EAGAIN) && direction == Read && seems_at_end(fd) {
        match turn::take(file, Read, || seems_at_end(fd).then(|| call(plain, buffers.0))) {
            Some(last) => return last.unwrap_or(reply),
            None => _ = vthread::yield_now(),
        }
    }
    reply
}

/// Whether a pipe is empty and has no writer. `poll` does not say so of a named one that has had
/// none since it was opened. `tee` does, and takes nothing out. But it says the same if another
/// reader empties the pipe during the call, so only the caller's own call can report the end.
fn seems_at_end(fd: RawFd) -> bool {
    std::io::pipe().is_ok_and(|(_reader, writer)| {
        let (to, flags) = (writer.as_raw_fd() as usize, libc::SPLICE_F_NONBLOCK as usize);
        // SAFETY: the call takes integers.
        unsafe { raw(libc::SYS_tee, [fd as usize, to, 1, flags, 0, 0]) == Ok(0) }
    })
}

/// Waits until both ends are ready. `std::io::copy` comes here if either is a pipe.
///
/// # Safety
/// The arguments are valid for `splice`.
pub(super) unsafe fn splice(
    (from, from_at): (RawFd, *mut loff_t),
    (to, to_at): (RawFd, *mut loff_t),
    len: usize,
    flags: c_uint,
) -> Option<Reply> {
    let ends = [(from, Read), (to, Write)];
    let blocks: bool = ends.iter().all(|&(fd, direction)| check_blocking(fd, direction).is_ok());
    if !blocks || len == 0 || flags & libc::SPLICE_F_NONBLOCK != 0 {
        return None;
    }
    let kinds: [Option<Kind>; 2] = ends.map(|(fd, _)| File::of(fd).map(|file| file.kind));
    if !kinds.contains(&Some(Kind::Pipe)) {
        return None;
    }
    give_way(COST);
    for ((fd, direction), kind) in ends.into_iter().zip(kinds) {
        let Some(kind) = kind else { continue };
        let mut waits = Waits::new(fd, direction, kind);
        while readiness(fd, direction) == 0 {
            if (direction, kind) == (Read, Kind::Pipe) && seems_at_end(fd) {
                break;
            }
            if let Err(errno) = waits.until_ready() {
                return Some(Err(errno));
            }
        }
    }
    let (from_at, to_at) = (from_at as usize, to_at as usize);
    let arguments = [from as usize, from_at, to as usize, to_at, len, flags as usize];
    // SAFETY: the caller's promise.
    Some(unsafe { raw(libc::SYS_splice, arguments) })
}
