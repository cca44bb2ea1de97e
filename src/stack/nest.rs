//! The [moving guards](super::guards) of a *nest*: a thread's or a continuation's stack, and those
//! of the continuations that are frozen inside it.
//!
//! All of a nest's guards are claimed before the switch to it, since returning from an inner stack
//! to an outer one checks nothing. They are released after the switch away, by whoever runs next.

use std::ptr;

use super::chain::{self, Frame};
use super::{Slot, guards};

/// The parent of a suspended continuation whose guard moves. It equals no top, so each resume takes
/// the path for a new resumer, and other continuations' resumes need no test of their own.
pub(super) const UNGUARDED: *const Frame = ptr::dangling();

impl Frame {
    #[inline]
    pub(crate) fn has_moving_guard(&self) -> bool {
        self.slot.is_some_and(Slot::has_moving_guard)
    }

    /// # Safety
    /// The caller owns the nest, which is frozen. This frame's parent is not [`UNGUARDED`], since a
    /// walk looks one frame ahead.
    unsafe fn for_each_moving_guard(&self, action: unsafe fn(Slot)) {
        // SAFETY: the frames from the innermost to this one are frozen with it.
        let inner = unsafe { chain::walk(self.innermost.get()) };
        for frame in inner.take_while(|&frame| !ptr::eq(frame, self)).chain([self]) {
            if let Some(slot) = frame.slot.filter(|slot| slot.has_moving_guard()) {
                // SAFETY: the caller's promise.
                unsafe { action(slot) };
            }
        }
    }

    /// Notes what is inside this frame, which is on the caller's chain and is being frozen.
    #[cold]
    pub(crate) fn note_nest(&self) {
        self.innermost.set(if self.is_running() { chain::top() } else { ptr::null() });
    }

    /// # Safety
    /// The caller owns the nest. It has never run, or is frozen as [`note_nest`](Self::note_nest)
    /// last saw it, or was frozen before guards moved. This frame's parent is valid or null.
    #[cold]
    pub(crate) unsafe fn claim_guards(&self) {
        // SAFETY: passed on.
        unsafe { self.for_each_moving_guard(guards::claim) };
    }

    /// # Safety
    /// As for [`claim_guards`](Self::claim_guards), which comes before the nest runs again.
    #[cold]
    pub(crate) unsafe fn release_guards(&self) {
        // SAFETY: passed on.
        unsafe { self.for_each_moving_guard(guards::release) };
    }

    /// Calls `run`, which switches to this continuation and returns when that has frozen or finished.
    /// Afterwards the top is the resumer's again.
    ///
    /// # Safety
    /// The caller owns the continuation, which has a moving guard and is not running. `run` leaves the
    /// top as the continuation left it.
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn run_guarded<R>(&self, run: impl FnOnce() -> R) -> R {
        // SAFETY: the nest is frozen before `run` and after it. The parent is the caller's own, and
        // so is running again when the caller is.
        unsafe {
            self.set_parent(chain::top());
            self.claim_guards();
            let result = run();
            self.note_nest();
            chain::set_top(self.parent());
            self.release_guards();
            self.set_parent(UNGUARDED);
            result
        }
    }
}
