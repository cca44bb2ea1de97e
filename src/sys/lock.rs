//! The lock around the runtime's own short critical sections.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Critical;
use super::backoff::Backoff;

/// A spin lock: one read-modify-write to take and a plain store to release, half the cost of a
/// futex lock. Its holder must not park, block or run users' code.
pub(crate) struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the flag lets one OS thread at a time reach the value.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> LockGuard<'_, T> {
        let _critical = Critical::enter();
        // Acquire pairs with the release in the guard's drop.
        if self.held.swap(true, Acquire) {
            contend(&self.held);
        }
        LockGuard { lock: self, _exclusive: PhantomData, _critical }
    }
}

#[cold]
fn contend(held: &AtomicBool) {
    let mut backoff = Backoff::default();
    while held.load(Relaxed) || held.swap(true, Acquire) {
        backoff.snooze();
    }
}

/// Holds a [`Lock`] until dropped.
pub(crate) struct LockGuard<'a, T> {
    lock: &'a Lock<T>,
    _exclusive: PhantomData<&'a mut T>,
    _critical: Critical,
}

impl<'a, T> LockGuard<'a, T> {
    #[inline]
    pub(crate) fn source(&self) -> &'a Lock<T> {
        self.lock
    }

    /// Leaves the lock held, for other code on this OS thread to release.
    #[inline(always)]
    pub(crate) fn hand_over(self) -> Unlock {
        let this = ManuallyDrop::new(self);
        // SAFETY: the guard is not used or dropped again.
        let _critical = unsafe { ptr::read(&this._critical) };
        Unlock(NonNull::from(&this.lock.held))
    }
}

/// The duty to release a [`Lock`], without the right to its value.
#[derive(Clone, Copy)]
pub(crate) struct Unlock(NonNull<AtomicBool>);

impl Unlock {
    /// # Safety
    /// The lock is still in place, and no copy of this has been used.
    #[inline(always)]
    pub(crate) unsafe fn release(self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ref() }.store(false, Release);
    }
}

impl<T> Deref for LockGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for LockGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock, and is borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for LockGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.held.store(false, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::Lock;

    #[test]
    fn no_update_is_lost_with_more_threads_than_cores() {
        let total = Lock::new(0_u64);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..50_000).for_each(|_| *total.lock() += 1));
            }
        });
        assert_eq!(*total.lock(), 400_000);
    }
}
