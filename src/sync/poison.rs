//! Remembers that a panic began while a lock was held.

use std::sync::{LockResult, PoisonError};
use std::thread::panicking;

use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sys::const_fn;

/// The lock that owns the flag orders every access that matters, so all are relaxed.
pub(super) struct Poison(AtomicBool);

/// Whether the holder was already unwinding when it took the lock. If so it poisons nothing.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    unwinding: bool,
}

impl Entry {
    #[inline]
    pub(super) fn now() -> Self {
        Self { unwinding: cfg!(panic = "unwind") && panicking() }
    }
}

impl Poison {
    const_fn! {
        pub(super) const fn new() -> Self {
            Self(AtomicBool::new(false))
        }
    }

    #[inline]
    pub(super) fn leave(&self, entry: Entry) {
        if !entry.unwinding && Entry::now().unwinding {
            self.0.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn is_set(&self) -> bool {
        cfg!(panic = "unwind") && self.0.load(Relaxed)
    }

    pub(super) fn clear(&self) {
        self.0.store(false, Relaxed);
    }

    #[inline]
    pub(super) fn check<T>(&self, value: T) -> LockResult<T> {
        if self.is_set() { Err(PoisonError::new(value)) } else { Ok(value) }
    }
}
