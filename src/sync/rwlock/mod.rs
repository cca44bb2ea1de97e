//! A value behind a [`RawRwLock`].

mod raw;

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::{LockResult, TryLockError, TryLockResult};
use std::time::Duration;

use super::mutex::{Hold, lock_impls};
use super::poison::{Entry, Poison};
use super::wait_mode::{WaitMode, locking, locking_interruptibly, uncancelled};
use crate::sys::const_fn;
use crate::thread::Interrupted;
use raw::RawRwLock;

/// A lock that admits many readers or one writer: the counterpart of [`std::sync::RwLock`].
///
/// Its holders may park. Readers and writers take turns, so neither starves: a waiting writer
/// holds back new readers, and those all enter before the next writer does. It follows that a
/// thread that reads twice deadlocks if a writer comes in between.
///
/// A panic that unwinds through a write guard poisons the lock, and from then on guards come
/// inside a [`PoisonError`](super::PoisonError).
///
/// ```
/// use parkway::sync::RwLock;
///
/// let routes = RwLock::new(vec!["/"]);
/// routes.write().unwrap().push("/health");
/// let (first, second) = (routes.read().unwrap(), routes.read().unwrap());
/// assert_eq!(first.len() + second.len(), 4);
/// ```
// In this order, so that the address in a dump is the lock's own.
#[repr(C)]
pub struct RwLock<T: ?Sized> {
    raw: RawRwLock,
    poison: Poison,
    value: UnsafeCell<T>,
}

// SAFETY: readers share `&T` between threads, and a writer's `&mut T` can move the value.
unsafe impl<T: ?Sized + Send + Sync> Sync for RwLock<T> {}

impl<T> RwLock<T> {
    const_fn! {
        /// Makes an unlocked lock.
        #[inline]
        pub const fn new(value: T) -> Self {
            Self { raw: RawRwLock::new(), poison: Poison::new(), value: UnsafeCell::new(value) }
        }
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits for shared access.
    #[inline]
    pub fn read(&self) -> LockResult<RwLockReadGuard<'_, T>> {
        locking(|| uncancelled(self.raw.read(WaitMode::Forever)));
        self.poison.check(self.read_guard())
    }

    /// Takes shared access if that needs no wait, and otherwise fails with
    /// [`WouldBlock`](TryLockError::WouldBlock).
    #[inline]
    pub fn try_read(&self) -> TryLockResult<RwLockReadGuard<'_, T>> {
        locking(|| self.try_read_now())
    }

    /// Like [`read`](Self::read), but fails with [`WouldBlock`](TryLockError::WouldBlock) once
    /// `timeout` has passed.
    pub fn read_timeout(&self, timeout: Duration) -> TryLockResult<RwLockReadGuard<'_, T>> {
        if !locking(|| self.raw.try_read() || self.raw.read(WaitMode::after(timeout)).is_ok()) {
            return Err(TryLockError::WouldBlock);
        }
        Ok(self.poison.check(self.read_guard())?)
    }

    /// Like [`read`](Self::read), but fails if this thread is interrupted, before or while it
    /// waits.
    pub fn read_interruptibly(&self) -> Result<LockResult<RwLockReadGuard<'_, T>>, Interrupted> {
        locking_interruptibly(|mode| self.raw.read(mode))?;
        Ok(self.poison.check(self.read_guard()))
    }

    /// Waits for exclusive access.
    #[inline]
    pub fn write(&self) -> LockResult<RwLockWriteGuard<'_, T>> {
        self.write_guard(locking(|| uncancelled(self.raw.write(WaitMode::Forever))))
    }

    /// Takes exclusive access if that needs no wait, and otherwise fails with
    /// [`WouldBlock`](TryLockError::WouldBlock).
    #[inline]
    pub fn try_write(&self) -> TryLockResult<RwLockWriteGuard<'_, T>> {
        Ok(self.write_guard(locking(|| self.raw.try_write()).ok_or(TryLockError::WouldBlock)?)?)
    }

    /// Like [`write`](Self::write), but fails with [`WouldBlock`](TryLockError::WouldBlock) once
    /// `timeout` has passed.
    pub fn write_timeout(&self, timeout: Duration) -> TryLockResult<RwLockWriteGuard<'_, T>> {
        let wait = || self.raw.write(WaitMode::after(timeout)).ok();
        let hold =
            locking(|| self.raw.try_write().or_else(wait)).ok_or(TryLockError::WouldBlock)?;
        Ok(self.write_guard(hold)?)
    }

    /// Like [`write`](Self::write), but fails if this thread is interrupted, before or while it
    /// waits.
    pub fn write_interruptibly(&self) -> Result<LockResult<RwLockWriteGuard<'_, T>>, Interrupted> {
        Ok(self.write_guard(locking_interruptibly(|mode| self.raw.write(mode))?))
    }

    /// Never yields, since `Debug` may run under std's lock on stdout.
    #[inline]
    fn try_read_now(&self) -> TryLockResult<RwLockReadGuard<'_, T>> {
        if !self.raw.try_read() {
            return Err(TryLockError::WouldBlock);
        }
        Ok(self.poison.check(self.read_guard())?)
    }

    /// This thread has just entered `self.raw` as a reader.
    #[inline]
    fn read_guard(&self) -> RwLockReadGuard<'_, T> {
        let value = NonNull::new(self.value.get()).expect("a field's address is not null");
        RwLockReadGuard { value, raw: &self.raw }
    }

    /// `hold` has just come from `self.raw`.
    #[inline]
    fn write_guard(&self, hold: Hold) -> LockResult<RwLockWriteGuard<'_, T>> {
        let entry = Entry::now();
        self.poison.check(RwLockWriteGuard { lock: self, hold, entry, _not_send: PhantomData })
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("RwLock");
        match self.try_read_now() {
            Ok(guard) => fields.field("data", &guard),
            Err(TryLockError::Poisoned(error)) => fields.field("data", error.get_ref()),
            Err(TryLockError::WouldBlock) => fields.field("data", &format_args!("<locked>")),
        };
        fields.field("poisoned", &self.is_poisoned()).finish_non_exhaustive()
    }
}

