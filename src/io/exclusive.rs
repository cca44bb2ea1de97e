//! Calls that have no flag to keep them from blocking, such as `accept`.
//!
//! `O_NONBLOCK` would do it, but the file's other holders share that flag. So a thread checks that
//! the file is ready and then makes the blocking call, while no other thread that comes through
//! here may do the same. Another holder can still get there first. The call then blocks its OS
//! thread, as any call may, and its result is the same.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use allocator_api2::vec::Vec;
use nix::errno::Errno;

use super::Direction;
use super::call::Retry;
use super::file::{Identity, readiness};
use super::socket_option::option;
use crate::driver::Mmap;
use crate::sys::Mutex;

/// The calls that are being made, of which there is at most one for each OS thread. The memory is
/// mapped, because the caller may be an allocator that writes to a pipe.
static CALLS: Mutex<Vec<(Identity, Direction), Mmap>> = Mutex::new(Vec::new_in(Mmap));

/// Makes `call`, which must neither park nor unwind, if it will not wait.
pub(crate) fn if_ready<R>(
    fd: RawFd,
    file: Identity,
    direction: Direction,
    call: impl FnOnce() -> R,
) -> Result<R, Retry> {
    let (key, is_ready) = ((file, direction), || readiness(fd, direction) != 0);
    let mut calls = CALLS.lock();
    if calls.contains(&key) {
        drop(calls);
        // No event will announce what the other thread leaves.
        return Err(if is_ready() { Retry::AfterPause } else { Retry::OnEvent });
    }
    // Without memory the call is not exclusive, which at worst blocks an OS thread.
    if calls.try_reserve(1).is_ok() {
        calls.push(key);
    }
    drop(calls);
    let result = is_ready().then(call);
    CALLS.lock().retain(|other| *other != key);
    result.ok_or(Retry::OnEvent)
}

/// One attempt at `accept` on a descriptor that may block. The first also fails where the kernel's
/// call would before it waits.
pub(crate) fn try_accept<R, E: From<Errno>>(
    fd: RawFd,
    listener: Identity,
    is_first: bool,
    mut accept: impl FnMut() -> Result<R, E>,
) -> Result<Result<R, E>, Retry> {
    match if_ready(fd, listener, Direction::Read, &mut accept) {
        Err(_) if is_first && option(fd, libc::SO_ACCEPTCONN) == 0 => Ok(accept()),
        Err(_) if is_first && !has_free_descriptor(fd) => Ok(Err(Errno::EMFILE.into())),
        outcome => outcome,
    }
}

fn has_free_descriptor(open: RawFd) -> bool {
    // SAFETY: the command takes an integer, and gives a descriptor that nothing else owns.
    unsafe {
        let duplicate = Errno::result(libc::fcntl(open, libc::F_DUPFD_CLOEXEC, 0));
        duplicate.map(|fd| OwnedFd::from_raw_fd(fd)).is_ok()
    }
}
