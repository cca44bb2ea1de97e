//! `read`, `write` and their vectored forms, which take any descriptor. They park on sockets, on
//! pipes, and on the kernel's sources of events, such as eventfds and timerfds. Every other kind of
//! file is left to libc.

use std::ffi::c_int;
use std::io::Write as _;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{EAGAIN, EOPNOTSUPP, PIPE_BUF, S_IFIFO, S_IFSOCK, iovec};

use super::buffers::Buffers;
use super::descriptor::{self, Kind, check_blocking};
use super::transfer;
use crate::io::Direction::{self, Read, Write};
use crate::io::exclusive;
use crate::io::file::{Identity, status};
use crate::io::nowait::is_refusal;
use crate::io::socket_option::option;
use crate::sys::kernel::{self, Reply};

/// Which numbers were last seen as sockets. A wrong guess costs one system call, as a right one saves.
static WAS_SOCKET: [AtomicBool; 1 << 14] = [const { AtomicBool::new(false) }; _];

/// # Safety
/// The arguments are valid for `read` or `write`.
pub(super) unsafe fn single(
    direction: Direction,
    fd: RawFd,
    start: *const libc::c_void,
    len: usize,
) -> Option<Reply> {
    let buffer = [iovec { iov_base: start.cast_mut(), iov_len: len }];
    // SAFETY: the caller's promise.
    read_or_write(fd, unsafe { Buffers::of(direction, &buffer) })
}

/// # Safety
/// The arguments are valid for `readv` or `writev`.
pub(super) unsafe fn vectored(
    direction: Direction,
    fd: RawFd,
    list: *const iovec,
    count: c_int,
) -> Option<Reply> {
    // SAFETY: the caller's promise.
    read_or_write(fd, unsafe { Buffers::new(direction, list, count as usize) }?)
}

/// # Safety
/// The arguments are valid for `eventfd_read`.
pub(super) unsafe fn read_counter(fd: RawFd, value: *mut u64) -> Option<Reply> {
    // SAFETY: the caller's promise.
    let reply = unsafe { single(Read, fd, value.cast(), size_of::<u64>()) }?;
    // libc gives -1 for a short read too, and leaves `errno` alone.
    Some(reply.map(|count| if count == size_of::<u64>() { 0 } else { usize::MAX }))
}

fn read_or_write(fd: RawFd, buffers: Buffers<'_>) -> Option<Reply> {
    if !(1..=isize::MAX as usize).contains(&buffers.len()) {
        return None;
    }
    let was_socket = &WAS_SOCKET[fd as usize % WAS_SOCKET.len()];
    if was_socket.load(Relaxed) {
        match on_socket(fd, buffers) {
            Some(Err(libc::ENOTSOCK | libc::EBADF)) => was_socket.store(false, Relaxed),
            reply => return reply,
        }
    }
    let status = status(fd)?;
    match (status.st_mode & libc::S_IFMT, buffers.direction()) {
        (S_IFSOCK, _) => {
            was_socket.store(true, Relaxed);
            on_socket(fd, buffers)
        }
        // Sources of events have no type. Each event takes at least eight bytes.
        (0, Read) if buffers.len() < size_of::<u64>() => None,
        (0, Read) | (S_IFIFO, _) => on_other(fd, &status, buffers),
        _ => None,
    }
}

fn on_socket(fd: RawFd, buffers: Buffers<'_>) -> Option<Reply> {
    if buffers.direction() == Read {
        return transfer::receive(fd, 0, buffers.len(), || {
            buffers.socket_call(fd, libc::MSG_DONTWAIT)
        });
    }
    // The kernel makes each `write` a whole record.
    let flags = if option(fd, libc::SO_TYPE) == libc::SOCK_SEQPACKET { libc::MSG_EOR } else { 0 };
    Some(transfer::transmit(fd, Kind::Socket, buffers.len(), |done| {
        buffers.after(done, |rest| rest.socket_call(fd, transfer::sending(flags, done)))
    }))
}

fn on_other(fd: RawFd, status: &libc::stat, buffers: Buffers<'_>) -> Option<Reply> {
    let (direction, is_pipe) = (buffers.direction(), status.st_mode & libc::S_IFMT == S_IFIFO);
    let (file, mut is_known) = (Identity::of(fd, status), None);
    let mut can_park = || {
        *is_known
            .get_or_insert_with(|| check_blocking(fd, direction).is_ok() && is_told_by_poll(fd))
    };
    let mut attempt = |rest: Buffers<'_>| match rest.call_with_nowait(fd) {
        Err(EAGAIN) if !is_pipe && !can_park() => Err(EOPNOTSUPP),
        Err(errno) if is_refusal(errno) && !can_park() => Err(EOPNOTSUPP),
        Err(errno) if is_refusal(errno) => {
            // A pipe that is ready promises room for only `PIPE_BUF` bytes.
            let most = if direction == Write { PIPE_BUF } else { usize::MAX };
            let call = || rest.at_most(most, |part| part.call(fd));
            exclusive::if_ready(fd, file, direction, call).unwrap_or(Err(EAGAIN))
        }
        reply => reply,
    };
    let reply = match direction {
        Read => descriptor::run(fd, Read, Kind::Other, |call| match attempt(buffers) {
            Err(EAGAIN) => Err(call.after_failure()),
            reply => Ok(reply),
        }),
        Write => transfer::transmit(fd, Kind::Other, buffers.len(), |done| {
            buffers.after(done, &mut attempt)
        }),
    };
    (reply != Err(EOPNOTSUPP)).then_some(reply)
}

/// Whether `poll` says when a call would not wait. It misses the end of a named pipe that has had
/// no writer, a signalfd shows a poller only the poller's own signals, and some of the kernel's
/// objects can be read when it says that they cannot.
pub(super) fn is_told_by_poll(fd: RawFd) -> bool {
    const KNOWN: [&str; 4] =
        ["pipe:", "anon_inode:[eventfd]", "anon_inode:[timerfd]", "anon_inode:inotify"];
    let (mut path, mut name) = ([0_u8; 32], [0_u8; 32]);
    let _always_fits = write!(&mut path[..], "/proc/self/fd/{fd}");
    let (from, to) = (path.as_ptr() as usize, name.as_mut_ptr() as usize);
    // SAFETY: the path ends with a zero, and the kernel writes no more than there is room for.
    let _ = unsafe {
        kernel::call(libc::SYS_readlinkat, [libc::AT_FDCWD as usize, from, to, name.len()])
    };
    KNOWN.iter().any(|known| name.starts_with(known.as_bytes()))
}
