//! Tells AddressSanitizer and ThreadSanitizer of each switch. `build.rs` sees which is in use, and
//! with neither, all of this compiles to nothing.
//!
//! Both keep something for each stack, which they call a fiber. A stack that freezes takes its
//! [`Fiber`] along in a local variable and puts it back when it is thawed, so neither side of a
//! switch has to know the other. A fresh stack calls [`begin`], and one that is done calls [`end`].

#[cfg_attr(parkway_asan, path = "address.rs")]
#[cfg_attr(parkway_tsan, path = "thread.rs")]
#[cfg_attr(not(any(parkway_asan, parkway_tsan)), path = "none.rs")]
mod chosen;

pub(super) use chosen::Fiber;
pub(crate) use chosen::{NAME, begin, end, forget_frames, prepared};

pub(crate) const IS_ON: bool = NAME.is_some();
