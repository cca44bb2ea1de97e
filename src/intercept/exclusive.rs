//! Calls that have no flag to keep them from blocking: `accept`, and I/O on a named pipe.
//!
//! `O_NONBLOCK` would do it, but other processes share that flag. So a thread checks that the file
//! is ready and then makes the blocking call, while no other virtual thread may do the same. An OS
//! thread or another process can still get there first. The call then blocks its carrier, as it
//! would without interception, and its result is the same.

use std::os::fd::RawFd;

use allocator_api2::vec::Vec;

use super::Reply;
use super::descriptor::{File, readiness};
use crate::driver::Mmap;
use crate::io::Direction;
use crate::sys::Mutex;

/// The calls that are being made, of which there is at most one for each OS thread. The memory is
/// mapped, because the caller may be an allocator that writes to a pipe.
static CALLS: Mutex<Vec<(File, Direction), Mmap>> = Mutex::new(Vec::new_in(Mmap));

/// Makes `call` if it will not wait, and otherwise says `EAGAIN`.
pub(super) fn if_ready(
    fd: RawFd,
    file: File,
    direction: Direction,
    call: impl FnOnce() -> Reply,
) -> Reply {
    let attempt = || if readiness(fd, direction) == 0 { Err(libc::EAGAIN) } else { call() };
    try_with(file, direction, attempt).unwrap_or(Err(libc::EAGAIN))
}

/// Runs `f`, which must not park, unless another thread is doing so for this file and direction.
pub(super) fn try_with<R>(file: File, direction: Direction, f: impl FnOnce() -> R) -> Option<R> {
    let call = (file, direction);
    let mut calls = CALLS.lock();
    if calls.contains(&call) {
        return None;
    }
    // Without memory the call is not exclusive, which at worst blocks a carrier.
    if calls.try_reserve(1).is_ok() {
        calls.push(call);
    }
    drop(calls);
    let result = f();
    CALLS.lock().retain(|other| *other != call);
    Some(result)
}
