//! Waiting for room in a Unix socket.
//!
//! A shutdown of only that direction, at either end, fails a blocking write. But `poll` has no flag
//! for it, so epoll sends no event, and the writer has to try again from time to time.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::time::Duration;

use crate::sys::Deadline;
use crate::wait::Wait;

const RECHECK: Duration = Duration::from_millis(250);

pub(crate) fn is_unix_socket(fd: RawFd) -> bool {
    let (mut domain, mut size) = (libc::AF_UNSPEC, size_of::<c_int>() as libc::socklen_t);
    let value = (&raw mut domain).cast();
    // SAFETY: the kernel writes at most `size` bytes, and none on an error.
    unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_DOMAIN, value, &mut size) };
    domain == libc::AF_UNIX
}

/// The part of `wait` until the next try.
pub(crate) fn stint<'a>(wait: &'a Wait<'_>) -> Wait<'a> {
    wait.stint(Deadline::after(RECHECK))
}
