//! The interrupted thread's side of an interrupt.

use std::time::Duration;

use super::Interrupted;
use crate::sched::marks::{self, Mark};
use crate::sched::state::Wake;
use crate::sched::{clock, current, wait};

/// Whether the calling thread has been [interrupted](super::Thread::interrupt). A long computation
/// can ask now and then. The flag stays set, and shows even inside [`uninterruptible`].
///
/// It is also `true` inside a [`timeout`](crate::task::timeout) that has run out, which then fails.
#[inline]
#[must_use]
pub fn is_interrupted() -> bool {
    current::me().state.has(Wake::Interrupt) || marks::out_of_time()
}

/// Clears the calling thread's interrupt flag, and returns what [`is_interrupted`] would have. A
/// [`timeout`](crate::task::timeout) that has run out cannot be cleared.
pub fn clear_interrupt() -> bool {
    current::me().state.take(Wake::Interrupt) || marks::out_of_time()
}

/// As [`sleep`](super::sleep), but ends early if the thread is interrupted.
///
/// # Errors
/// If the thread is interrupted before or during the sleep. The flag stays set.
pub fn sleep_interruptibly(dur: Duration) -> Result<(), Interrupted> {
    wait::sleep(clock::after(dur), true)
}

/// Runs `f` with interrupts held back, so that clean-up can use sockets and other calls that an
/// interrupt would fail. The flag is not cleared, and takes effect again afterwards.
///
/// ```
/// use parkway::thread;
/// use std::time::Duration;
///
/// let nap = || thread::sleep_interruptibly(Duration::from_millis(1));
/// thread::current().interrupt();
/// assert!(thread::uninterruptible(nap).is_ok());
/// assert!(nap().is_err());
/// ```
pub fn uninterruptible<T>(f: impl FnOnce() -> T) -> T {
    Mark::Shield.around(f)
}
