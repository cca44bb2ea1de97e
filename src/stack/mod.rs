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
//! | `budget`, `guards` | Before Linux 6.13: how many guards there is room for, and those that move. |
//! | `chain`, `nest` | Which stacks a thread is running on, what pins them, and their guards at a switch. |
//! | `depth` | The memory that a frozen stack holds below its frames. |
//! | `overflow` | The report of a fault in a guard. |

mod budget;
mod cache;
pub(crate) mod chain;
mod chunks;
mod class;
mod depth;
mod guards;
mod limits;
mod nest;
pub(crate) mod os;
pub(crate) mod overflow;
mod pool;
#[cfg(test)]
mod tests;
pub(crate) mod valgrind;

use std::ptr::NonNull;
use std::{fmt, io, iter, mem};

pub(crate) use budget::guards_move;
pub(crate) use cache::{Allowance, Cache};
pub use chain::remaining_stack;
pub(crate) use class::Class;
pub(crate) use limits::bound_heaps;
pub(crate) use pool::{Trimmer, Usage, trim, trim_all, usage};

use class::{MIN_SIZE, Slot};
use valgrind::Registration;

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
        Self::of_class(Class::for_size(size)?)
    }

    /// As [`new`](Self::new), but sizes are rounded up to only 4 KiB. The guard is the same.
    ///
    /// A panic, formatting in a debug build and a signal handler each need several KiB, and a
    /// backtrace needs tens. An overflow aborts the process, as it does on any stack.
    ///
    /// ```
    /// assert_eq!(parkway::Stack::small(8 << 10)?.size(), 8 << 10);
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn small(size: usize) -> io::Result<Self> {
        Self::of_class(Class::smallest_for(size)?)
    }

    /// A stack in the caller's own memory, which need not be aligned. Up to 192 bytes of it go to
    /// alignment and bookkeeping. Dropping the stack does not free the memory.
    ///
    /// A fault within 64 KiB below the memory is reported as an overflow.
    ///
    /// ```
    /// use parkway::{Continuation, Stack, Step, Yielder};
    /// use std::ptr::NonNull;
    ///
    /// let mut memory = vec![0_u8; 256 << 10];
    /// // SAFETY: the vector outlasts the stack, and the body needs far less than it has.
    /// let mut stack = unsafe { Stack::from_memory(NonNull::from(&mut memory[..])) }?;
    /// let body = |_: &Yielder<u8, ()>, number| number + 1;
    /// let step = Continuation::scope_with_stack(&mut stack, body, |mut c| c.resume(1));
    /// assert_eq!(step, Step::Done(2));
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// # Safety
    /// - `memory` is initialised and valid for reads and writes, and nothing else uses it, until the
    ///   stack is dropped. If the stack is leaked, as by a continuation that cannot be unwound, that
    ///   is for ever.
    /// - **No guard is made.** Either the page below `memory` faults on any access, or nothing that
    ///   runs on the stack, signal handlers included, needs more room than it has.
    ///
    /// # Errors
    /// If `memory` has less than 4 KiB.
    pub unsafe fn from_memory(memory: NonNull<[u8]>) -> io::Result<Self> {
        let (start, length) = (memory.cast::<u8>().as_ptr().expose_provenance(), memory.len());
        if length < MIN_SIZE {
            let message = format!("a stack needs 4 KiB of memory, and was given {length} bytes");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let slot = Slot::lent(start..start + length);
        let registration = valgrind::register(iter::once(slot.bounds()));
        // SAFETY: the line above the top is in the memory, is aligned, and has no other use.
        unsafe { slot.top::<Box<[Registration]>>().write(registration) };
        Ok(Self { slot })
    }

    fn of_class(class: Class) -> io::Result<Self> {
        let (stack, used) = Reservation::new(class)?.take();
        if used {
            // SAFETY: nothing runs on the stack yet.
            unsafe {
                if stack.slot.has_moving_guard() {
                    guards::withdraw(stack.slot);
                }
                // Where this fails, the high-water mark includes the earlier use.
                let _ = os::discard(&stack.slot.extent());
            }
        }
        Ok(stack)
    }

    /// How many bytes there is room for.
    pub fn size(&self) -> usize {
        self.slot.size()
    }

    /// The most bytes that have been in use at once since [`Stack::new`], for choosing a size.
    ///
    /// It is the distance to the deepest byte that is not zero, so it misses the part of the deepest
    /// frame that was left alone or filled with zeros, and takes time in proportion to the rest of
    /// the stack. The stack that `Continuation::new` picks may count its earlier uses too, and one in
    /// the caller's memory counts whatever that held.
    pub fn high_water_mark(&self) -> usize {
        let bounds = self.slot.bounds();
        valgrind::allow_reads(bounds.clone());
        let deepest = bounds.clone().step_by(size_of::<u64>()).find(|&address| {
            // SAFETY: the word is mapped and aligned, and nothing runs on a stack that is borrowed.
            unsafe { self.top().with_addr(address).cast::<u64>().read_volatile() != 0 }
        });
        deepest.map_or(0, |address| bounds.end - address)
    }

    /// For whoever starts a thread on the stack. From then on, the thread's frame keeps the guard.
    #[inline]
    pub(crate) fn claim_guard(&self) {
        if self.slot.has_moving_guard() {
            // SAFETY: this owns the slot.
            unsafe { guards::claim(self.slot) };
        }
    }

    /// For a stack that is being given back.
    #[inline]
    fn release_guard(&self) {
        if self.slot.has_moving_guard() {
            // SAFETY: whoever runs on a stack keeps it from being given back meanwhile.
            unsafe { guards::release(self.slot) };
        }
    }

    /// That of a stack that came from a [`Reservation`].
    #[inline]
    pub(crate) fn class(&self) -> Class {
        self.slot.class()
    }

    /// Aligned to 64 bytes. There are at least 2 KiB below it, and that much more than a class's size.
    #[inline]
    pub(crate) fn top(&self) -> *mut u8 {
        self.slot.top()
    }
}

impl Drop for Stack {
    #[inline]
    fn drop(&mut self) {
        if self.slot.is_lent() {
            // SAFETY: `from_memory` wrote it, and the memory is valid until now.
            drop(unsafe { self.slot.top::<Box<[Registration]>>().read() });
            valgrind::allow_reads(self.slot.bounds());
        } else {
            self.release_guard();
            // SAFETY: whoever runs on a stack keeps it from being dropped meanwhile.
            unsafe { pool::give(self.slot.class(), iter::once(self.slot)) };
        }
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
