//! The calls of libc's after which a busy connection is no longer as it was remembered.
//!
//! Any caller may make them, a signal handler too. What they miss is found a little later.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};

use super::{CONNECTIONS, Connection};
use crate::intercept::gate;
use crate::io::file::Identity;
use crate::io::source::Source;
use crate::sched::current;

/// The duplicates of a socket share its modes, so changes are counted by socket and not by number.
/// Each word has a count in its high half, and in its low half that of the last socket to be changed.
/// Their number is prime, as the kernel gives each processor its cookies in runs of 4,096.
static COUNTS: [AtomicU64; 4093] = [const { AtomicU64::new(0) }; _];
static ARE_WATCHED: AtomicBool = AtomicBool::new(false);

#[inline]
fn counter(socket: Identity) -> &'static AtomicU64 {
    &COUNTS[socket.0 as usize % COUNTS.len()]
}

/// Moves after each change to the modes of `socket`, and to those of a few others.
#[inline]
pub(super) fn count(socket: Identity) -> u64 {
    // Acquire pairs with `modes_changed`, so that modes which are asked next are no older.
    counter(socket).load(Acquire)
}

/// The same, for a caller that is about to ask for the modes.
pub(super) fn watch(socket: Identity) -> u64 {
    ARE_WATCHED.store(true, Relaxed);
    // Pairs with the fence in `modes_changed`: the caller finds the new modes, or a later count.
    fence(SeqCst);
    count(socket)
}

/// Whether `socket` itself is known to have been changed since it had the count `before`.
pub(super) fn is_changed_since(socket: Identity, before: u64) -> bool {
    let now = count(socket);
    now != before && now as u32 == socket.0 as u32
}

/// Call this after changing how a read of `fd` waits or where it stops.
pub(in crate::intercept) fn modes_changed(fd: RawFd) {
    // A connection that is changed before each read is never worth learning.
    distrust(fd);
    fence(SeqCst);
    if ARE_WATCHED.load(Relaxed) {
        gate::keeping_errno(|| {
            let socket = Identity::of_socket(fd);
            let next = |word: u64| Some(((word >> 32) + 1) << 32 | u64::from(socket.0 as u32));
            counter(socket).fetch_update(SeqCst, Relaxed, next)
        });
    }
}

fn distrust(fd: RawFd) -> Option<&'static Connection> {
    let connection = CONNECTIONS.get(fd)?;
    if connection.standing.load(Relaxed) != 0 {
        connection.standing.store(0, Relaxed);
    }
    Some(connection)
}

/// Call this before `fd` is closed or replaced, when it has been made anew, or when it is no longer
/// busy.
pub(in crate::intercept) fn forget(fd: RawFd) {
    let Some(connection) = distrust(fd) else { return };
    // Otherwise the source is reset when the number is next trusted.
    if connection.socket.load(Relaxed) != 0 && gate::may_submit() {
        connection.socket.store(0, Relaxed);
        let reset = || Source::existing(fd).inspect(|source| source.reset(fd));
        gate::keeping_errno(|| current::intercepted(reset));
    }
}

#[cfg(all(
    target_env = "gnu",
    not(any(target_feature = "crt-static", parkway_asan, parkway_tsan))
))]
mod definitions {
    use std::ffi::{c_int, c_ulong};

    use super::{forget, modes_changed};
    use crate::sys::interpose::weak;
    use crate::sys::kernel::conclude;

    /// Returns the status of `call`, which may change the flags of `fd`.
    #[inline(always)]
    fn control(fd: c_int, sets_flags: bool, call: impl FnOnce() -> Option<c_int>) -> c_int {
        let status = call().unwrap_or_else(missing);
        if sets_flags && status == 0 {
            modes_changed(fd);
        }
        status
    }

    /// Returns the status of `call`, which may close `fd`.
    #[inline(always)]
    fn closing(fd: c_int, call: impl FnOnce() -> Option<c_int>) -> c_int {
        forget(fd);
        call().unwrap_or_else(missing)
    }

    #[cold]
    fn missing() -> c_int {
        conclude(Err(libc::ENOSYS)) as c_int
    }

    weak! {
        fn close(fd: c_int) -> c_int |next| = closing(fd, || Some(next?(fd)));
        fn dup2(from: c_int, fd: c_int) -> c_int |next| = closing(fd, || Some(next?(from, fd)));
        fn dup3(from: c_int, fd: c_int, flags: c_int) -> c_int |next|
            = closing(fd, || Some(next?(from, fd, flags)));
        fn ioctl(fd: c_int, request: c_ulong, argument: usize) -> c_int |next|
            = control(fd, request as u32 == libc::FIONBIO as u32, || Some(next?(fd, request, argument)));
        fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int |next|
            = control(fd, command == libc::F_SETFL, || Some(next?(fd, command, argument)));
        fn fcntl64(fd: c_int, command: c_int, argument: usize) -> c_int |next|
            = control(fd, command == libc::F_SETFL, || Some(next?(fd, command, argument)));
    }
}
