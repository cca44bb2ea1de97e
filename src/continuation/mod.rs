//! Continuations: functions on stacks of their own, which can be suspended, nested and unwound.
//! Nothing here knows about threads.
//!
//! `raw` has the switch and all that it needs to be safe. `owned` and `scope` are the two ways to
//! hold a continuation, and `yielder` is its body's handle.

mod owned;
mod raw;
mod scope;
mod yielder;

pub(crate) use crate::stack::chain::{self, pinned};
pub use owned::Continuation;
pub(crate) use raw::resumer_of;
pub use scope::ScopedContinuation;
pub use yielder::{Refusal, SuspendError, Yielder};

/// How a call to [`Continuation::resume`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step<Out, Ret> {
    /// The body suspended with this value, and can be resumed.
    Yielded(Out),
    /// The body returned this value.
    Done(Ret),
}
