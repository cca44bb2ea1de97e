//! The table that holds each thread's kernel state, by the id of its block.
//!
//! Signal handlers use it, so it takes no lock and no memory from an allocator. Its pages are mapped
//! as ids come into use, and stay.

use std::alloc::Layout;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU32, AtomicU64};

use allocator_api2::alloc::Allocator;

use super::mask::Masks;
use crate::driver::Mmap;
use crate::sched::Header;
use crate::sys::Backoff;

/// The table has two levels of this width, which makes room for every id of a block.
const WIDTH: usize = 1 << 12;

static TABLE: [AtomicPtr<[Record; WIDTH]>; WIDTH] =
    [const { AtomicPtr::new(ptr::null_mut()) }; WIDTH];

/// An alternate signal stack: its address, flags and size.
pub(super) type SignalStack = [AtomicU64; 3];

/// Zeros make a vacant one. The thread's owner has the fields that do not say otherwise.
pub(super) struct Record {
    /// Null while the record is vacant. A visitor may follow it.
    pub(super) thread: AtomicPtr<Header>,
    pub(super) visitors: AtomicU32,
    /// Signals that visitors have left for the thread's next arrival.
    pub(super) pending: AtomicU64,
    /// Signals that have been sent to its present OS thread for it.
    pub(super) sent: AtomicU64,
    /// Its place in the list of threads to rouse, or zero. It belongs to that list.
    pub(super) listed_before: AtomicI32,
    pub(super) mask: AtomicU64,
    /// Null, or a reference to the masks among which that one is counted.
    pub(super) counted_in: AtomicPtr<Masks>,
    /// The mask may have changed unseen, since the thread is one that changes it.
    pub(super) sets_mask: AtomicBool,
    /// The thread's own, and while that is loaded, its OS thread's.
    pub(super) signal_stacks: [SignalStack; 2],
    /// The address of the last signal stack that the thread was shown and is not its own.
    pub(super) shown_stack: AtomicU64,
    /// As `signal_stacks`.
    pub(super) float: [AtomicU64; 2],
    /// The CPU time of the runs that are over, in nanoseconds. Visitors read it.
    pub(super) cpu: AtomicU64,
    /// The CPU time of the OS thread from which the present run counts, or zero. A visitor may
    /// replace a zero.
    pub(super) cpu_from: AtomicU64,
    /// The most CPU time that anybody has been told of.
    pub(super) cpu_shown: AtomicU64,
    /// As the kernel has one: 15 bytes, and the last says whether it is set. Visitors write it too.
    pub(super) name: [AtomicU8; 16],
    /// Null, or the thread as std has it, whose name is not cut short. Visitors read it.
    pub(super) in_std: AtomicPtr<std::thread::Thread>,
}

impl Record {
    fn place(id: i32) -> (&'static AtomicPtr<[Self; WIDTH]>, usize) {
        (&TABLE[id as usize / WIDTH % WIDTH], id as usize % WIDTH)
    }

    /// `id` is a block's. `None` if no record near it has been made.
    pub(super) fn find(id: i32) -> Option<&'static Self> {
        let (leaf, index) = Self::place(id);
        // SAFETY: a leaf is never unmapped, and zeros are valid records.
        unsafe { leaf.load(Acquire).as_ref() }.map(|leaf| &leaf[index])
    }

    /// `None` if there is no memory.
    pub(super) fn make(id: i32) -> Option<&'static Self> {
        Self::find(id).or_else(|| {
            let layout = Layout::new::<[Self; WIDTH]>();
            let fresh: NonNull<[Self; WIDTH]> = Mmap.allocate(layout).ok()?.cast();
            let (leaf, null) = (Self::place(id).0, ptr::null_mut());
            if leaf.compare_exchange(null, fresh.as_ptr(), AcqRel, Acquire).is_err() {
                // SAFETY: nobody else has seen the mapping.
                unsafe { Mmap.deallocate(fresh.cast(), layout) };
            }
            Self::find(id)
        })
    }

    /// Pairs with the count's increase in a visit: the visitor sees what the caller has stored, or
    /// has ended its visit when this returns.
    pub(super) fn outwait_visitors(&self) {
        std::sync::atomic::fence(SeqCst);
        let mut backoff = Backoff::default();
        while self.visitors.load(SeqCst) != 0 {
            backoff.snooze();
        }
    }

    /// Keeps visitors out. One who came by the thread's `pthread_t` may have put it back meanwhile.
    pub(super) fn shut(&self) {
        loop {
            self.thread.store(ptr::null_mut(), SeqCst);
            self.outwait_visitors();
            if self.thread.load(SeqCst).is_null() {
                return;
            }
        }
    }

    /// Makes a record that has been shut vacant. What a flag guards is left as it is.
    pub(super) fn clear(&self) {
        let Self { pending, sent, shown_stack, cpu, cpu_from, cpu_shown, .. } = self;
        for word in [pending, sent, shown_stack, cpu, cpu_from, cpu_shown] {
            word.store(0, Relaxed);
        }
        self.name[15].store(0, Relaxed);
        if let Some(in_std) = NonNull::new(self.in_std.swap(ptr::null_mut(), Acquire)) {
            // SAFETY: it came from a box, and no visitor is left to read it.
            drop(unsafe { Box::from_raw(in_std.as_ptr()) });
        }
    }
}
