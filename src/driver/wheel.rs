//! A hierarchical timing wheel. Adding and cancelling take constant time, and its nodes sit
//! together in one vector, so that keeping them in order touches no thread's stack.
//!
//! A timer is on the level of the highest digit in which its tick differs from the wheel's, and
//! moves down each time the wheel reaches its slot.
//!
//! The vector is a mapping of its own. Only [`Wheel::resize`] changes its size, so that every other
//! method can run under a spin lock.

use allocator_api2::vec::Vec;

use super::mmap::Mmap;
use crate::sys::{Deadline, Lock, fatal};

/// A tick is 1,024 ns.
const TICK_BITS: u32 = 10;
const SLOT_BITS: u32 = 6;
const SLOTS: usize = 1 << SLOT_BITS;
/// Enough for every deadline, so there is no overflow list.
const LEVELS: usize = ((u64::BITS - TICK_BITS) / SLOT_BITS) as usize;
const LAST_TICK: u64 = u64::MAX >> TICK_BITS;

/// A wheel that has been used keeps room for this many nodes.
const SPARE_NODES: usize = 4096;
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Node<T> {
    tick: u64,
    value: T,
    /// The nodes of a slot form a ring. Free nodes are linked through `next`.
    previous: u32,
    next: u32,
}

#[derive(Clone, Copy)]
struct Slot {
    head: u32,
    /// No later than any tick in the slot. It lets a sleeper skip the moves between levels.
    soonest: u64,
}

pub(crate) struct Wheel<T> {
    nodes: Vec<Node<T>, Mmap>,
    free: u32,
    len: usize,
    /// No slot that starts before this tick is occupied.
    tick: u64,
    occupied: [u64; LEVELS],
    slots: Box<[[Slot; SLOTS]; LEVELS]>,
}

impl<T: Copy> Wheel<T> {
    pub(crate) fn new() -> Self {
        let slots = Box::new([[Slot { head: NONE, soonest: 0 }; SLOTS]; LEVELS]);
        Self { nodes: Vec::new_in(Mmap), free: NONE, len: 0, tick: 0, occupied: [0; LEVELS], slots }
    }

    /// Whether there is no room for another timer.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.len == self.nodes.capacity()
    }

    /// Whether it is empty, and still holds the memory of a burst of timers.
    #[inline]
    pub(crate) fn is_oversized(&self) -> bool {
        self.len == 0 && self.nodes.capacity() > SPARE_NODES
    }

    /// Grows a wheel that is full, or shrinks one that is oversized. It maps and unmaps memory
    /// while `this` is unlocked.
    #[cold]
    pub(crate) fn resize(this: &Lock<Self>) {
        let capacity = SPARE_NODES.max(2 * this.lock().len);
        let mut nodes = Vec::new_in(Mmap);
        let is_mapped = nodes.try_reserve_exact(capacity).is_ok();
        let mut wheel = this.lock();
        if is_mapped && wheel.len < capacity && (wheel.is_full() || wheel.is_oversized()) {
            nodes.extend_from_slice(&wheel.nodes);
            std::mem::swap(&mut wheel.nodes, &mut nodes);
        } else if !is_mapped && wheel.is_full() {
            fatal(format_args!("cannot map room for {capacity} timers (RLIMIT_AS, max_map_count)"));
        }
    }

    /// Adds a timer to a wheel that is not full. Returns a key, which is good until the timer has
    /// expired or been removed.
    pub(crate) fn insert(&mut self, deadline: Deadline, value: T) -> u32 {
        debug_assert!(!self.is_full());
        let tick = deadline.0.div_ceil(1 << TICK_BITS).clamp(self.tick, LAST_TICK);
        let node = Node { tick, value, previous: NONE, next: NONE };
        let mut key = self.free;
        if key == NONE {
            // Each timer is a thread, and there is no address space for 2^32 stacks.
            key = self.nodes.len() as u32;
            self.nodes.push(node);
        } else {
            self.free = std::mem::replace(self.node(key), node).next;
        }
        self.len += 1;
        self.link(key);
        key
    }

    pub(crate) fn remove(&mut self, key: u32) {
        let Node { tick, previous, next, .. } = *self.node(key);
        let (level, index) = self.place(tick);
        if next == key {
            self.occupied[level] &= !(1 << index);
        } else {
            self.node(previous).next = next;
            self.node(next).previous = previous;
            if self.slots[level][index].head == key {
                self.slots[level][index].head = next;
            }
        }
        self.release(key);
    }

    /// No timer expires before this.
    pub(crate) fn earliest(&self) -> Deadline {
        self.first_slot().map_or(Deadline::NEVER, |(level, index)| {
            Deadline(self.slots[level][index].soonest << TICK_BITS)
        })
    }

    /// Passes every timer that is due at `now` to `expired`, in order.
    pub(crate) fn expire(&mut self, now: Deadline, mut expired: impl FnMut(T)) {
        let now = self.tick.max(now.0 >> TICK_BITS);
        while let Some((level, index)) = self.first_slot() {
            let shift = level as u32 * SLOT_BITS;
            let start = (self.tick >> shift & !(SLOTS as u64 - 1) | index as u64) << shift;
            if start > now {
                break;
            }
            self.tick = start;
            self.occupied[level] &= !(1 << index);
            let mut key = self.slots[level][index].head;
            let last = self.node(key).previous;
            loop {
                let Node { tick, value, next, .. } = *self.node(key);
                if tick == start {
                    self.release(key);
                    expired(value);
                } else {
                    self.link(key);
                }
                if key == last {
                    break;
                }
                key = next;
            }
        }
        self.tick = now;
    }

    fn node(&mut self, key: u32) -> &mut Node<T> {
        &mut self.nodes[key as usize]
    }

    /// The level and slot of `tick`. They stay the same until the wheel reaches that slot.
    fn place(&self, tick: u64) -> (usize, usize) {
        let level = (tick ^ self.tick | 1).ilog2() / SLOT_BITS;
        (level as usize, (tick >> (level * SLOT_BITS)) as usize % SLOTS)
    }

    fn first_slot(&self) -> Option<(usize, usize)> {
        let level = self.occupied.iter().position(|&slots| slots != 0)?;
        Some((level, self.occupied[level].trailing_zeros() as usize))
    }

    /// Adds the node at the back of its slot.
    fn link(&mut self, key: u32) {
        let tick = self.node(key).tick;
        let (level, index) = self.place(tick);
        let slot = &mut self.slots[level][index];
        let (previous, next) = if self.occupied[level] & 1 << index == 0 {
            self.occupied[level] |= 1 << index;
            *slot = Slot { head: key, soonest: tick };
            (key, key)
        } else {
            slot.soonest = slot.soonest.min(tick);
            (self.nodes[slot.head as usize].previous, slot.head)
        };
        (self.node(key).previous, self.node(key).next) = (previous, next);
        self.node(previous).next = key;
        self.node(next).previous = key;
    }

    fn release(&mut self, key: u32) {
        self.len -= 1;
        self.node(key).next = std::mem::replace(&mut self.free, key);
        if self.len == 0 {
            self.free = NONE;
            self.nodes.clear();
        }
    }
}

