//! What decides how long a call may wait.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::Direction;
use crate::sys::Deadline;

/// A copy of the settings that the kernel would consult in a blocking call. Clones of a socket
/// share it, as they share the kernel's.
#[derive(Default)]
pub(crate) struct Modes {
    nonblocking: AtomicBool,
    /// Nanoseconds for each direction, or zero for no timeout.
    timeouts: [AtomicU64; 2],
}

impl Modes {
    pub(crate) fn is_nonblocking(&self) -> bool {
        self.nonblocking.load(Relaxed)
    }

    pub(crate) fn set_nonblocking(&self, nonblocking: bool) {
        self.nonblocking.store(nonblocking, Relaxed);
    }

    pub(super) fn has_timeout(&self) -> bool {
        self.timeouts.iter().any(|nanos| nanos.load(Relaxed) != 0)
    }

    pub(crate) fn set_timeout(&self, direction: Direction, timeout: Option<Duration>) {
        let nanos = timeout.map_or(0, |span| span.as_nanos().try_into().unwrap_or(u64::MAX));
        self.timeouts[direction as usize].store(nanos, Relaxed);
    }

    /// When a call that starts to wait now must give up.
    pub(crate) fn deadline(&self, direction: Direction) -> Deadline {
        if self.is_nonblocking() {
            return Deadline::PAST;
        }
        match self.timeouts[direction as usize].load(Relaxed) {
            0 => Deadline::NEVER,
            nanos => Deadline::after(Duration::from_nanos(nanos)),
        }
    }
}

/// Refuses a timeout of zero, as std does: to the kernel that means none.
pub(crate) fn check_timeout(timeout: Option<Duration>) -> io::Result<()> {
    if timeout == Some(Duration::ZERO) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "a timeout cannot be zero"));
    }
    Ok(())
}
