//! A queue of runnables that one OS thread fills without a read-modify-write, and any may empty.

use std::array;
use std::ptr::{self, NonNull};

use super::{Control, Runnable};
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::atomic::{AtomicPtr, AtomicUsize};

const CAPACITY: usize = if cfg!(all(test, parkway_loom)) { 2 } else { 256 };

/// Positions only ever go up. It has no destructor: its owner empties it.
pub(crate) struct Ring {
    head: AtomicUsize,
    tail: AtomicUsize,
    slots: [AtomicPtr<Control>; CAPACITY],
}

impl Default for Ring {
    fn default() -> Self {
        let slots = array::from_fn(|_| AtomicPtr::new(ptr::null_mut()));
        Self { head: AtomicUsize::new(0), tail: AtomicUsize::new(0), slots }
    }
}

impl Ring {
    /// Only a hint, while others use the ring.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.tail.load(Relaxed).saturating_sub(self.head.load(Relaxed))
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many pushes in a row will succeed.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        CAPACITY.saturating_sub(self.len())
    }

    /// The position that the next thread will have.
    #[inline]
    pub(crate) fn end(&self) -> usize {
        self.tail.load(Relaxed)
    }

    /// Gives the runnable back if the ring is full.
    ///
    /// # Safety
    /// Only one OS thread ever pushes.
    #[inline]
    pub(crate) unsafe fn push(&self, runnable: Runnable) -> Result<(), Runnable> {
        let tail: usize = self.tail.load(Relaxed);
        // Acquire pairs with the exchange in `pop_if`, whose reading of the slot is then over.
        if tail - self.head.load(Acquire) == CAPACITY {
            return Err(runnable);
        }
        self.slots[tail % CAPACITY].store(runnable.into_raw().as_ptr(), Relaxed);
        // Release publishes the slot and the frozen thread to `pop_if`.
        self.tail.store(tail + 1, Release);
        Ok(())
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Runnable> {
        self.pop_if(|_| true)
    }

    /// Takes the first thread, if `wanted` agrees to its position.
    #[inline]
    pub(crate) fn pop_if(&self, wanted: impl Fn(usize) -> bool) -> Option<Runnable> {
        let mut head: usize = self.head.load(Relaxed);
        while head < self.tail.load(Acquire) && wanted(head) {
            let thread: *mut Control = self.slots[head % CAPACITY].load(Relaxed);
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
    use std::iter;
    use std::sync::Arc;

    use super::*;

    /// The ring never looks inside a runnable, so numbers can stand for them.
    #[test]
    fn each_thread_is_taken_once_while_slots_are_reused() {
        let number = |runnable: Runnable| runnable.into_raw().addr().get();
        crate::sys::model(move || {
            let ring = Arc::new(Ring::default());
            let shared: Arc<Ring> = ring.clone();
            let thief = loom::thread::spawn(move || [(); 2].map(|()| shared.pop().map(number)));
            let mut taken: Vec<usize> = Vec::new();
            for address in 1..=4 {
                let thread = NonNull::new(ptr::without_provenance_mut(address)).unwrap();
                // SAFETY: only this thread pushes, and `number` takes every runnable apart again.
                if let Err(refused) = unsafe { ring.push(Runnable::from_raw(thread)) } {
                    taken.push(number(refused));
                }
            }
            taken.extend(iter::from_fn(|| ring.pop().map(number)));
            taken.extend(thief.join().unwrap().into_iter().flatten());
            taken.sort_unstable();
            assert_eq!(taken, [1, 2, 3, 4]);
        });
    }
}
