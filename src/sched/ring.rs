//! A queue of runnables that one OS thread fills without a read-modify-write, and any may empty.

use std::array;
use std::ptr::{self, NonNull};

use super::{Header, Runnable};
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::atomic::{AtomicPtr, AtomicUsize};
use crate::sys::prefetch;

/// Positions only ever go up. It has no destructor: its owner empties it.
#[repr(C)]
pub(super) struct Ring {
    head: AtomicUsize,
    tail: AtomicUsize,
    /// Null, or a thread that goes before the rest. For its age, it has the position `first_at`.
    first: AtomicPtr<Header>,
    first_at: AtomicUsize,
    slots: [AtomicPtr<Header>; Ring::CAPACITY],
    hints: [Hint; Ring::CAPACITY],
}

/// Where the frames and the block of a slot's thread were. Its header would say, but a thief may have
/// that by now.
#[derive(Default)]
struct Hint([std::sync::atomic::AtomicUsize; 2]);

impl Hint {
    #[inline(always)]
    fn set(&self, thread: &Header) {
        self.0[0].store(thread.frozen.get().addr(), Relaxed);
        self.0[1].store(thread.thread_pointer.get(), Relaxed);
    }

    /// No load overlaps the write of the thread pointer, so a switch's misses are begun one turn early.
    #[inline(always)]
    fn prefetch(&self) {
        let [frames, block] = [&self.0[0], &self.0[1]].map(|place| place.load(Relaxed));
        prefetch(frames, 64);
        prefetch(block, 1);
    }
}

impl Default for Ring {
    fn default() -> Self {
        let slots = array::from_fn(|_| AtomicPtr::new(ptr::null_mut()));
        let hints = array::from_fn(|_| Hint::default());
        let [head, tail, first_at] = [0; 3].map(AtomicUsize::new);
        Self { head, tail, first: AtomicPtr::new(ptr::null_mut()), first_at, slots, hints }
    }
}

impl Ring {
    pub(super) const CAPACITY: usize = if cfg!(all(test, parkway_loom)) { 2 } else { 256 };

    /// Only a hint, while others use the ring.
    #[inline]
    pub(super) fn len(&self) -> usize {
        let in_order = self.tail.load(Relaxed).saturating_sub(self.head.load(Relaxed));
        in_order + usize::from(!self.first.load(Relaxed).is_null())
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.tail.load(Relaxed) <= self.head.load(Relaxed) && self.first.load(Relaxed).is_null()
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
        match tail - self.head.load(Acquire) {
            Self::CAPACITY => return Err(runnable),
            0 => {}
            _ => self.hints[tail % Self::CAPACITY].set(runnable.header()),
        }
        self.slots[tail % Self::CAPACITY].store(runnable.into_raw().as_ptr(), Relaxed);
        // Release publishes the slot and the frozen thread to `pop_if`.
        self.tail.store(tail + 1, Release);
        Ok(())
    }

    /// Puts the runnable before the rest. Gives it back if there are none, or if the thread at the
    /// front has been overtaken already, so that at least every other turn is in order.
    ///
    /// # Safety
    /// As for [`push`](Self::push).
    #[inline]
    pub(super) unsafe fn push_first(&self, runnable: Runnable) -> Result<(), Runnable> {
        let head = self.head.load(Relaxed);
        let was_overtaken = self.first_at.load(Relaxed) == head;
        if was_overtaken || head >= self.end() || !self.first.load(Relaxed).is_null() {
            return Err(runnable);
        }
        self.first_at.store(head, Relaxed);
        // Release publishes the frozen thread to `pop_first`. Others only ever store null here.
        self.first.store(runnable.into_raw().as_ptr(), Release);
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn pop_first(&self, wanted: impl Fn(usize) -> bool) -> Option<Runnable> {
        let take = || NonNull::new(self.first.swap(ptr::null_mut(), Acquire));
        // SAFETY: only one swap gets the runnable that was put there.
        wanted(self.first_at.load(Relaxed)).then(take)?.map(|it| unsafe { Runnable::from_raw(it) })
    }

    /// Takes every thread, with its position, by one read-modify-write.
    ///
    /// # Safety
    /// The caller is the OS thread that pushes, and `take` does not push.
    #[inline]
    pub(super) unsafe fn drain(&self, mut take: impl FnMut(usize, Runnable)) {
        let tail = self.tail.load(Relaxed);
        if !self.first.load(Relaxed).is_null()
            && let Some(first) = self.pop_first(|_| true)
        {
            take(self.first_at.load(Relaxed), first);
        }
        // Acquire is for the next push, as in `push`.
        for position in self.head.swap(tail, Acquire)..tail {
            let thread = self.slots[position % Self::CAPACITY].load(Relaxed);
            // SAFETY: the swap has won these positions, and only the caller writes their slots.
            take(position, unsafe { Runnable::from_raw(NonNull::new_unchecked(thread)) });
        }
    }

    #[inline(always)]
    pub(super) fn pop(&self) -> Option<Runnable> {
        self.pop_if(|_| true)
    }

    /// Takes the first thread, if `wanted` agrees to its position.
    #[inline(always)]
    pub(super) fn pop_if(&self, wanted: impl Fn(usize) -> bool) -> Option<Runnable> {
        if !self.first.load(Relaxed).is_null()
            && let Some(first) = self.pop_first(&wanted)
        {
            return Some(first);
        }
        let mut head = self.head.load(Relaxed);
        loop {
            let tail = self.tail.load(Acquire);
            if head >= tail || !wanted(head) {
                return None;
            }
            let thread = self.slots[head % Self::CAPACITY].load(Relaxed);
            match self.head.compare_exchange(head, head + 1, Release, Relaxed) {
                Ok(_) => {
                    if head + 1 < tail {
                        let after = (head + 1) % Self::CAPACITY;
                        prefetch(self.slots[after].load(Relaxed).addr(), 1);
                        self.hints[after].prefetch();
                    }
                    // SAFETY: a slot is not written again until the head has passed it, so this is
                    // the runnable that was pushed at `head`. Only one exchange wins that position.
                    return Some(unsafe { Runnable::from_raw(NonNull::new_unchecked(thread)) });
                }
                Err(actual) => head = actual,
            }
        }
    }
}

#[cfg(all(test, parkway_loom))]
mod loom_tests {
    use std::mem::ManuallyDrop;
    use std::sync::Arc;

    use super::*;
    use crate::sched::{Kind, Spec, body};
    use crate::sys::Data;

    #[test]
    fn each_thread_is_taken_once_while_slots_are_reused() {
        let number = |runnable: Runnable| ManuallyDrop::new(runnable).header().id as usize;
        crate::sys::model(move || {
            let (ring, stacks) = (Arc::new(Ring::default()), Arc::<[Data; 5]>::default());
            let (shared, seen) = (ring.clone(), stacks.clone());
            let steal = move |()| shared.pop().map(number).inspect(|&taken| seen[taken].bump());
            let thief = loom::thread::spawn(move || [(); 2].map(steal));
            let mut taken = Vec::new();
            for id in 1..=4 {
                stacks[id].bump();
                let thread = body::create_bodiless(Spec::bare(id as u64, Kind::Roaming));
                let push = if id == 4 { Ring::push_first } else { Ring::push };
                // SAFETY: only this thread pushes, and it owns the new one, which is never run.
                if let Err(refused) = unsafe { push(&ring, Runnable::from_raw(thread)) } {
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
