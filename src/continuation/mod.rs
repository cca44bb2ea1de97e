//! Continuations: functions on stacks of their own, which can be suspended, nested and unwound.
//! Nothing here knows about threads.
//!
//! `raw` has the switch and all that it needs to be safe. `owned`, `scope` and `generator` are the
//! ways to hold a continuation, `step` is what resuming it gives, and `yielder` is its body's handle.
//! `trap` ends one that faults.

mod generator;
mod owned;
mod raw;
mod scope;
mod step;
mod trap;
mod yielder;

pub(crate) use crate::stack::chain::{self, pinned};
pub use generator::Generator;
pub use owned::Continuation;
pub(crate) use owned::try_default_stack;
pub(crate) use raw::resumer_of;
pub use scope::ScopedContinuation;
pub use step::Step;
pub use trap::Trap;
pub use yielder::{Refusal, SuspendError, Yielder};
