//! Running a few closures of different types side by side.

use std::panic;

use super::scope;
use sealed::Key;

/// Runs each of a tuple of closures on a virtual thread of its own, and returns the tuple of their
/// values. They may borrow, as in a [`scope`], and nothing cuts the wait for them short.
///
/// With [`task::try_join`](crate::task::try_join), a failure or an interrupt cancels the others.
///
/// # Panics
/// If a closure does, with the payload of the first in the tuple, once all have ended. Also if a
/// thread cannot be made.
///
/// ```
/// let text = "one two three";
/// let (words, loud) = parkway::thread::join((|| text.split(' ').count(), || text.to_uppercase()));
/// assert_eq!((words, &*loud), (3, "ONE TWO THREE"));
/// ```
#[track_caller]
pub fn join<C: Join>(closures: C) -> C::Output {
    closures.run(Key)
}

/// What [`join`] takes: a tuple of two to eight closures, which are `Send` and return values that are.
pub trait Join {
    /// The tuple of their values.
    type Output;

    #[doc(hidden)]
    #[track_caller]
    fn run(self, key: Key) -> Self::Output;
}

pub(crate) mod sealed {
    /// Other crates cannot name it, and so can neither call nor implement a method that takes it.
    #[derive(Debug)]
    pub struct Key;
}

/// Calls `$implement!` for each length of tuple. It gets each place's index and two type names.
macro_rules! for_each_tuple {
    ($implement:ident) => {
        for_each_tuple!($implement: [0 F0 T0] 1 F1 T1, 2 F2 T2, 3 F3 T3, 4 F4 T4, 5 F5 T5, 6 F6 T6, 7 F7 T7,);
    };
    ($implement:ident: [$($done:tt)*] $index:tt $closure:ident $value:ident, $($rest:tt)*) => {
        $implement!($($done)*, $index $closure $value);
        for_each_tuple!($implement: [$($done)*, $index $closure $value] $($rest)*);
    };
    ($implement:ident: [$($done:tt)*]) => {};
}
pub(crate) use for_each_tuple;

macro_rules! implement {
    ($($index:tt $closure:ident $value:ident),*) => {
        impl<$($closure: FnOnce() -> $value + Send, $value: Send),*> Join for ($($closure,)*) {
            type Output = ($($value,)*);

            fn run(self, _: Key) -> Self::Output {
                let outcomes = scope(|scope| {
                    let handles = ($(scope.spawn(self.$index),)*);
                    ($(handles.$index.join(),)*)
                });
                ($(outcomes.$index.unwrap_or_else(|payload| panic::resume_unwind(payload)),)*)
            }
        }
    };
}

for_each_tuple!(implement);
