//! How the runtime's background threads sleep and are woken. It takes no lock and no memory.

use super::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use super::atomic::{AtomicBool, AtomicU32, fence};
use super::{Deadline, const_fn, futex_wait, futex_wake};

/// Wakes one OS thread. A notification that comes before the wait is kept, and several count as one.
pub(crate) struct Event {
    notified: AtomicU32,
    /// The waiter has asked to be [roused](Self::rouse).
    dormant: AtomicBool,
}

impl Event {
    const_fn! {
        pub(crate) const fn new() -> Self {
            Self { notified: AtomicU32::new(0), dormant: AtomicBool::new(false) }
        }
    }

    pub(crate) fn notify(&self) {
        // Release pairs with the swap in `wait`.
        if self.notified.swap(1, Release) == 0 {
            futex_wake(&self.notified);
        }
    }

    /// Blocks the OS thread until it is notified. Returns `false` if the deadline came first.
    pub(crate) fn wait(&self, deadline: Deadline) -> bool {
        while self.notified.swap(0, Acquire) == 0 {
            if !futex_wait(&self.notified, 0, deadline) {
                return false;
            }
        }
        true
    }

    /// Lets a waiter that polls stop polling. If `all_quiet` holds, the next [`rouse`](Self::rouse)
    /// notifies the waiter.
    pub(crate) fn go_dormant_if(&self, all_quiet: impl FnOnce() -> bool) -> bool {
        self.dormant.store(true, Relaxed);
        // Pairs with the fence before `rouse`: this sees the change, or that sees the flag.
        fence(SeqCst);
        let quiet = all_quiet();
        if !quiet {
            self.dormant.store(false, Relaxed);
        }
        quiet
    }

    /// Notifies a dormant waiter. The caller has ended the quiet, and then passed a `SeqCst` fence.
    #[inline]
    pub(crate) fn rouse(&self) {
        if self.dormant.load(Relaxed) && self.dormant.swap(false, Relaxed) {
            self.notify();
        }
    }
}
