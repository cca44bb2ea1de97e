//! Guarded stacks: where they come from, where they go back to, and what happens when one overflows.
//!
//! A thread gets a [`Reservation`] when it is spawned, which is where running out is reported, and
//! turns it into a [`Stack`] at its first mount, usually from its carrier's [`Cache`].
//!
//! | File | Job |
//! |---|---|
//! | `class` | The sizes that have a pool, and where a stack and its guard lie in a slot. |
//! | `cache`, `pool`, `chunks` | A carrier's free stacks, the process's, and the table of those. |
//! | `os`, `limits`, `valgrind` | Mapping and guarding, within the process's limits. |
//! | `chain` | Which stacks a thread is running on, and what pins them. |
//! | `overflow` | The report of a fault in a guard. |

mod cache;
pub(crate) mod chain;
mod chunks;
mod class;
mod limits;
pub(crate) mod os;
pub(crate) mod overflow;
mod pool;
#[cfg(test)]
mod tests;
pub(crate) mod valgrind;

use std::{fmt, io, iter, mem};

pub(crate) use cache::Cache;
pub use chain::remaining_stack;
pub(crate) use class::Class;
pub(crate) use pool::{Trimmer, Usage, trim, trim_all, usage};

use class::Slot;

/// Memory for a [`Continuation`](crate::Continuation) to run on, with a guard of 64 KiB below it.
///
/// A stack takes memory only for the pages that have been touched. Dropping it returns it to a
/// pool, which gives what it does not need back to the system.
///
/// ```
/// use parkway::{Continuation, Stack, Yielder};
///
/// let mut sum = Continuation::with_stack(Stack::new(1 << 20)?, |_: &Yielder<(), ()>, ()| {
///     std::hint::black_box([1_u8; 100_000]).len()
/// });
/// sum.resume(());
/// let stack = sum.into_stack().expect("it has finished");
/// assert!((100_000..1 << 20).contains(&stack.high_water_mark()));
/// # std::io::Result::Ok(())
/// ```
pub struct Stack {
    slot: Slot,
}

impl Stack {
    /// A stack with room for at least `size` bytes. Sizes are rounded up to 64 KiB, and above that
    /// by less than a quarter.
    ///
    /// # Errors
    /// If `size` is over 1 GiB, or the process has run out of address space or mappings. The message
    /// names the limit.
    pub fn new(size: usize) -> io::Result<Self> {
        let (stack, used) = Reservation::new(Class::for_size(size)?)?.take();
        if used {
            // Where this fails, the high-water mark includes the earlier use.
            // SAFETY: nothing runs on the stack yet.
            let _ = unsafe { os::discard(&stack.slot.extent()) };
        }
        Ok(stack)
    }

    /// How many bytes there is room for.
    pub fn size(&self) -> usize {
        self.class().size()
    }

    /// The most bytes that have been in use at once since [`Stack::new`], for choosing a size.
    ///
    /// It is the distance to the deepest byte that is not zero, so it misses the part of the deepest
    /// frame that was left alone or filled with zeros, and takes time in proportion to the rest of
    /// the stack. The stack that `Continuation::new` picks may count its earlier uses too.
    pub fn high_water_mark(&self) -> usize {
        let bounds = self.slot.bounds();
        valgrind::allow_reads(bounds.clone());
        let deepest = bounds.clone().step_by(size_of::<u64>()).find(|&address| {
            // SAFETY: the word is mapped and aligned, and nothing runs on a stack that is borrowed.
            unsafe { self.top().with_addr(address).cast::<u64>().read_volatile() != 0 }
        });
        deepest.map_or(0, |address| bounds.end - address)
    }

    #[inline]
    pub(crate) fn class(&self) -> Class {
        self.slot.class()
    }

    /// Aligned to 64 bytes. There are at least 2 KiB more below it than the class's size.
    #[inline]
    pub(crate) fn top(&self) -> *mut u8 {
        self.slot.top()
    }
}

impl Drop for Stack {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: whoever runs on a stack keeps it from being dropped meanwhile.
        unsafe { pool::give(self.slot.class(), iter::once(self.slot)) };
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stack").field("size", &self.size()).finish_non_exhaustive()
    }
}

/// The right to a guarded stack, which can then be had without failing. It takes address space but no memory.
#[derive(Debug)]
pub(crate) struct Reservation {
    class: Class,
}

impl Reservation {
    #[inline]
    pub(crate) fn new(class: Class) -> io::Result<Self> {
        pool::reserve(class, 1).map(|_| Self { class })
    }

    #[inline]
    pub(crate) fn class(&self) -> Class {
        self.class
    }

    #[inline]
    pub(crate) fn into_stack(self) -> Stack {
        self.take().0
    }

    /// The stack, and whether it may have been used before.
    #[inline]
    fn take(self) -> (Stack, bool) {
        let (slot, used) = pool::take_one(self.forget());
        (Stack { slot }, used)
    }

    /// Leaves it to the caller to keep count of the reservation.
    #[inline]
    fn forget(self) -> Class {
        mem::ManuallyDrop::new(self).class
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        pool::lock(self.class).release(1);
    }
}
