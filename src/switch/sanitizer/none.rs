//! With no sanitizer. This file says what each hook is for.

use std::ops::Range;

pub(crate) const NAME: Option<&str> = None;

/// Says that a stack which has yet to start holds values in `live`.
#[inline(always)]
pub(crate) fn prepared(_live: Range<usize>) {}

/// Says that no call in progress on `stack` will return.
#[inline(always)]
pub(crate) fn forget_frames(_stack: Range<usize>) {}

/// Says that the caller has started on `stack`.
#[inline(always)]
pub(crate) fn begin(_stack: impl FnOnce() -> Range<usize>) {}

/// Says that the caller's next switch leaves its stack for good.
#[inline(always)]
pub(crate) fn end() {}

/// What the sanitizer keeps for a stack that is not running.
pub(crate) struct Fiber;

impl Fiber {
    /// # Safety
    /// The caller's next act is a switch, to a stack that is fresh or not as it says.
    #[inline(always)]
    pub(crate) unsafe fn leave(_to_fresh_stack: bool) -> Self {
        Self
    }

    /// # Safety
    /// That switch has just returned.
    #[inline(always)]
    pub(crate) unsafe fn arrive(self) {}

    /// # Safety
    /// The caller's next act is a call on a frozen stack, below `top`.
    #[inline(always)]
    pub(crate) unsafe fn visit(_top: usize) -> Self {
        Self
    }

    /// # Safety
    /// That call has just returned.
    #[inline(always)]
    pub(crate) unsafe fn come_back(self) {}
}
