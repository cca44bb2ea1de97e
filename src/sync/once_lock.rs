//! A value that is set once.

use std::fmt;

use super::Once;
use super::wait_mode::maybe_yield;
use crate::sys::const_fn;

/// A cell that is written once and then read without locking: the counterpart of
/// [`std::sync::OnceLock`]. The initializer may park.
///
/// ```
/// use parkway::sync::OnceLock;
///
/// static PORT: OnceLock<u16> = OnceLock::new();
///
/// parkway::thread::spawn(|| PORT.set(8080));
/// assert_eq!(*PORT.wait(), 8080);
/// assert_eq!(*PORT.get_or_init(|| 80), 8080);
/// ```
pub struct OnceLock<T> {
    /// Only the thread that runs `once` writes here, so std's cell never has to block.
    value: std::sync::OnceLock<T>,
    /// Matters only while `value` is empty.
    once: Once,
}

impl<T> OnceLock<T> {
    const_fn! {
        /// Makes an empty cell.
        #[must_use]
        #[inline]
        pub const fn new() -> Self {
            Self { value: std::sync::OnceLock::new(), once: Once::new() }
        }
    }

    /// The value, if it has been set. This never waits, but now and then yields if the cell is
    /// empty, so that a thread that polls it lets the one that will set it run.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get().or_else(|| {
            maybe_yield();
            None
        })
    }

    /// The value, if it has been set.
    #[inline]
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.get_mut()
    }

    /// Waits until the value has been set.
    #[inline]
    pub fn wait(&self) -> &T {
        self.get_after(|| self.once.wait_force())
    }

    /// Sets the value, or gives `value` back if there is one. It waits for a running initializer.
    #[inline]
    pub fn set(&self, value: T) -> Result<(), T> {
        let mut unused = Some(value);
        self.get_or_init(|| unused.take().expect("an initializer runs once"));
        unused.map_or(Ok(()), Err)
    }

    /// The value, made by `f` if there is none. Of the threads that ask at once, one runs its `f`
    /// and the others wait. If `f` panics, the cell stays empty.
    ///
    /// # Panics
    /// If `f` initializes or waits for this cell.
    #[inline]
    pub fn get_or_init<F: FnOnce() -> T>(&self, f: F) -> &T {
        self.get_after(|| self.once.call_once_force(|_| _ = self.value.get_or_init(f)))
    }

    /// Takes the value out, if it has been set.
    #[inline]
    pub fn into_inner(self) -> Option<T> {
        self.value.into_inner()
    }

    /// Takes the value out and leaves the cell empty.
    #[inline]
    pub fn take(&mut self) -> Option<T> {
        self.once = Once::new();
        self.value.take()
    }

    #[inline]
    fn get_after(&self, complete: impl FnOnce()) -> &T {
        self.value.get().unwrap_or_else(|| {
            complete();
            self.value.get().expect("the value is set before the Once completes")
        })
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> Self {
        Self { value: value.into(), once: Once::new() }
    }
}

impl<T: Clone> Clone for OnceLock<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), once: Once::new() }
    }
}

impl<T: PartialEq> PartialEq for OnceLock<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Eq> Eq for OnceLock<T> {}

impl<T: fmt::Debug> fmt::Debug for OnceLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}
