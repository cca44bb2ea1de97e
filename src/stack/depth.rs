//! The memory that a frozen stack still holds from calls that have returned.

use std::ops::Range;
use std::ptr;

use super::chain::Frame;
use super::os::{self, page_size};
use super::valgrind;

/// What is kept below the frozen frames: the red zone, and room for the calls that follow a wake.
const KEPT: usize = 2 << 10;

/// How far below that to look for memory. Only a frame without probes can have skipped more.
const PROBED: usize = 256 << 10;

impl Frame {
    /// The pages below `frozen` that are worth giving back, if `frozen` is on this frame's stack.
    ///
    /// # Safety
    /// Nothing runs on the stack during the call.
    pub(crate) unsafe fn memory_below(&self, frozen: usize) -> Option<Range<usize>> {
        let stack = self.slot.filter(|slot| !slot.is_lent() && slot.holds(frozen))?.bounds();
        let mut pages = stack.start..(frozen - KEPT) & !(page_size() - 1);
        if self.is_continuation() {
            // `Stack::high_water_mark` is the deepest word that is not zero, so that page stays.
            // SAFETY: the page is mapped, and is not being written.
            let deepest = os::resident_pages(pages.clone()).find(|&page| unsafe { is_used(page) });
            pages.start = deepest? + page_size();
        }
        let near = pages.start.max(pages.end.saturating_sub(PROBED))..pages.end;
        os::resident_pages(near).next().map(|_| pages)
    }
}

/// # Safety
/// The page is a part of a stack on which nothing runs.
unsafe fn is_used(page: usize) -> bool {
    valgrind::allow_reads(page..page + page_size());
    let mut words = (page..page + page_size()).step_by(size_of::<u64>());
    // SAFETY: the caller's promise.
    words.any(|word| unsafe { ptr::with_exposed_provenance::<u64>(word).read_volatile() } != 0)
}
