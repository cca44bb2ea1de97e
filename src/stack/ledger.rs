//! The books of one class's pool. Nothing here makes a system call or touches a stack.
//!
//! A slot is *out*, or free in one of three states: *warm* (it may hold memory), *cold* (guarded,
//! with no memory) or *bare* (not guarded yet). A promise is for any free slot, so there are always
//! at least as many free slots as promises. The others are *spare*.

use std::collections::{BTreeMap, BTreeSet, TryReserveError, VecDeque};
use std::iter;

use super::class::{Class, Slot, Top};
use super::valgrind::Registration;

/// Up to 64 adjacent slots, mapped and unmapped together. Each mask has a bit a slot.
pub(super) struct Chunk {
    pub(super) start: usize,
    pub(super) cold: u64,
    pub(super) bare: u64,
    pub(super) _registrations: Box<[Registration]>,
}

impl Chunk {
    fn vacant(&self) -> u64 {
        self.cold | self.bare
    }
}

/// The mask with a bit for every slot of a chunk.
pub(super) fn all_slots(class: Class) -> u64 {
    u64::MAX >> (u64::BITS as usize - class.slots_per_chunk())
}

/// The slots of the chunk at `start` that `mask` has a bit for.
pub(super) fn slots(class: Class, start: usize, mask: u64) -> impl Iterator<Item = Slot> + Clone {
    iter::successors(Some(mask), |&rest| Some(rest & rest.wrapping_sub(1)))
        .take_while(|&rest| rest != 0)
        .map(move |rest| Slot::in_chunk(class, start, rest.trailing_zeros() as usize))
}

/// Slots of one chunk that have been taken out and hold no memory yet.
pub(super) struct Vacant {
    pub(super) start: usize,
    pub(super) taken: u64,
    /// Those that still need a guard.
    pub(super) bare: u64,
}

pub(super) struct Ledger {
    /// The most recently used at the back. It has room for every slot, so freeing never allocates.
    warm: VecDeque<Top>,
    chunks: BTreeMap<usize, Chunk>,
    /// The chunks that have a cold or bare slot.
    open: BTreeSet<usize>,
    /// How many slots there are, and how many of them are out.
    total: usize,
    out: usize,
    spare: usize,
    /// The fewest warm and spare slots since [`take_idle`](Self::take_idle): so many lay unused.
    idle: Idle,
}

/// Counts of slots that the pool could do without.
#[derive(Clone, Copy)]
pub(super) struct Idle {
    pub(super) warm: usize,
    pub(super) spare: usize,
}

impl Ledger {
    pub(super) const fn new() -> Self {
        Self {
            warm: VecDeque::new(),
            chunks: BTreeMap::new(),
            open: BTreeSet::new(),
            total: 0,
            out: 0,
            spare: 0,
            idle: Idle { warm: 0, spare: 0 },
        }
    }

    pub(super) fn total(&self) -> usize {
        self.total
    }

    pub(super) fn out(&self) -> usize {
        self.out
    }

    pub(super) fn warm(&self) -> usize {
        self.warm.len()
    }

    /// Makes sure that `more` slots can be added and later freed.
    pub(super) fn make_room(&mut self, more: usize) -> Result<(), TryReserveError> {
        self.warm.try_reserve(self.total + more - self.warm.len())
    }

    /// Adds a chunk whose slots are all cold or bare.
    pub(super) fn add(&mut self, chunk: Chunk) {
        let count = chunk.vacant().count_ones() as usize;
        self.total += count;
        self.spare += count;
        self.open.insert(chunk.start);
        self.chunks.insert(chunk.start, chunk);
    }

    /// Promises up to `wanted` slots, and says how many.
    pub(super) fn promise(&mut self, wanted: usize) -> usize {
        let count: usize = wanted.min(self.spare);
        self.spare -= count;
        self.idle.spare = self.idle.spare.min(self.spare);
        count
    }

    pub(super) fn withdraw(&mut self, promises: usize) {
        self.spare += promises;
    }

    /// Keeps up to `promises` promises with warm slots, which come least recently used first.
    pub(super) fn take_warm(&mut self, promises: usize) -> impl ExactSizeIterator<Item = Top> {
        let left: usize = self.warm.len().saturating_sub(promises);
        self.out += self.warm.len() - left;
        self.idle.warm = self.idle.warm.min(left);
        self.warm.drain(left..)
    }

    /// Keeps at least one of `promises` promises, when no slot is warm. It takes from the highest
    /// chunk, usually the oldest, so that the others can empty.
    pub(super) fn take_vacant(&mut self, promises: usize) -> Vacant {
        let start: usize = *self.open.last().expect("there is a free slot for each promise");
        let chunk: &mut Chunk = self.chunks.get_mut(&start).expect("an open chunk is mapped");
        let left: u64 = (0..promises).fold(chunk.vacant(), |rest, _| rest & rest.wrapping_sub(1));
        let taken: u64 = chunk.vacant() & !left;
        let vacant = Vacant { start, taken, bare: chunk.bare & taken };
        chunk.cold &= left;
        chunk.bare &= left;
        if left == 0 {
            self.open.pop_last();
        }
        self.out += taken.count_ones() as usize;
        vacant
    }

    pub(super) fn give_warm(&mut self, tops: &[Top]) {
        self.warm.extend(tops);
        self.out -= tops.len();
        self.spare += tops.len();
    }

    /// Takes out up to `count` of the least recently used warm slots, but none that a promise needs.
    pub(super) fn take_stale(&mut self, count: usize) -> Vec<Top> {
        let count: usize = count.min(self.warm.len()).min(self.spare);
        self.spare -= count;
        self.out += count;
        self.idle.warm = self.idle.warm.saturating_sub(count);
        self.warm.drain(..count).collect()
    }

    pub(super) fn give_cold(&mut self, class: Class, tops: &[Top]) {
        for &top in tops {
            let address: usize = Slot { top, class }.extent().start;
            let (&start, chunk) =
                self.chunks.range_mut(..=address).next_back().expect("a slot is in a chunk");
            if chunk.vacant() == 0 {
                self.open.insert(start);
            }
            chunk.cold |= 1 << ((address - start) / class.slot_size());
        }
        self.out -= tops.len();
        self.spare += tops.len();
    }

    /// The first chunk at or above `from` that could be unmapped without breaking a promise.
    fn find_unused(&self, class: Class, from: usize) -> Option<usize> {
        if self.spare < class.slots_per_chunk() {
            return None;
        }
        let all: u64 = all_slots(class);
        self.open.range(from..).copied().find(|start| self.chunks[start].vacant() == all)
    }

    /// Takes such a chunk off the books.
    pub(super) fn remove_unused(&mut self, class: Class, from: usize) -> Option<Chunk> {
        let start: usize = self.find_unused(class, from)?;
        self.total -= self.promise(class.slots_per_chunk());
        if self.total == 0 {
            self.warm = VecDeque::new();
        }
        self.open.remove(&start);
        self.chunks.remove(&start)
    }

    /// Whether there is memory or address space to give back, now or once it has lain unused.
    pub(super) fn has_surplus(&self, class: Class) -> bool {
        self.warm.len().min(self.spare) > 0 || self.find_unused(class, 0).is_some()
    }

    /// What has lain unused since the last call.
    pub(super) fn take_idle(&mut self) -> Idle {
        let now = Idle { warm: self.warm.len(), spare: self.spare };
        std::mem::replace(&mut self.idle, now)
    }
}
