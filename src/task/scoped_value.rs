//! Values that are bound for the length of a call.

use std::fmt;

use crate::sched::marks::Key;

/// A key under which a call can leave a value for everything that it calls.
///
/// A binding lasts across parks, and [subtasks](super::Scope::fork) share it without a copy. So
/// does the closure of a [`blocking`](crate::blocking()) call. Other threads do not see it. A
/// [`Continuation`](crate::Continuation) keeps the bindings made inside it, and beyond those sees
/// the ones of whoever has resumed it.
///
/// ```
/// use parkway::task::{self, ScopedValue};
///
/// static USER: ScopedValue<String> = ScopedValue::new();
///
/// let greeting = USER.bind("ada".into(), || {
///     task::any(|scope| scope.fork(|| USER.try_with(|user| format!("hello {user}")).ok_or(())))
/// });
/// assert_eq!(greeting.unwrap(), "hello ada");
/// assert_eq!(USER.get(), None);
/// ```
///
/// A key is known by its address, so it cannot be a `const`:
///
/// ```compile_fail,E0716
/// # use parkway::task::ScopedValue;
/// const DEPTH: ScopedValue<u8> = ScopedValue::new();
/// DEPTH.get();
/// ```
pub struct ScopedValue<T>(Key<T>);

impl<T: Send + Sync + 'static> ScopedValue<T> {
    /// A key with nothing bound, for a `static`.
    #[must_use]
    pub const fn new() -> Self {
        Self(Key::new())
    }

    /// Calls `f` with `value` bound. An outer binding is hidden until `f` returns or unwinds.
    pub fn bind<R>(&'static self, value: T, f: impl FnOnce() -> R) -> R {
        self.0.bind(value, f)
    }

    /// Calls `f` with the value.
    ///
    /// # Panics
    /// If none is bound.
    #[inline]
    #[track_caller]
    pub fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        self.try_with(f).expect("a scoped value was read outside any call of its `bind`")
    }

    /// Calls `f` with the value, if one is bound.
    #[inline]
    pub fn try_with<R>(&'static self, f: impl FnOnce(&T) -> R) -> Option<R> {
        self.0.with(f)
    }

    /// A clone of the value, if one is bound.
    #[inline]
    #[must_use]
    pub fn get(&'static self) -> Option<T>
    where
        T: Clone,
    {
        self.try_with(T::clone)
    }
}

impl<T: Send + Sync + 'static> Default for ScopedValue<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for ScopedValue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedValue").finish_non_exhaustive()
    }
}
