//! One carrier's deadlines. They only ever notify.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::driver::Wheel;
use crate::sched::Priority;
use crate::sched::wait::{Signal, Wakeups};
use crate::sys::{Deadline, Lock, LockGuard};

#[derive(Clone, Copy)]
struct Alarm(NonNull<Signal>);

// SAFETY: any thread may notify a signal.
unsafe impl Send for Alarm {}

/// The lock is uncontended unless a roaming thread has moved, or a spare has taken over.
pub(super) struct Timers {
    wheel: Lock<Wheel<Alarm>>,
    /// No timer is due before this. Written under the lock.
    earliest: AtomicU64,
}

impl Timers {
    pub(super) fn new() -> Self {
        Self { wheel: Lock::new(Wheel::new()), earliest: AtomicU64::new(Deadline::NEVER.0) }
    }

    /// Returns a key, and whether whoever sleeps until the earliest deadline must think again.
    ///
    /// # Safety
    /// `signal` has no other notifier, and stays in place until it is notified or cancelled.
    pub(super) unsafe fn set(&self, signal: &Signal, deadline: Deadline) -> (u32, bool) {
        let mut wheel = self.wheel.lock();
        while wheel.is_full() {
            drop(wheel);
            Wheel::resize(&self.wheel);
            wheel = self.wheel.lock();
        }
        let sooner = deadline.0 < self.earliest.load(Relaxed);
        if sooner {
            self.earliest.store(deadline.0, Relaxed);
        }
        (wheel.insert(deadline, Alarm(signal.into())), sooner)
    }

    /// Afterwards the signal is left alone, whether or not it has been notified.
    ///
    /// # Safety
    /// `key` came from setting `signal` here, and is cancelled once.
    pub(super) unsafe fn cancel(&self, signal: &Signal, key: u32) {
        let mut wheel = self.wheel.lock();
        // Signals are notified under this lock, so the key is good exactly if this one has not been.
        if !signal.is_notified() {
            wheel.remove(key);
        }
        self.unlock_and_shrink(wheel);
    }

    /// How long the caller may sleep, unless a later [`set`](Self::set) says otherwise.
    pub(super) fn earliest(&self) -> Deadline {
        let wheel = self.wheel.lock();
        let earliest = wheel.earliest();
        self.earliest.store(earliest.0, Relaxed);
        earliest
    }

    #[inline]
    pub(super) fn may_be_due(&self, now: Deadline) -> bool {
        self.earliest.load(Relaxed) <= now.0
    }

    /// Wakes the threads whose deadlines have passed.
    #[inline]
    pub(super) fn expire(&self, now: Deadline) {
        if self.may_be_due(now) {
            let mut wakeups = Wakeups::new();
            let mut wheel = self.wheel.lock();
            // SAFETY: a waiter that has not seen its alarm notified cancels it, under this lock.
            wheel.expire(now, |alarm| unsafe {
                Signal::notify(alarm.0, &mut wakeups, Priority::Normal)
            });
            self.earliest.store(wheel.earliest().0, Relaxed);
            self.unlock_and_shrink(wheel);
        }
    }

    #[inline]
    fn unlock_and_shrink(&self, wheel: LockGuard<'_, Wheel<Alarm>>) {
        if wheel.is_oversized() {
            drop(wheel);
            Wheel::resize(&self.wheel);
        }
    }
}
