//! Questions to the kernel about a descriptor, which need not be open. None of them waits.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;

use libc::{POLLIN, POLLOUT, POLLRDHUP, pollfd};

use super::Direction;
use super::socket_option::read_option;
use crate::sys::kernel;

pub(crate) fn status(fd: RawFd) -> Option<libc::stat> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: a call that succeeds has filled `status`.
    unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }
}

/// Tells open files apart. The duplicates of a socket or a pipe have equal ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity(pub(crate) u64);

impl Identity {
    pub(crate) fn of(fd: RawFd, status: &libc::stat) -> Self {
        match status.st_mode & libc::S_IFMT {
            libc::S_IFSOCK | libc::S_IFIFO => Self(1 << 62 | status.st_ino),
            // All eventfds have one inode, as do the masters of all terminals.
            _ => Self(1 << 61 | fd as u64),
        }
    }

    /// A socket's cookie is never used again, where the numbers of inodes wrap round.
    pub(crate) fn of_socket(fd: RawFd) -> Self {
        let mut cookie: [i64; 1] = [0];
        read_option(fd, libc::SO_COOKIE, &mut cookie);
        match cookie {
            [0] => status(fd).map_or(Self(0), |status| Self::of(fd, &status)),
            [cookie] => Self(cookie as u64),
        }
    }
}

/// The flags of the open file, which its duplicates share.
pub(crate) fn flags(fd: RawFd) -> Option<c_int> {
    // SAFETY: the command takes no argument.
    Some(unsafe { libc::fcntl(fd, libc::F_GETFL) }).filter(|&flags| flags != -1)
}

/// This does not fail for flags that the file has had, with or without `O_NONBLOCK`.
pub(crate) fn set_flags(fd: RawFd, flags: c_int) {
    // SAFETY: the command takes an integer.
    unsafe { libc::fcntl(fd, libc::F_SETFL, flags) };
}

pub(crate) fn is_nonblocking(fd: RawFd) -> bool {
    flags(fd).is_some_and(|flags| flags & libc::O_NONBLOCK != 0)
}

pub(crate) fn interest(direction: Direction) -> i16 {
    if direction == Direction::Read { POLLIN | POLLRDHUP } else { POLLOUT }
}

/// The flags that `poll` gives now, which are none if a call in `direction` would wait.
pub(crate) fn readiness(fd: RawFd, direction: Direction) -> i16 {
    let mut entry = pollfd { fd, events: interest(direction), revents: 0 };
    let mut zero = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let arguments = [&raw mut entry as usize, 1, &raw mut zero as usize, 0, 0, 0];
    // SAFETY: there is one entry and no signal mask. A signal fails only a call that finds nothing.
    unsafe { kernel::syscall(libc::SYS_ppoll, arguments) };
    entry.revents
}