/// Shared access to the value in a [`RwLock`], which ends when this is dropped.
#[must_use = "the lock is released as soon as the guard is dropped"]
#[clippy::has_significant_drop]
pub struct RwLockReadGuard<'a, T: ?Sized + 'a> {
    /// Not a reference, which would have to stay valid to the end of a function that drops the
    /// guard; nor the lock, which would make the guard invariant.
    value: NonNull<T>,
    raw: &'a RawRwLock,
}

// SAFETY: the guard gives out only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for RwLockReadGuard<'_, T> {}
impl<T: ?Sized + RefUnwindSafe> UnwindSafe for RwLockReadGuard<'_, T> {}
impl<T: ?Sized + RefUnwindSafe> RefUnwindSafe for RwLockReadGuard<'_, T> {}

impl<T: ?Sized> Deref for RwLockReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard borrows the lock that owns the value, and keeps writers out.
        unsafe { self.value.as_ref() }
    }
}

impl<T: ?Sized> Drop for RwLockReadGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.raw.unlock_read();
    }
}

/// Exclusive access to the value in a [`RwLock`], which ends when this is dropped.
#[must_use = "the lock is released as soon as the guard is dropped"]
#[clippy::has_significant_drop]
pub struct RwLockWriteGuard<'a, T: ?Sized + 'a> {
    lock: &'a RwLock<T>,
    hold: Hold,
    entry: Entry,
    _not_send: PhantomData<*const ()>,
}

// SAFETY: a shared guard gives out only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for RwLockWriteGuard<'_, T> {}

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    /// Turns exclusive access into shared access, with no writer in between. Waiting readers enter.
    pub fn downgrade(guard: Self) -> RwLockReadGuard<'a, T> {
        let guard = ManuallyDrop::new(guard);
        guard.lock.raw.downgrade(guard.hold);
        guard.lock.read_guard()
    }
}

impl<T: ?Sized> Deref for RwLockWriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard keeps everybody else out.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: ?Sized> DerefMut for RwLockWriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard keeps everybody else out, and is borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T: ?Sized> Drop for RwLockWriteGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.poison.leave(self.entry);
        self.lock.raw.unlock_write(self.hold);
    }
}

lock_impls!(RwLock: RwLockReadGuard, RwLockWriteGuard);
