//! The lock for the runtime's slow paths, whose holders allocate or make system calls.

use std::ops::{Deref, DerefMut};
use std::sync::{self, PoisonError};

use super::Critical;

/// std's mutex, but a virtual thread never unmounts while it waits for this one or holds it.
#[derive(Default)]
pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> impl DerefMut<Target = T> {
        let _critical = Critical::enter();
        Guard { inner: self.0.lock().unwrap_or_else(PoisonError::into_inner), _critical }
    }
}

struct Guard<'a, T> {
    // Fields are dropped in order.
    inner: sync::MutexGuard<'a, T>,
    _critical: Critical,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}
