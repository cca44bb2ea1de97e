//! What ties a running continuation to its resumer.

use std::cell::Cell;
use std::mem::offset_of;
use std::ptr;

use super::{Frozen, Sp};

unsafe extern "C" {
    #[link_name = concat!("parkway_resumed", env!("PARKWAY_SYMBOL_SUFFIX"))]
    safe static RESUMED: usize;
}

/// It has the shape of a frame record, so that a backtrace goes through it. `asm/x86_64.S` has more.
#[repr(C)]
pub(crate) struct Link {
    /// The frame record in the latest resumer's frozen frame. Null before the first thaw.
    record: Cell<*mut usize>,
    /// An address in `thaw`.
    pc: usize,
}

impl Link {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { record: Cell::new(ptr::null_mut()), pc: RESUMED }
    }

    #[inline]
    pub(crate) fn has_been_thawed(&self) -> bool {
        !self.record.get().is_null()
    }

    /// Where the resumer is frozen, while the continuation runs.
    #[inline]
    pub(crate) fn resumer(&self) -> Sp {
        Sp(self.record.get().wrapping_byte_sub(offset_of!(Frozen, frame_pointer)).cast())
    }
}
