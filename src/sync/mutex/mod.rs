//! A value behind a [`RawMutex`].

mod raw;

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{LockResult, TryLockError, TryLockResult};
use std::time::Duration;

pub(super) use raw::{Hold, RawMutex};

use super::poison::{Entry, Poison};
use super::wait_mode::{WaitMode, locking, locking_interruptibly, uncancelled};
use crate::sys::const_fn;
use crate::thread::Interrupted;

const KIND: &str = "Mutex";

/// A lock that lets one thread at a time reach a value: the counterpart of [`std::sync::Mutex`].
///
/// Its holder may park. Waiters are served in the order they came. A running thread may take the
/// lock ahead of them, but the first in line is overtaken for only about half a millisecond.
///
/// A panic that unwinds through a guard poisons the lock, and from then on the guard comes inside
/// a [`PoisonError`](super::PoisonError). The lock is not re-entrant: a thread that locks it twice
/// waits for itself.
///
/// ```
/// use parkway::sync::Mutex;
///
/// static NAMES: Mutex<Vec<&str>> = Mutex::new(Vec::new());
///
/// parkway::thread::spawn(|| NAMES.lock().unwrap().push("Ada")).join().unwrap();
/// assert_eq!(*NAMES.lock().unwrap(), ["Ada"]);
/// ```
// In this order, so that the address in a dump is the mutex's own.
#[repr(C)]
pub struct Mutex<T: ?Sized> {
    raw: RawMutex,
    poison: Poison,
    value: UnsafeCell<T>,
}

// SAFETY: only the one holder reaches the value, so sharing the lock at most moves the value
// between threads.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    const_fn! {
        /// Makes an unlocked mutex.
        #[inline]
        pub const fn new(value: T) -> Self {
            Self { raw: RawMutex::new(), poison: Poison::new(), value: UnsafeCell::new(value) }
        }
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock. The guard comes inside an error if the lock is poisoned.
    #[inline(always)]
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        self.guard(locking(|| uncancelled(self.raw.lock(KIND, WaitMode::Forever))), Entry::now())
    }

    /// Takes the lock if that needs no wait, and otherwise fails with
    /// [`WouldBlock`](TryLockError::WouldBlock).
    #[inline]
    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        locking(|| self.try_lock_now())
    }

    /// Like [`lock`](Self::lock), but fails with [`WouldBlock`](TryLockError::WouldBlock) once
    /// `timeout` has passed.
    pub fn lock_timeout(&self, timeout: Duration) -> TryLockResult<MutexGuard<'_, T>> {
        let wait = || self.raw.lock(KIND, WaitMode::after(timeout)).ok();
        let hold = locking(|| self.raw.try_lock().or_else(wait)).ok_or(TryLockError::WouldBlock)?;
        Ok(self.guard(hold, Entry::now())?)
    }

    /// Like [`lock`](Self::lock), but fails if this thread is interrupted, before or while it
    /// waits.
    pub fn lock_interruptibly(&self) -> Result<LockResult<MutexGuard<'_, T>>, Interrupted> {
        let hold = locking_interruptibly(|mode| self.raw.lock(KIND, mode))?;
        Ok(self.guard(hold, Entry::now()))
    }

    /// For the crate's own locks, which are no points of switching.
    #[inline]
    pub(crate) fn lock_without_yield(&self) -> LockResult<MutexGuard<'_, T>> {
        self.guard(uncancelled(self.raw.lock(KIND, WaitMode::Forever)), Entry::now())
    }

    /// Never yields, since `Debug` may run under std's lock on stdout.
    #[inline]
    fn try_lock_now(&self) -> TryLockResult<MutexGuard<'_, T>> {
        let hold = self.raw.try_lock().ok_or(TryLockError::WouldBlock)?;
        Ok(self.guard(hold, Entry::now())?)
    }

    /// `hold` has just come from `self.raw`.
    #[inline]
    fn guard(&self, hold: Hold, entry: Entry) -> LockResult<MutexGuard<'_, T>> {
        self.poison.check(MutexGuard { mutex: self, hold, entry, _not_send: PhantomData })
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Mutex");
        match self.try_lock_now() {
            Ok(guard) => fields.field("data", &guard),
            Err(TryLockError::Poisoned(error)) => fields.field("data", error.get_ref()),
            Err(TryLockError::WouldBlock) => fields.field("data", &"<locked>"),
        };
        fields.field("poisoned", &self.is_poisoned()).finish_non_exhaustive()
    }
}

/// Access to the value in a [`Mutex`], which is unlocked when this is dropped.
#[must_use = "the mutex is unlocked as soon as the guard is dropped"]
#[clippy::has_significant_drop]
pub struct MutexGuard<'a, T: ?Sized + 'a> {
    mutex: &'a Mutex<T>,
    hold: Hold,
    entry: Entry,
    _not_send: PhantomData<*const ()>,
}

// SAFETY: a shared guard gives out only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for MutexGuard<'_, T> {}

impl<'a, T: ?Sized> MutexGuard<'a, T> {
    /// Unlocks, and returns the way to lock again. Both holds count as one for poisoning.
    #[inline]
    pub(super) fn suspend(guard: Self) -> impl FnOnce() -> LockResult<Self> {
        let guard = ManuallyDrop::new(guard);
        let (mutex, entry) = (guard.mutex, guard.entry);
        mutex.raw.unlock(guard.hold);
        move || mutex.guard(uncancelled(mutex.raw.lock(KIND, WaitMode::Forever)), entry)
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock, and is borrowed exclusively.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T: ?Sized> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.mutex.poison.leave(self.entry);
        self.mutex.raw.unlock(self.hold);
    }
}

/// The methods and traits that `Mutex` and `RwLock` have in common, none of which takes the lock.
macro_rules! lock_impls {
    ($lock:ident: $($guard:ident),*) => {
        impl<T: ?Sized> $lock<T> {
            /// Whether a thread with exclusive access has panicked since the lock was made or last
            /// cleared.
            #[inline]
            pub fn is_poisoned(&self) -> bool {
                self.poison.is_set()
            }

            /// Declares the value sound again after a panic.
            #[inline]
            pub fn clear_poison(&self) {
                self.poison.clear();
            }

            /// Reaches the value without locking, which the exclusive borrow makes needless.
            pub fn get_mut(&mut self) -> LockResult<&mut T> {
                self.poison.check(self.value.get_mut())
            }
        }

        impl<T> $lock<T> {
            /// Takes the value out. It comes inside an error if the lock is poisoned.
            pub fn into_inner(self) -> LockResult<T> {
                self.poison.check(self.value.into_inner())
            }
        }

        impl<T: ?Sized> UnwindSafe for $lock<T> {}
        impl<T: ?Sized> RefUnwindSafe for $lock<T> {}

        impl<T> From<T> for $lock<T> {
            fn from(value: T) -> Self {
                Self::new(value)
            }
        }

        impl<T: Default> Default for $lock<T> {
            fn default() -> Self {
                Self::new(T::default())
            }
        }

        $(lock_impls!($guard as Debug); lock_impls!($guard as Display);)*
    };
    ($guard:ident as $format:ident) => {
        impl<T: ?Sized + fmt::$format> fmt::$format for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }
    };
}
pub(super) use lock_impls;

lock_impls!(Mutex: MutexGuard);
