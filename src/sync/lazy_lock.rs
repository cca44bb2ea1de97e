//! A value that is made at first use.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock as Cell;

use super::Once;
use crate::sys::const_fn;

/// A value that is made when it is first used: the counterpart of [`std::sync::LazyLock`].
///
/// The initializer may park. If it panics, so does every later use.
///
/// ```
/// use parkway::sync::LazyLock;
///
/// static SQUARES: LazyLock<Vec<u32>> = LazyLock::new(|| (0..10).map(|n| n * n).collect());
///
/// assert_eq!(SQUARES[7], 49);
/// ```
pub struct LazyLock<T, F = fn() -> T> {
    /// Only the thread that runs `once` initializes this, so std's cell never has to block.
    cell: Cell<T, F>,
    /// Matters only while `cell` has no value.
    once: Once,
}

impl<T, F: FnOnce() -> T> LazyLock<T, F> {
    const_fn! {
        /// Makes a value that `f` will compute.
        #[inline]
        pub const fn new(f: F) -> Self {
            Self { cell: Cell::new(f), once: Once::new() }
        }
    }

    /// The value, made now if need be, or waited for if another thread is making it.
    ///
    /// # Panics
    /// If the initializer panics, has panicked, or uses this value.
    #[inline]
    pub fn force(this: &Self) -> &T {
        Self::get(this).unwrap_or_else(|| {
            this.once.call_once_force(|_| _ = Cell::force(&this.cell));
            Cell::force(&this.cell)
        })
    }

    /// Like [`force`](Self::force), for changing the value.
    #[inline]
    pub fn force_mut(this: &mut Self) -> &mut T {
        Cell::force_mut(&mut this.cell)
    }
}

impl<T, F> LazyLock<T, F> {
    /// The value, if it has been made. This never waits.
    #[inline]
    pub fn get(this: &Self) -> Option<&T> {
        Cell::get(&this.cell)
    }

    /// The value, if it has been made.
    #[inline]
    pub fn get_mut(this: &mut Self) -> Option<&mut T> {
        Cell::get_mut(&mut this.cell)
    }
}

impl<T, F: FnOnce() -> T> Deref for LazyLock<T, F> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        Self::force(self)
    }
}

impl<T, F: FnOnce() -> T> DerefMut for LazyLock<T, F> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        Self::force_mut(self)
    }
}

impl<T: Default> Default for LazyLock<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}

impl<T: fmt::Debug, F> fmt::Debug for LazyLock<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.cell, f)
    }
}
