//! One heap for each OS thread, from an allocator that keeps one for each thread.

use std::alloc::{GlobalAlloc, Layout};

use crate::stack::chain;
use crate::sys::Critical;
use crate::tcb;

/// Wraps a global allocator, so that it keeps one heap for each carrier and not for each thread.
///
/// A virtual thread has its own thread-locals, so an allocator such as jemalloc or mimalloc sets up
/// a cache for each one that allocates, which takes tens of kilobytes. Inside this wrapper it runs
/// with the carrier's thread-locals, and its waits go to the kernel. No allocator needs the wrapper
/// to be correct, and glibc's, the default, keeps its caches with the carriers without it. It works
/// with or without the `intercept` feature.
///
/// On a virtual thread each call costs two more writes of the thread pointer, which can be several
/// times the cost of a small allocation. On an OS thread it costs a few loads and stores. A signal
/// handler that interrupts the allocator sees the carrier's thread-locals.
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

// SAFETY: each method is the inner allocator's, and the way there neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        on_carrier(|| unsafe { self.0.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        on_carrier(|| unsafe { self.0.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        on_carrier(|| unsafe { self.0.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        on_carrier(|| unsafe { self.0.dealloc(block, layout) })
    }
}

#[inline(always)]
fn on_carrier<R>(allocate: impl FnOnce() -> R) -> R {
    let top = chain::top();
    // SAFETY: the host is not inside the allocator, which never switches threads there: the mark
    // sends its waits to the kernel. The host borrows the caller's chain of stacks only for the
    // call, so that an overflow in the allocator is reported as the caller's.
    unsafe {
        tcb::on_host(move || {
            let own = chain::top();
            chain::set_top(top);
            let result = Critical::during(allocate);
            chain::set_top(own);
            result
        })
    }
}
