//! The memory that threads are allocated in.
//!
//! It comes from `malloc` and not from the global allocator, because a worker frees it where no thread
//! is mounted, and so could not park. A worker keeps some that it has freed, since `malloc`'s own
//! cache holds seven of a size and spawning comes in bursts of hundreds.

use std::alloc::{self, GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint;
use std::ptr::NonNull;

use super::{Worker, current};
use crate::sys;

/// Sizes up to `STEP * CLASSES` are rounded up to a multiple of `STEP`, and can be kept.
const STEP: usize = 32;
const CLASSES: usize = 16;
const ALIGN: usize = 16;

/// How many are allocated at once.
const BATCH: usize = 16;

/// A worker that has this many bytes keeps no more.
const LIMIT: usize = 512 << 10;

/// How far ahead of a burst the heap is grown. It is under the size that glibc maps separately.
const RESERVE: usize = 96 << 10;

/// Free memory, linked through its first word.
type Link = Option<NonNull<u8>>;

#[derive(Default)]
pub(super) struct FreeLists {
    lists: [Cell<Link>; CLASSES],
    bytes: Cell<usize>,
    /// Bytes that the cache has failed to supply since the heap was last grown.
    missed: Cell<usize>,
}

/// The class of `layout`, if it has one, and what to ask of the allocator for it.
#[inline(always)]
fn classify(layout: Layout) -> (Option<usize>, Layout) {
    let class = (layout.size() - 1) / STEP;
    if class < CLASSES && layout.align() <= ALIGN {
        (Some(class), class_layout(class))
    } else {
        (None, layout)
    }
}

#[inline(always)]
fn class_layout(class: usize) -> Layout {
    Layout::from_size_align((class + 1) * STEP, ALIGN).expect("it is small")
}

/// Memory for a `T`, which is not zero-sized.
#[inline(always)]
pub(super) fn allocate<T>() -> NonNull<T> {
    const { assert!(size_of::<T>() > 0) };
    let (class, layout) = classify(Layout::new::<T>());
    let kept =
        class.and_then(|class| current::with_worker(|worker| worker.free_lists.supply(class))?);
    // SAFETY: the size is not zero.
    let memory = kept.or_else(|| NonNull::new(unsafe { System.alloc(layout) }));
    memory.unwrap_or_else(|| alloc::handle_alloc_error(layout)).cast()
}

/// # Safety
/// `memory` came from [`allocate`], and is not used again.
#[inline(always)]
pub(super) unsafe fn free<T>(memory: NonNull<T>) {
    let (class, layout) = classify(Layout::new::<T>());
    // SAFETY: the caller gives up the memory, which was allocated with its class's layout.
    unsafe {
        let keep = |class: usize| {
            current::with_worker(|Worker { free_lists, .. }| {
                (free_lists.bytes.get() < LIMIT).then(|| free_lists.keep(class, memory.cast()))
            })?
        };
        if class.and_then(keep).is_none() {
            System.dealloc(memory.as_ptr().cast(), layout);
        }
    }
}

impl FreeLists {
    #[inline(always)]
    fn supply(&self, class: usize) -> Link {
        self.take(class).or_else(|| self.refill(class))
    }

    /// Allocates a batch, and takes one.
    #[inline(never)]
    fn refill(&self, class: usize) -> Link {
        self.grow_heap(BATCH * class_layout(class).size());
        // SAFETY: the size is not zero, and each piece is new and has the class's layout.
        unsafe {
            let batch = [(); BATCH].map(|()| NonNull::new(System.alloc(class_layout(class))));
            for memory in sys::scrambled(BATCH).filter_map(|index| batch[index]) {
                self.keep(class, memory);
            }
        }
        self.take(class)
    }

    /// glibc grows a thread's heap a page at a time, by an `mprotect` that stops every carrier that
    /// is setting up stacks. Asking for a large block and freeing it makes that one call in 24.
    fn grow_heap(&self, missed: usize) {
        self.missed.set(self.missed.get() + missed);
        if self.missed.get() >= RESERVE {
            self.missed.set(0);
            let mut block = allocator_api2::vec::Vec::<u8, _>::new_in(System);
            // It is only a hint, so a failure does not matter.
            let _ = block.try_reserve_exact(RESERVE);
            hint::black_box(&block);
        }
    }

    #[inline(always)]
    fn take(&self, class: usize) -> Link {
        let memory = self.lists[class].get()?;
        // SAFETY: `keep` wrote the link.
        self.lists[class].set(unsafe { memory.cast::<Link>().read() });
        self.bytes.set(self.bytes.get() - class_layout(class).size());
        Some(memory)
    }

    /// # Safety
    /// `memory` is free, and has the layout of `class`.
    #[inline(always)]
    unsafe fn keep(&self, class: usize, memory: NonNull<u8>) {
        self.bytes.set(self.bytes.get() + class_layout(class).size());
        // SAFETY: the caller's promise.
        unsafe { memory.cast::<Link>().write(self.lists[class].replace(Some(memory))) };
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.get() == 0
    }

    pub(super) fn flush(&self) {
        for class in 0..CLASSES {
            while let Some(memory) = self.take(class) {
                // SAFETY: it was allocated with this layout, and the cache owned it.
                unsafe { System.dealloc(memory.as_ptr(), class_layout(class)) };
            }
        }
    }
}

impl Drop for FreeLists {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            self.flush();
        }
    }
}
