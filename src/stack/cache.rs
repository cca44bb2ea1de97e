//! A carrier's own stacks and reservations, so that it goes to the shared pool once in a batch.
//!
//! Only [`Cache::reserve`] may call the global allocator. A switch calls the rest, and the thread
//! that it leaves may be parking inside that allocator.

use std::{io, mem};

use super::pool::{self, FreeList};
use super::{Class, Reservation, Stack, limits};

/// How many classes are cached at once.
const BINS: usize = 4;

/// How many reservations a cache may keep beyond its two batches: as many as it has had to ask the pool
/// for. So a carrier that spawns in bursts writes nothing shared for the next.
pub(crate) struct Allowance(usize);

impl Allowance {
    pub(crate) const NONE: Self = Self(0);
    const MOST: usize = 1024;

    /// Under a limit, what one carrier keeps could make another's spawn fail.
    #[inline]
    pub(crate) fn note_draw(&mut self, reservations: usize) {
        self.0 = if limits::is_limited() { 0 } else { Self::MOST.min(self.0 + reservations) };
    }

    #[inline]
    pub(crate) fn get(&self) -> usize {
        self.0
    }
}

/// What is cached for one class: up to two batches of stacks, and reservations.
struct Bin {
    class: Class,
    /// As many as a chunk has slots, which bounds the address space that a carrier keeps to itself.
    batch: usize,
    recent: FreeList,
    /// Empty, or a whole batch.
    older: FreeList,
    reservations: usize,
    allowance: Allowance,
    /// Doubles with each refill, so that a few threads do not touch a whole batch of stacks.
    refill: usize,
}

impl Bin {
    const fn new(class: Class, batch: usize) -> Self {
        let recent = FreeList::EMPTY;
        Self {
            class,
            batch,
            recent,
            older: FreeList::EMPTY,
            reservations: 0,
            allowance: Allowance::NONE,
            refill: 1,
        }
    }

    fn is_empty(&self) -> bool {
        self.recent.length + self.older.length + self.reservations == 0
    }

    /// Fills `recent`, which is empty. The bin has at least one reservation.
    #[cold]
    fn refill(&mut self) {
        if self.older.length > 0 {
            return mem::swap(&mut self.recent, &mut self.older);
        }
        if self.reservations < self.refill {
            // Growing the pool would allocate, and without that the batch is only smaller.
            self.reservations += pool::lock(self.class).reserve(self.refill - self.reservations);
        }
        let (slots, _) = pool::take(self.class, self.reservations.min(self.refill));
        slots.for_each(|slot| self.recent.push(Stack { slot }));
        self.reservations -= self.recent.length;
        self.refill = (self.refill * 2).min(self.batch);
    }

    #[inline]
    fn bound_reservations(&mut self) {
        if self.reservations > 2 * self.batch + self.allowance.get() {
            self.reservations -= self.batch;
            pool::lock(self.class).release(self.batch);
        }
    }
}

impl Drop for Bin {
    fn drop(&mut self) {
        if self.reservations > 0 {
            pool::lock(self.class).release(self.reservations);
        }
    }
}

/// Bounded, and without atomics on its fast paths. Dropping it gives everything back.
pub(crate) struct Cache {
    /// The most recently used first.
    bins: [Bin; BINS],
}

impl Cache {
    pub(crate) const fn new() -> Self {
        Self { bins: [const { Bin::new(Class::NONE, 0) }; BINS] }
    }

    #[inline]
    fn bin(&mut self, class: Class) -> &mut Bin {
        if self.bins[0].class != class {
            self.bring_to_front(class);
        }
        &mut self.bins[0]
    }

    #[cold]
    fn bring_to_front(&mut self, class: Class) {
        let index = self.bins.iter().position(|bin| bin.class == class).unwrap_or_else(|| {
            self.bins[BINS - 1] = Bin::new(class, class.slots_per_chunk());
            BINS - 1
        });
        (0..index).rev().for_each(|before| self.bins.swap(before, before + 1));
    }

    #[inline]
    pub(crate) fn reserve(&mut self, class: Class) -> io::Result<Reservation> {
        let bin = self.bin(class);
        if bin.reservations == 0 {
            let wanted = if limits::is_scarce() { 1 } else { bin.batch };
            bin.reservations = pool::reserve(class, wanted)?;
            bin.allowance.note_draw(bin.reservations);
        }
        bin.reservations -= 1;
        self.flush_if_scarce();
        Ok(Reservation { class })
    }

    /// Takes back a reservation that turned out not to be needed.
    #[inline]
    pub(crate) fn release(&mut self, reservation: Reservation) {
        let bin = self.bin(reservation.forget());
        bin.reservations += 1;
        bin.bound_reservations();
        self.flush_if_scarce();
    }

    #[inline]
    pub(crate) fn take(&mut self, reservation: Reservation) -> Stack {
        let bin = self.bin(reservation.forget());
        bin.reservations += 1;
        loop {
            if let Some(stack) = bin.recent.pop() {
                bin.bound_reservations();
                self.flush_if_scarce();
                return stack;
            }
            bin.refill();
        }
    }

    #[inline]
    pub(crate) fn give(&mut self, stack: Stack) {
        stack.release_guard();
        let bin = self.bin(stack.class());
        if bin.recent.length == bin.batch {
            bin.older = mem::replace(&mut bin.recent, FreeList::EMPTY);
        }
        bin.recent.push(stack);
        self.flush_if_scarce();
    }

    #[inline]
    fn flush_if_scarce(&mut self) {
        if limits::is_scarce() {
            self.flush();
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bins.iter().all(Bin::is_empty)
    }

    #[cfg(test)]
    pub(super) fn most_in_a_bin(&self) -> usize {
        self.bins.iter().map(|bin| bin.recent.length + bin.older.length).fold(0, usize::max)
    }

    /// Gives everything back to the pools, where it can be trimmed.
    #[inline(never)]
    pub(crate) fn flush(&mut self) {
        *self = Self::new();
    }
}
