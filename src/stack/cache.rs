//! A carrier's own stacks and promises, so that it goes to the shared pool once in a batch.

use std::{io, mem};

use super::class::{Class, Slot, Top};
use super::{Reservation, Stack, pool};

/// The most stacks or promises that move at a time. A bin holds up to twice as many.
const BATCH: usize = 64;
/// How many classes are cached besides the one last used.
const OTHER_BINS: usize = 3;

/// What is cached for one class. Dropping it gives everything back.
struct Bin {
    class: Class,
    /// The most recently used last.
    stacks: Vec<Top>,
    promises: usize,
    /// Doubles with each refill, so that a few threads do not touch a whole batch of stacks.
    refill: usize,
}

impl Bin {
    const fn new(class: Class) -> Self {
        Self { class, stacks: Vec::new(), promises: 0, refill: 1 }
    }

    fn is_empty(&self) -> bool {
        self.stacks.is_empty() && self.promises == 0
    }

    /// Turns at least one of the bin's promises into a stack.
    #[cold]
    fn refill(&mut self) {
        if self.promises < self.refill {
            // Without more promises the batch is only smaller.
            self.promises += pool::promise(self.class, self.refill - self.promises).unwrap_or(0);
        }
        let count: usize = self.promises.min(self.refill);
        self.stacks.reserve(count);
        pool::take(self.class, count, |top| self.stacks.push(top));
        self.promises -= self.stacks.len();
        self.refill = (self.refill * 2).min(BATCH);
    }

    #[cold]
    fn spill_stacks(&mut self, count: usize) {
        // SAFETY: the bin owns its stacks, and forgets these.
        unsafe { pool::give(self.class, &self.stacks[..count]) };
        self.stacks.drain(..count);
    }

    #[cold]
    fn spill_promises(&mut self, count: usize) {
        self.promises -= count;
        pool::withdraw(self.class, count);
    }

    #[inline]
    fn bound_promises(&mut self) {
        if self.promises > 2 * BATCH {
            self.spill_promises(BATCH);
        }
    }
}

impl Drop for Bin {
    fn drop(&mut self) {
        if !self.is_empty() {
            self.spill_promises(self.promises);
            self.spill_stacks(self.stacks.len());
        }
    }
}

/// Bounded, and without atomics on its fast paths. Dropping it gives everything back.
pub(crate) struct Cache {
    current: Bin,
    /// The most recently used last.
    others: Vec<Bin>,
}

impl Cache {
    pub(crate) const fn new() -> Self {
        Self { current: Bin::new(Class::THREAD), others: Vec::new() }
    }

    #[inline]
    fn bin(&mut self, class: Class) -> &mut Bin {
        if self.current.class != class {
            self.change_class(class);
        }
        &mut self.current
    }

    #[cold]
    fn change_class(&mut self, class: Class) {
        let found: Option<usize> = self.others.iter().position(|bin| bin.class == class);
        let bin: Bin = found.map_or(Bin::new(class), |index| self.others.remove(index));
        if self.others.len() == OTHER_BINS {
            self.others.remove(0);
        }
        self.others.push(mem::replace(&mut self.current, bin));
    }

    #[inline]
    pub(crate) fn reserve(&mut self, class: Class) -> io::Result<Reservation> {
        let bin: &mut Bin = self.bin(class);
        if bin.promises == 0 {
            bin.promises = pool::promise(class, BATCH)?;
        }
        bin.promises -= 1;
        Ok(Reservation { class })
    }

    /// Takes back a reservation that turned out not to be needed.
    #[inline]
    pub(crate) fn release(&mut self, reservation: Reservation) {
        let bin: &mut Bin = self.bin(reservation.into_promise());
        bin.promises += 1;
        bin.bound_promises();
    }

    #[inline]
    pub(crate) fn take(&mut self, reservation: Reservation) -> Stack {
        let bin: &mut Bin = self.bin(reservation.into_promise());
        bin.promises += 1;
        loop {
            if let Some(top) = bin.stacks.pop() {
                bin.bound_promises();
                return Stack { slot: Slot { top, class: bin.class } };
            }
            bin.refill();
        }
    }

    #[inline]
    pub(crate) fn give(&mut self, stack: Stack) {
        let Slot { top, class } = mem::ManuallyDrop::new(stack).slot;
        let bin: &mut Bin = self.bin(class);
        if bin.stacks.len() == 2 * BATCH {
            bin.spill_stacks(BATCH);
        }
        bin.stacks.push(top);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.current.is_empty() && self.others.iter().all(Bin::is_empty)
    }

    /// Gives everything back to the pools, where it can be trimmed.
    pub(crate) fn flush(&mut self) {
        self.current = Bin::new(self.current.class);
        self.others.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::time::Instant;

    use super::*;

    /// Two carriers pass stacks and reservations of more classes than they have bins for between
    /// them, while the pools are trimmed. No other test uses these classes.
    #[test]
    fn no_stack_is_given_out_twice_or_trimmed_in_use_and_all_go_back() {
        let classes = [80, 96, 112, 160, 192].map(|kib| Class::for_size(kib << 10).unwrap());
        let mut rng = fastrand::Rng::with_seed(1);
        let mut caches = [Cache::new(), Cache::new()];
        let (mut reservations, mut stacks) = (Vec::new(), Vec::<Stack>::new());
        let mut out = HashSet::new();
        let mark = |stack: &Stack| stack.top().cast::<*mut u8>().wrapping_sub(1);

        for _ in 0..400 {
            let cache: &mut Cache = &mut caches[rng.usize(..2)];
            let (class, count) = (classes[rng.usize(..classes.len())], rng.usize(1..200));
            match rng.u8(..12) {
                0..3 => reservations.extend((0..count).map(|_| cache.reserve(class).unwrap())),
                3 => last(&mut reservations, count).for_each(|unused| cache.release(unused)),
                4..7 => last(&mut reservations, count).for_each(|reservation| {
                    let class: Class = reservation.class();
                    let stack: Stack = cache.take(reservation);
                    assert!(stack.class() == class && out.insert(stack.top()));
                    // SAFETY: the stack is this test's, and nothing runs on it.
                    unsafe { mark(&stack).write(stack.top()) };
                    stacks.push(stack);
                }),
                7..10 => last(&mut stacks, count).for_each(|stack| {
                    // SAFETY: as above.
                    assert_eq!(unsafe { mark(&stack).read() }, stack.top());
                    out.remove(&stack.top());
                    cache.give(stack);
                    assert!(cache.current.stacks.len() <= 2 * BATCH);
                }),
                10 => _ = pool::trim(),
                _ => {
                    cache.flush();
                    assert!(cache.is_empty());
                    pool::trim_all();
                }
            }
        }

        assert!(classes.into_iter().any(|class| pool::slots(class) > 0));
        drop((caches, reservations, stacks));
        // Another test's runtime may be in the middle of trimming the same slots.
        let start = Instant::now();
        while classes.map(pool::slots) != [0; 5] {
            assert!(start.elapsed().as_secs() < 30, "{:?} are left", classes.map(pool::slots));
            pool::trim_all();
        }
    }

    fn last<T>(items: &mut Vec<T>, count: usize) -> impl Iterator<Item = T> {
        items.drain(items.len().saturating_sub(count)..)
    }
}
