//! One carrier's deadlines. They only ever notify.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::driver::Wheel;
use crate::sched::Turn;
use crate::sched::wait::{Signal, Wakeups};
use crate::sys::{Deadline, Lock, LockGuard};

#[derive(Clone, Copy)]
struct Alarm(NonNull<Signal>);

// SAFETY: any thread may notify a signal.
unsafe impl Send for Alarm {}

/// The lock is uncontended unless a roaming thread has moved, or a spare has taken over.
pub(crate) struct Timers {
    wheel: Lock<Wheel<Alarm>>,
    /// No timer is due before this. Written under the lock.
    earliest: AtomicU64,
}

impl Timers {
    pub(crate) fn new() -> Self {
        Self { wheel: Lock::new(Wheel::new()), earliest: AtomicU64::new(Deadline::NEVER.0) }
    }

    /// Returns a key, and whether whoever sleeps until the earliest deadline must think again.
    ///
    /// # Safety
    /// As for [`Alarms::set`](crate::sched::Alarms::set).
    pub(crate) unsafe fn set(&self, signal: &Signal, deadline: Deadline) -> (u32, bool) {
        let mut wheel = self.wheel.lock();
        while wheel.is_full() {
            drop(wheel);
            Wheel::resize(&self.wheel);
            wheel = self.wheel.lock();
        }
        let sooner: bool = deadline.0 < self.earliest.load(Relaxed);
        if sooner {
            self.earliest.store(deadline.0, Relaxed);
        }
        (wheel.insert(deadline, Alarm(signal.into())), sooner)
    }

    /// # Safety
    /// As for [`Alarms::cancel`](crate::sched::Alarms::cancel).
    pub(crate) unsafe fn cancel(&self, signal: &Signal, key: u32) {
        let mut wheel = self.wheel.lock();
        // Signals are notified under this lock, so the key is good exactly if this one has not been.
        if !signal.is_notified() {
            wheel.remove(key);
        }
        self.unlock_and_shrink(wheel);
    }

    /// How long the caller may sleep, unless a later [`set`](Self::set) says otherwise.
    pub(crate) fn earliest(&self) -> Deadline {
        let wheel = self.wheel.lock();
        let earliest: Deadline = wheel.earliest();
        self.earliest.store(earliest.0, Relaxed);
        earliest
    }

    #[inline]
    pub(crate) fn may_be_due(&self, now: Deadline) -> bool {
        self.earliest.load(Relaxed) <= now.0
    }

    /// Wakes the threads whose deadlines have passed.
    #[inline]
    pub(crate) fn expire(&self, now: Deadline) {
        if self.may_be_due(now) {
            let mut wakeups = Wakeups::new();
            let mut wheel = self.wheel.lock();
            // SAFETY: a waiter that has not seen its alarm notified cancels it, under this lock.
            wheel.expire(now, |alarm| unsafe { Signal::notify(alarm.0, &mut wakeups, Turn::Last) });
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
