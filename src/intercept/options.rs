//! Two socket options that change how a call waits, and that are too rare to ask the kernel about
//! in every call. So `setsockopt` is watched for them.

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use libc::socklen_t;

use super::busy;
use super::entry::entry_points;
use crate::io::Direction;
use crate::io::file::Identity;
use crate::io::socket_option::option;

entry_points! {
    wrapping {
        fn setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_void, size: socklen_t) -> c_int
            = set;
    }
}

/// From the kernel's `asm-generic/socket.h`. The `libc` crate lacks them for musl.
const SO_RCVTIMEO_NEW: c_int = 66;
const SO_SNDTIMEO_NEW: c_int = 67;

/// Whether any socket has been given `SO_RCVLOWAT`.
static HAS_LOW_MARKS: AtomicBool = AtomicBool::new(false);

/// The latest sockets to be given a negative timeout, with the direction in the lowest bit. Such a
/// socket never waits, but the kernel reports its timeout as it does that of one which has none.
static IMPATIENT: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; _];
/// How many have been put there.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// `next` is libc's `setsockopt`, and the other arguments are valid for it.
unsafe fn set(
    next: unsafe extern "C" fn(c_int, c_int, c_int, *const c_void, socklen_t) -> c_int,
    fd: RawFd,
    level: c_int,
    name: c_int,
    value: *const c_void,
    size: socklen_t,
) -> c_int {
    // SAFETY: the caller's promise.
    let status = unsafe { next(fd, level, name, value, size) };
    let direction = match (status, level, name) {
        (0, libc::SOL_SOCKET, libc::SO_RCVTIMEO | SO_RCVTIMEO_NEW) => Direction::Read,
        (0, libc::SOL_SOCKET, libc::SO_SNDTIMEO | SO_SNDTIMEO_NEW) => Direction::Write,
        (0, libc::IPPROTO_TCP, libc::TCP_ULP) => {
            busy::changes::modes_changed(fd);
            return status;
        }
        (0, libc::SOL_SOCKET, libc::SO_RCVLOWAT) => {
            HAS_LOW_MARKS.store(true, Relaxed);
            return status;
        }
        _ => return status,
    };
    places(fd, direction).for_each(|place| place.store(0, Relaxed));
    // SAFETY: the kernel has just read a time from there, which starts with its seconds.
    if unsafe { value.cast::<i64>().read_unaligned() } < 0 {
        IMPATIENT[COUNT.fetch_add(1, Relaxed) % IMPATIENT.len()].store(key(fd, direction), Relaxed);
    }
    if direction == Direction::Read {
        busy::changes::modes_changed(fd);
    }
    status
}

fn key(fd: RawFd, direction: Direction) -> u64 {
    Identity::of_socket(fd).0 << 1 | direction as u64
}

fn places(fd: RawFd, direction: Direction) -> impl Iterator<Item = &'static AtomicU64> {
    let used = &IMPATIENT[..COUNT.load(Relaxed).min(IMPATIENT.len())];
    let key = (!used.is_empty()).then(|| key(fd, direction));
    used.iter().filter(move |place| Some(place.load(Relaxed)) == key)
}

pub(super) fn has_negative_timeout(fd: RawFd, direction: Direction) -> bool {
    places(fd, direction).next().is_some()
}

/// Whether a read waits for more than one byte, which only the kernel's own call does.
#[inline]
pub(super) fn has_low_mark(fd: RawFd) -> bool {
    HAS_LOW_MARKS.load(Relaxed) && option(fd, libc::SO_RCVLOWAT) > 1
}
