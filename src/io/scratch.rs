//! Memory for the length of an intercepted call, which must not call the global allocator.

use std::alloc::Layout;
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};
use allocator_api2::vec::Vec;

use crate::driver::Mmap;

type Room = [u64; 64];

/// Serves its first allocation from the stack, if that fits, and maps any other.
pub(crate) struct Scratch {
    room: UnsafeCell<MaybeUninit<Room>>,
    is_used: Cell<bool>,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        Self { room: UnsafeCell::new(MaybeUninit::uninit()), is_used: Cell::new(false) }
    }

    /// `None` if there is no memory.
    pub(crate) fn collect<T>(
        &self,
        items: impl Iterator<Item = T> + Clone,
    ) -> Option<Vec<T, &Self>> {
        let (mut all, count) = (Vec::new_in(self), items.clone().count());
        all.try_reserve_exact(count).ok()?;
        all.extend(items.take(count));
        Some(all)
    }
}

// SAFETY: the room is handed out once, and stays in place while it is borrowed.
unsafe impl Allocator for &Scratch {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let fits = layout.size() <= size_of::<Room>() && layout.align() <= align_of::<Room>();
        if !fits || self.is_used.replace(true) {
            return Mmap.allocate(layout);
        }
        Ok(NonNull::slice_from_raw_parts(NonNull::from(&self.room).cast(), layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        if start != NonNull::from(&self.room).cast() {
            // SAFETY: all else that `allocate` gives is a mapping.
            unsafe { Mmap.deallocate(start, layout) }
        }
    }
}
