//! The [moving guards](super::guards) of a *nest*: a thread's or a continuation's stack, and those
//! of the continuations that are frozen inside it.
//!
//! All of a nest's guards are claimed before the switch to it, since returning from an inner stack
//! to an outer one checks nothing. They are released after the switch away, by whoever runs next.
//! A continuation whose own guard is fixed has no such help, and sees to those inside it itself.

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

    /// The slots whose guards move, from `innermost` to this frame's own.
    ///
    /// # Safety
    /// `innermost` is null or leads to this frame, and the chain stays as it is. This frame's parent
    /// is not [`UNGUARDED`], since a walk looks one frame ahead.
    unsafe fn moving_guards(&self, innermost: *const Frame) -> impl Iterator<Item = Slot> {
        // SAFETY: the caller's promise.
        let inner = unsafe { chain::walk(innermost) }.take_while(|&frame| !ptr::eq(frame, self));
        inner.chain([self]).filter_map(|frame| frame.slot).filter(|slot| slot.has_moving_guard())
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
        unsafe { self.moving_guards(self.innermost.get()).for_each(|slot| guards::claim(slot)) };
    }

    /// # Safety
    /// As for [`claim_guards`](Self::claim_guards), which comes before the nest runs again.
    #[cold]
    pub(crate) unsafe fn release_guards(&self) {
        // SAFETY: passed on.
        unsafe { self.moving_guards(self.innermost.get()).for_each(|slot| guards::release(slot)) };
    }

    /// For a continuation that is about to be suspended from within. If its own guard is fixed, its
    /// resumer releases nothing, so this leaves only the caller's stack claimed.
    ///
    /// # Safety
    /// The frame is on the caller's chain. The caller stays on its stack, or frozen, until it has
    /// called [`claim_within`](Self::claim_within).
    #[cold]
    pub(crate) unsafe fn release_within(&self) {
        let here = chain::stack_address();
        // SAFETY: the caller's promise.
        unsafe {
            let idle = self.moving_guards(chain::top()).filter(|slot| !slot.holds(here));
            idle.for_each(|slot| guards::release(slot));
        }
    }

    /// # Safety
    /// The frame is on the caller's chain.
    #[cold]
    pub(crate) unsafe fn claim_within(&self) {
        // SAFETY: the caller owns the stacks of its chain.
        unsafe { self.moving_guards(chain::top()).for_each(|slot| guards::claim(slot)) };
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
