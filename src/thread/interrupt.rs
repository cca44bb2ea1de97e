//! The interrupted thread's side of an interrupt.

use std::time::Duration;

use super::{Interrupted, Thread};
use crate::sys::Deadline;
use crate::vthread::current;
use crate::vthread::state::Wake;
use crate::wait;

/// Whether the calling thread has been [interrupted](Thread::interrupt). A long computation can ask
/// now and then. The flag stays set, and shows even inside [`uninterruptible`].
#[inline]
#[must_use]
pub fn is_interrupted() -> bool {
    current::me().state.has(Wake::Interrupt)
}

/// Clears the calling thread's interrupt flag, and returns whether it was set.
pub fn clear_interrupt() -> bool {
    current::me().state.take(Wake::Interrupt)
}

/// As [`sleep`](super::sleep), but ends early if the thread is interrupted.
///
/// # Errors
/// If the thread is interrupted before or during the sleep. The flag stays set.
pub fn sleep_interruptibly(dur: Duration) -> Result<(), Interrupted> {
    wait::sleep(Deadline::after(dur), true)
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
    struct Shield(Thread);

    impl Drop for Shield {
        fn drop(&mut self) {
            // Another thread may be here, if `f` suspended a continuation. It must leave the count
            // of the first alone.
            let me = current::me();
            if me.as_raw() == self.0.as_raw() {
                me.shields.set(me.shields.get() - 1);
            }
        }
    }

    let shield = Shield(super::current());
    let shields = &shield.0.control().shields;
    shields.set(shields.get() + 1);
    f()
}
