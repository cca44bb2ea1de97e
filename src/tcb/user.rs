//! The start and the end of one use of a block: what libc does around a thread's start routine.

use std::ops::Range;

use super::library::Library;
use super::probe;

/// Starts a use of the block, by a thread that runs on `stack`.
///
/// # Safety
/// The caller must be on a [`Block`](super::Block), and be the first to use it since it was
/// acquired.
#[inline(never)]
pub(crate) unsafe fn begin(stack: Range<usize>) {
    let library = probe::checked();
    // SAFETY: the caller's promise.
    unsafe {
        library.set_stack_bounds(stack);
        library.begin();
    }
}

/// Sets the stack that `pthread_getattr_np` reports for the current block, and returns the old one.
///
/// # Safety
/// The caller must be on a [`Block`](super::Block).
#[inline]
pub(crate) unsafe fn set_stack_bounds(stack: Range<usize>) -> Range<usize> {
    // SAFETY: the caller's promise.
    unsafe { probe::checked().set_stack_bounds(stack) }
}

/// Runs the destructors of thread-locals, then those of pthread keys. They may leave this OS
/// thread and go on, with the block, on another.
///
/// # Safety
/// The caller must be on a [`Block`](super::Block), none of whose thread-locals is borrowed.
#[inline(never)]
pub(crate) unsafe fn run_destructors() {
    // SAFETY: the caller's promise.
    unsafe { probe::checked().run_destructors() }
}
