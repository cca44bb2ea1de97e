//! What decides how long a call may wait.

use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::{Direction, file};

/// A copy of the settings that the kernel would consult in a blocking call. Clones of a socket
/// share it, as they share the kernel's. Once the descriptor is lent, the kernel is asked instead.
#[derive(Default)]
pub(crate) struct Modes {
    nonblocking: AtomicBool,
    /// One for each direction.
    timeouts: [Timeout; 2],
    /// Whether other code can reach the descriptor of any of the clones.
    pub(super) is_lent: AtomicBool,
    /// Whether `O_NONBLOCK` is still the one that a listener came with, which does not count.
    overlooks_flag: AtomicBool,
}

impl Modes {
    pub(crate) fn is_nonblocking(&self) -> bool {
        self.nonblocking.load(Relaxed)
    }

    pub(crate) fn set_nonblocking(&self, nonblocking: bool) {
        self.nonblocking.store(nonblocking, Relaxed);
        self.overlooks_flag.store(false, Relaxed);
    }

    pub(crate) fn overlook_flag(&self) {
        self.overlooks_flag.store(true, Relaxed);
    }

    /// Whether `fd`, which is lent, has an `O_NONBLOCK` that counts.
    pub(super) fn heeds_flag(modes: Option<&Self>, fd: RawFd) -> bool {
        let is_set = file::is_nonblocking(fd);
        match modes.map(|modes| &modes.overlooks_flag) {
            Some(overlooks) if overlooks.load(Relaxed) => {
                overlooks.fetch_and(is_set, Relaxed);
                false
            }
            _ => is_set,
        }
    }

    pub(crate) fn set_timeout(&self, direction: Direction, timeout: Option<Duration>) {
        self.timeouts[direction as usize].set(timeout);
    }

    pub(super) fn timeout(&self, direction: Direction) -> Option<Duration> {
        self.timeouts[direction as usize].get()
    }
}

/// A socket's timeout, if it has one: nanoseconds, or zero for none.
#[derive(Default)]
pub(crate) struct Timeout(AtomicU64);

impl Timeout {
    pub(crate) fn set(&self, timeout: Option<Duration>) {
        let nanos = timeout.map_or(0, |span| span.as_nanos().try_into().unwrap_or(u64::MAX));
        self.0.store(nanos, Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<Duration> {
        let nanos = self.0.load(Relaxed);
        (nanos != 0).then(|| Duration::from_nanos(nanos))
    }
}

/// Refuses a timeout of zero, as std does: to the kernel that means none.
pub(crate) fn check_timeout(timeout: Option<Duration>) -> io::Result<()> {
    if timeout == Some(Duration::ZERO) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "a timeout cannot be zero"));
    }
    Ok(())
}
