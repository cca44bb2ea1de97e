//! Memory straight from the kernel, for code that must not call the global allocator.

use std::alloc::Layout;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// Makes a mapping for each allocation. It refuses empty ones, which a `Vec` never asks for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mmap;

// SAFETY: a mapping is aligned to a page of at least 4 KiB, and stays until it is deallocated.
unsafe impl Allocator for Mmap {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let size = layout.size().try_into().ok().filter(|_| layout.align() <= 4096);
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so the mapping replaces nothing.
        let start =
            unsafe { mmap_anonymous(None, size.ok_or(AllocError)?, access, MapFlags::MAP_PRIVATE) };
        Ok(NonNull::slice_from_raw_parts(start.map_err(|_| AllocError)?.cast(), layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller gives up a whole mapping from `allocate`. A failure only leaks it.
        let _ = unsafe { munmap(start.cast(), layout.size()) };
    }
}
