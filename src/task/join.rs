//! A scope for a few subtasks of different types.

use super::{Builder, Error};
use crate::thread::join::for_each_tuple;
use crate::thread::join::sealed::Key;

/// Runs each of a tuple of closures as a subtask, and returns the tuple of their values. It is
/// [`all`](super::all) for values of different types: the first to fail cancels the rest.
///
/// For closures that cannot fail, there is [`thread::join`](crate::thread::join()).
///
/// # Errors
/// That failure, or whatever else cancelled the scope first.
///
/// # Panics
/// If a closure does, with its payload, once all have ended.
///
/// ```
/// use std::{fs, io};
///
/// let (name, is_folder) = parkway::task::try_join((
///     || fs::read_to_string("/proc/self/comm"),
///     || Ok(fs::metadata("/proc")?.is_dir()),
/// ))?;
/// assert!(!name.is_empty() && is_folder);
/// # io::Result::Ok(())
/// ```
#[track_caller]
pub fn try_join<C: TryJoin<E>, E>(closures: C) -> Result<C::Output, Error<E>> {
    Builder::new().try_join(closures)
}

impl Builder {
    /// As [`task::try_join`](try_join).
    #[track_caller]
    pub fn try_join<C: TryJoin<E>, E>(self, closures: C) -> Result<C::Output, Error<E>> {
        closures.run(self, Key)
    }
}

/// What [`try_join`] takes: a tuple of two to eight closures, each of which returns a `Result` whose
/// error is `E`. The closures and their results are `Send`.
pub trait TryJoin<E> {
    /// The tuple of their values.
    type Output;

    #[doc(hidden)]
    #[track_caller]
    fn run(self, builder: Builder, key: Key) -> Result<Self::Output, Error<E>>;
}

macro_rules! implement {
    ($($index:tt $closure:ident $value:ident),*) => {
        impl<E: Send, $($closure, $value: Send),*> TryJoin<E> for ($($closure,)*)
        where
            $($closure: FnOnce() -> Result<$value, E> + Send),*
        {
            type Output = ($($value,)*);

            fn run(self, builder: Builder, _: Key) -> Result<Self::Output, Error<E>> {
                let mut values = ($(None::<$value>,)*);
                builder.all(|scope| {
                    $(scope.fork(|| (self.$index)().map(|value| values.$index = Some(value)));)*
                })?;
                Ok(($(values.$index.expect("every subtask has succeeded"),)*))
            }
        }
    };
}

for_each_tuple!(implement);