#[cfg(all(test, not(parkway_loom)))]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    fn insert<T: Copy>(wheel: &Lock<Wheel<T>>, deadline: u64, value: T) -> u32 {
        if wheel.lock().is_full() {
            Wheel::resize(wheel);
        }
        wheel.lock().insert(Deadline(deadline), value)
    }

    #[test]
    fn random_use_matches_a_sorted_map() {
        let mut random = fastrand::Rng::with_seed(7);
        let wheel = Lock::new(Wheel::new());
        let (mut model, mut now) = (BTreeMap::new(), 5_000_000_000_u64);
        for id in 0..60_000_u32 {
            let span = random.u64(..) >> random.u32(20..64);
            match random.u8(..10) {
                0..=4 => {
                    let deadline = now + span;
                    model.insert((deadline, id), insert(&wheel, deadline, (deadline, id)));
                }
                5..=6 => {
                    if let Some((&timer, &key)) = model.range((now + span / 2, 0)..).next() {
                        wheel.lock().remove(key);
                        model.remove(&timer);
                    }
                }
                _ => {
                    now += span >> 6;
                    let mut last_tick = 0;
                    wheel.lock().expire(Deadline(now), |timer| {
                        assert!(timer.0 <= now, "early");
                        assert!(model.remove(&timer).is_some(), "twice, or after its removal");
                        let tick = timer.0.div_ceil(1024);
                        assert!(std::mem::replace(&mut last_tick, tick) <= tick, "out of order");
                    });
                    assert!(wheel.lock().earliest().0 > now);
                    assert!(model.keys().next().is_none_or(|first| first.0 + 1024 > now), "late");
                }
            }
            let first =
                model.keys().next().map_or(u64::MAX, |timer| timer.0.next_multiple_of(1024));
            assert!(wheel.lock().earliest().0 <= first);
            assert_eq!(wheel.lock().len, model.len());
        }
    }

    #[test]
    fn the_memory_of_a_burst_is_given_back() {
        let wheel = Lock::new(Wheel::new());
        let keys: Vec<_> = (0..50_000).map(|i| insert(&wheel, u64::MAX / 2 + i, ())).collect();
        keys.into_iter().for_each(|key| wheel.lock().remove(key));
        assert_eq!(wheel.lock().earliest(), Deadline::NEVER);
        assert!(wheel.lock().is_oversized());
        Wheel::resize(&wheel);
        assert!(wheel.lock().nodes.capacity() <= SPARE_NODES);
    }
}
