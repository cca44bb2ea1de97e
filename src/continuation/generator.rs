//! Continuations as iterators.

use std::fmt;
use std::iter::FusedIterator;

use super::{Continuation, ScopedContinuation, Yielder};
use crate::stack::Stack;

/// An iterator over the values that a function suspends with, from any depth of calls.
///
/// It is a [`Continuation`] with no input and no result, and is dropped as one is. After its body has
/// returned or panicked it gives `None`.
///
/// ```
/// use parkway::Generator;
///
/// let fibonacci = Generator::new(|yielder| {
///     let (mut a, mut b) = (0_u64, 1);
///     loop {
///         yielder.suspend(a);
///         (a, b) = (b, a + b);
///     }
/// });
/// assert_eq!(fibonacci.take(6).collect::<Vec<_>>(), [0, 1, 1, 2, 3, 5]);
/// ```
///
/// For one that borrows, use [`Continuation::scope`], whose handle is an iterator too:
///
/// ```
/// use parkway::{Continuation, Yielder};
///
/// let text = String::from("lent, not moved");
/// let words = |yielder: &Yielder<(), _>, ()| text.split(' ').for_each(|w| yielder.suspend(w));
/// assert_eq!(Continuation::scope(words, |words| words.last()), Some("moved"));
/// ```
pub struct Generator<T>(Continuation<(), T, ()>);

impl<T: 'static> Generator<T> {
    /// Makes a generator on a pooled stack of at least 256 KiB. `body` starts at the first `next`.
    ///
    /// # Panics
    /// If no stack can be had.
    #[inline]
    #[track_caller]
    pub fn new(body: impl FnOnce(&Yielder<(), T>) + 'static) -> Self {
        Self(Continuation::new(|yielder, ()| body(yielder)))
    }

    /// As [`new`](Self::new), on the given stack.
    #[inline]
    pub fn with_stack(stack: Stack, body: impl FnOnce(&Yielder<(), T>) + 'static) -> Self {
        Self(Continuation::with_stack(stack, |yielder, ()| body(yielder)))
    }
}

impl<T> From<Continuation<(), T, ()>> for Generator<T> {
    fn from(continuation: Continuation<(), T, ()>) -> Self {
        Self(continuation)
    }
}

impl<T> Iterator for Generator<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        if self.0.is_done() { None } else { self.0.resume(()).yielded() }
    }
}

impl<T> FusedIterator for Generator<T> {}

impl<T> fmt::Debug for Generator<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Generator").field(&self.0).finish()
    }
}

impl<T> Iterator for ScopedContinuation<'_, (), T, ()> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        if self.is_done() { None } else { self.resume(()).yielded() }
    }
}

impl<T> FusedIterator for ScopedContinuation<'_, (), T, ()> {}
