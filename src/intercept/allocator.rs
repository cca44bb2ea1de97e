//! Knowing when the caller is the global allocator.

use std::alloc::{GlobalAlloc, Layout};

use crate::sys::Critical;

/// Wraps a global allocator, so that its own waits go to the kernel and never unmount a thread.
///
/// glibc's allocator, the default, needs none: it makes its system calls itself. One that waits
/// through `std::sync`, `syscall`, `nanosleep` or `sched_yield` looks like any other caller, and
/// the runtime may allocate while it parks the thread. That re-enters the allocator, which
/// deadlocks if it holds another lock meanwhile, and corrupts per-thread state that it was in the
/// middle of changing.
///
/// ```
/// use parkway::intercept::Allocator;
/// # use std::alloc::System as MyAllocator;
///
/// #[global_allocator]
/// static GLOBAL: Allocator<MyAllocator> = Allocator::new(MyAllocator);
/// # fn main() { assert_eq!(vec![7; 100].len(), 100) }
/// ```
#[derive(Debug, Default)]
pub struct Allocator<A>(A);

impl<A> Allocator<A> {
    /// Wraps `allocator`.
    pub const fn new(allocator: A) -> Self {
        Self(allocator)
    }

    /// The allocator inside.
    pub const fn get_ref(&self) -> &A {
        &self.0
    }
}

// SAFETY: each method is the inner allocator's, and the mark neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        Critical::during(|| unsafe { self.0.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        Critical::during(|| unsafe { self.0.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        Critical::during(|| unsafe { self.0.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        Critical::during(|| unsafe { self.0.dealloc(block, layout) })
    }
}
