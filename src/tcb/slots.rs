//! Address space for blocks.
//!
//! glibc builds a block at the top of the stack that it is given, so each block has a slot that
//! is large enough to be its donor's stack. Slots are cut from large mappings, which are kept:
//! unmapping single slots would split them without limit.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::{io, ptr};

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};

use super::at;
use super::glibc::{Glibc, Refusal};
use crate::sys::StaticLock;

const SLOTS_A_MAPPING: usize = 256;

/// A donor runs a few small frames, and at most one signal handler, whose frame can take 12 KiB.
const DONOR_STACK: usize = 24 << 10;

static VACANT: StaticLock<Vec<usize>> = StaticLock::new(Vec::new());

pub(super) struct Slots {
    page: usize,
    /// A power of two, to which slots are aligned.
    size: usize,
    /// How much of a slot is given to glibc.
    pub(super) stack_size: usize,
}

impl Slots {
    pub(super) fn new(glibc: &Glibc) -> Result<Self, Refusal> {
        // SAFETY: `sysconf` has no precondition.
        let [page, least] = [libc::_SC_PAGESIZE, libc::_SC_THREAD_STACK_MIN]
            .map(|name| unsafe { libc::sysconf(name) } as usize);
        let align = glibc.static_align;
        if align > page {
            return Err(format!("a thread-local is aligned to {align} bytes, more than a page"));
        }
        // A block has spare room at one end, which is seldom touched. Let the other end meet a
        // page boundary, so that the part in use takes the fewest pages. On x86_64 that is the top.
        let gap = if cfg!(target_arch = "aarch64") {
            let below = glibc.descriptor.unsigned_abs().next_multiple_of(align);
            let block = below + glibc.static_size.next_multiple_of(align);
            block.next_multiple_of(page) - block
        } else {
            0
        };
        let wanted = least.max(glibc.static_size + glibc.descriptor_size + DONOR_STACK) + gap;
        let size = wanted.max(page).next_power_of_two();
        Ok(Self { page, size, stack_size: size - gap })
    }

    /// The address of a slot that is full of zeros.
    pub(super) fn take(&self) -> io::Result<usize> {
        if let Some(slot) = VACANT.lock().pop() {
            return Ok(slot);
        }
        let length = (SLOTS_A_MAPPING + 1) * self.size;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE | MapFlags::MAP_STACK;
        // SAFETY: the kernel chooses an address that nothing uses.
        let start = unsafe {
            mmap_anonymous(
                None,
                NonZeroUsize::new(length).expect("a slot has a size"),
                access,
                flags,
            )
        }?
        .as_ptr();
        // SAFETY: the advice changes no contents. It fails only where there are no huge pages.
        unsafe { libc::madvise(start, length, libc::MADV_NOHUGEPAGE) };
        let first = start.expose_provenance().next_multiple_of(self.size);
        VACANT.lock().extend((1..SLOTS_A_MAPPING).rev().map(|index| first + index * self.size));
        Ok(first)
    }

    /// The slot that holds `address`.
    pub(super) fn around(&self, address: usize) -> Range<usize> {
        let start = address & !(self.size - 1);
        start..start + self.size
    }

    /// A thread id for the block at `address`, by which glibc's locks know their owner.
    ///
    /// It is above every id that the kernel gives (2²²) and fits a futex word (2³⁰). Taken from
    /// the address, it is unique within 16 TiB, even among several copies of this crate.
    pub(super) fn thread_id(&self, address: usize) -> u32 {
        const FIRST: usize = 1 << 29;
        (FIRST + address / self.size % FIRST) as u32
    }

    /// Gives the system the whole pages of a slot that lie below `address`.
    ///
    /// # Safety
    /// Nothing may need what they hold.
    pub(super) unsafe fn discard_below(&self, address: usize) {
        let start = self.around(address).start;
        // SAFETY: the caller's promise. If the pages are locked, they stay, which does no harm.
        unsafe {
            libc::madvise(at(start, 0), (address - start) & !(self.page - 1), libc::MADV_DONTNEED)
        };
    }

    /// Gives back the slot that holds `address`.
    ///
    /// # Safety
    /// Neither glibc nor anything else may refer to it.
    pub(super) unsafe fn vacate(&self, address: usize) {
        let slot = self.around(address).start;
        // SAFETY: the caller's promise.
        unsafe {
            if libc::madvise(at(slot, 0), self.size, libc::MADV_DONTNEED) != 0 {
                ptr::write_bytes(at::<u8>(slot, 0), 0, self.size);
            }
        }
        VACANT.lock().push(slot);
    }
}
