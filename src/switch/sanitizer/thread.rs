//! ThreadSanitizer, whose fiber holds a clock and a list of the calls in progress. `none.rs` says
//! what each hook is for.
//!
//! A function must be entered and left on one fiber, so the hooks that change it are always inlined.
//! Each change orders what came before it ahead of what follows, as a switch does.

use std::cell::Cell;
use std::ffi::{c_uint, c_void};
use std::ops::Range;

pub(crate) const NAME: Option<&str> = Some("ThreadSanitizer");

unsafe extern "C" {
    safe fn __tsan_get_current_fiber() -> *mut c_void;
    safe fn __tsan_create_fiber(flags: c_uint) -> *mut c_void;
    fn __tsan_switch_to_fiber(fiber: *mut c_void, flags: c_uint);
    fn __tsan_destroy_fiber(fiber: *mut c_void);
}

thread_local! {
    static HAS_ENDED: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn prepared(_live: Range<usize>) {}

pub(crate) fn forget_frames(_stack: Range<usize>) {}

pub(crate) fn begin(_stack: impl FnOnce() -> Range<usize>) {}

pub(crate) fn end() {
    HAS_ENDED.set(true);
}

pub(crate) struct Fiber(*mut c_void);

impl Fiber {
    #[inline(always)]
    pub(crate) unsafe fn leave(to_fresh_stack: bool) -> Self {
        let own = __tsan_get_current_fiber();
        if to_fresh_stack {
            // SAFETY: the fiber is new.
            unsafe { __tsan_switch_to_fiber(__tsan_create_fiber(0), 0) };
        }
        Self(own)
    }

    #[inline(always)]
    pub(crate) unsafe fn arrive(self) {
        let previous = __tsan_get_current_fiber();
        // SAFETY: this fiber's stack is running, and the one that has ended never will.
        unsafe {
            __tsan_switch_to_fiber(self.0, 0);
            if HAS_ENDED.replace(false) {
                __tsan_destroy_fiber(previous);
            }
        }
    }

    /// To this sanitizer the visit is a plain call.
    pub(crate) unsafe fn visit(_top: usize) -> Self {
        Self(__tsan_get_current_fiber())
    }

    pub(crate) unsafe fn come_back(self) {}
}
