//! A queue of runnables that one OS thread fills without a read-modify-write, and any may empty.

use std::array;
use std::ptr::{self, NonNull};

use super::{Header, Runnable};
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::atomic::{AtomicPtr, AtomicUsize};

/// Positions only ever go up. It has no destructor: its owner empties it.
pub(super) struct Ring {
    head: AtomicUsize,
    tail: AtomicUsize,
    slots: [AtomicPtr<Header>; Ring::CAPACITY],
}

impl Default for Ring {
    fn default() -> Self {
        let slots = array::from_fn(|_| AtomicPtr::new(ptr::null_mut()));
        Self { head: AtomicUsize::new(0), tail: AtomicUsize::new(0), slots }
    }
}

impl Ring {
    pub(super) const CAPACITY: usize = if cfg!(all(test, parkway_loom)) { 2 } else { 256 };

    /// Only a hint, while others use the ring.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.tail.load(Relaxed).saturating_sub(self.head.load(Relaxed))
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The position of the first thread.
    #[inline]
    pub(super) fn start(&self) -> usize {
        self.head.load(Relaxed)
    }

    /// The position that the next thread will have.
    #[inline]
    pub(super) fn end(&self) -> usize {
        self.tail.load(Relaxed)
    }

    /// Gives the runnable back if the ring is full.
    ///
    /// # Safety
    /// Only one OS thread ever pushes.
    #[inline]
    pub(super) unsafe fn push(&self, runnable: Runnable) -> Result<(), Runnable> {
        let tail = self.tail.load(Relaxed);
        // Acquire pairs with the exchange in `pop_if`, whose reading of the slot is then over.
        if tail - self.head.load(Acquire) == Self::CAPACITY {
            return Err(runnable);
        }
        self.slots[tail % Self::CAPACITY].store(runnable.into_raw().as_ptr(), Relaxed);
        // Release publishes the slot and the frozen thread to `pop_if`.
        self.tail.store(tail + 1, Release);
        Ok(())
    }

    /// Takes every thread, with its position, by one read-modify-write.
    ///
    /// # Safety
    /// The caller is the OS thread that pushes, and `take` does not push.
    #[inline]
    pub(super) unsafe fn drain(&self, mut take: impl FnMut(usize, Runnable)) {
        let tail = self.tail.load(Relaxed);
        // Acquire is for the next push, as in `push`.
        for position in self.head.swap(tail, Acquire)..tail {
            let thread = self.slots[position % Self::CAPACITY].load(Relaxed);
            // SAFETY: the swap has won these positions, and only the caller writes their slots.
            take(position, unsafe { Runnable::from_raw(NonNull::new_unchecked(thread)) });
        }
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<Runnable> {
        self.pop_if(|_| true)
    }

    /// Takes the first thread, if `wanted` agrees to its position.
    #[inline]
    pub(super) fn pop_if(&self, wanted: impl Fn(usize) -> bool) -> Option<Runnable> {
        let mut head = self.head.load(Relaxed);
        while head < self.tail.load(Acquire) && wanted(head) {
            let thread = self.slots[head % Self::CAPACITY].load(Relaxed);
            match self.head.compare_exchange(head, head + 1, Release, Relaxed) {
                Ok(_) => {
                    // SAFETY: a slot is not written again until the head has passed it, so this is
                    // the runnable that was pushed at `head`. Only one exchange wins that position.
                    return Some(unsafe { Runnable::from_raw(NonNull::new_unchecked(thread)) });
                }
                Err(actual) => head = actual,
            }
        }
        None
    }
}

#[cfg(all(test, parkway_loom))]
mod loom_tests {
    use std::sync::Arc;

    use super::*;
    use crate::sys::Data;

    /// The ring never looks inside a runnable, so numbers can stand for them.
    #[test]
    fn each_thread_is_taken_once_while_slots_are_reused() {
        let number = |runnable: Runnable| runnable.into_raw().addr().get();
        crate::sys::model(move || {
            let (ring, stacks) = (Arc::new(Ring::default()), Arc::<[Data; 5]>::default());
            let (shared, seen) = (ring.clone(), stacks.clone());
            let steal = move |()| shared.pop().map(number).inspect(|&taken| seen[taken].bump());
            let thief = loom::thread::spawn(move || [(); 2].map(steal));
            let mut taken = Vec::new();
            for address in 1..=4 {
                stacks[address].bump();
                let thread = NonNull::new(ptr::without_provenance_mut(address)).unwrap();
                // SAFETY: only this thread pushes, and `number` takes every runnable apart again.
                if let Err(refused) = unsafe { ring.push(Runnable::from_raw(thread)) } {
                    taken.push(number(refused));
                }
            }
            taken.extend(ring.pop().map(number));
            // SAFETY: as above.
            unsafe { ring.drain(|_, runnable| taken.push(number(runnable))) };
            taken.extend(thief.join().unwrap().into_iter().flatten());
            taken.sort_unstable();
            assert_eq!(taken, [1, 2, 3, 4]);
        });
    }
}
