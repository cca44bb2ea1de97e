//! Which slots of one class are free. Nothing here makes a system call or touches a stack, and only
//! [`room`] allocates, so all the rest may run under a spin lock.
//!
//! A slot is *taken*, or free in one of three states: *warm* (it may hold memory), *cold* (it holds
//! none) or *unguarded* (its guard region is yet to be made). A reservation is for any free slot, so
//! there are always at least as many free slots as reservations.
//!
//! Slots are taken from the first chunks and trimmed from the last, so that those can empty.

use std::collections::TryReserveError;
use std::{iter, mem};

use super::budget::Fixed;
use super::class::{Class, Slot};
use super::valgrind::Registration;
use crate::sys::scrambled;

const GROUP: usize = u64::BITS as usize;

/// Some slots of one chunk, by state. Each mask has a bit a slot.
#[derive(Clone, Copy, Default)]
pub(super) struct Masks {
    pub(super) warm: u64,
    pub(super) cold: u64,
    pub(super) unguarded: u64,
}

impl Masks {
    #[inline]
    pub(super) fn all(self) -> u64 {
        self.warm | self.cold | self.unguarded
    }

    fn only(self, mask: u64) -> Self {
        Self { warm: self.warm & mask, cold: self.cold & mask, unguarded: self.unguarded & mask }
    }
}

/// The mask with a bit for each of `slots` slots, from 1 to 64.
pub(super) fn mask_of(slots: usize) -> u64 {
    u64::MAX >> (u64::BITS as usize - slots)
}

fn count(mask: u64) -> usize {
    mask.count_ones() as usize
}

/// Up to `most` of the mask's lowest bits.
#[inline]
fn lowest(mask: u64, most: usize) -> u64 {
    mask & !(0..most.min(GROUP)).fold(mask, |rest, _| rest & rest.wrapping_sub(1))
}

/// Up to 64 adjacent slots, mapped and unmapped together.
#[derive(Default)]
pub(super) struct Chunk {
    pub(super) start: usize,
    /// How many slots are mapped. Zero marks an entry of the table that holds no chunk.
    pub(super) length: usize,
    /// The slots that are free or taken. The others could not be guarded.
    pub(super) usable: u64,
    pub(super) free: Masks,
    pub(super) has_moving_guards: bool,
    pub(super) _fixed_guards: Fixed,
    pub(super) _registrations: Box<[Registration]>,
}

/// Slots of one chunk that have just been taken.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub(super) chunk: usize,
    pub(super) start: usize,
    pub(super) masks: Masks,
    pub(super) has_moving_guards: bool,
}

impl Batch {
    /// The slots that `mask` has a bit for, from the lowest address up.
    #[inline]
    pub(super) fn slots(self, class: Class, mask: u64) -> impl Iterator<Item = Slot> + Clone {
        iter::successors(Some(mask), |&rest| Some(rest & rest.wrapping_sub(1)))
            .take_while(|&rest| rest != 0)
            .map(move |rest| self.slot(class, rest.trailing_zeros() as usize))
    }

    /// All its slots, in the order in which threads are to get them.
    #[inline]
    pub(super) fn scrambled_slots(self, class: Class) -> impl Iterator<Item = Slot> {
        let mask = self.masks.all();
        let indices = scrambled(GROUP).filter(move |index| mask >> index & 1 != 0);
        indices.take(count(mask)).map(move |index| self.slot(class, index))
    }

    #[inline]
    fn slot(self, class: Class, index: usize) -> Slot {
        Slot::new(class, self.chunk, self.start, index as u8)
            .with_moving_guard(self.has_moving_guards)
    }
}

/// 64 entries of the table, with a bit for each in some masks that make a search quick.
#[derive(Default)]
pub(super) struct Group {
    chunks: Vec<Chunk>,
    mapped: u64,
    with_warm: u64,
    with_free: u64,
    /// The chunks that have no slot taken.
    unused: u64,
}

/// One empty group, in a vector that can hold `groups` of them. It is allocated, and what
/// [`Chunks::add`] leaves of it is freed, outside the lock.
pub(super) fn room(groups: usize) -> Result<Vec<Group>, TryReserveError> {
    let (mut room, mut chunks) = (Vec::new(), Vec::new());
    room.try_reserve_exact(groups)?;
    chunks.try_reserve_exact(GROUP)?;
    chunks.resize_with(GROUP, Chunk::default);
    room.push(Group { chunks, ..Group::default() });
    Ok(room)
}

/// Counts of slots that a pool could do without.
#[derive(Clone, Copy)]
pub(super) struct Surplus {
    /// Their memory can go back.
    pub(super) warm: usize,
    /// Their address space can go back.
    pub(super) unreserved: usize,
}

/// The table of one class's chunks.
pub(super) struct Chunks {
    groups: Vec<Group>,
    /// The slot that was given back last, which is in the counts but not yet in its chunk's masks.
    /// It spares a loop that makes and drops one stack the work on the table.
    newest: Option<Slot>,
    pub(super) usable: usize,
    pub(super) free: usize,
    pub(super) warm: usize,
    reserved: usize,
    /// The lowest counts since [`take_idle`](Self::take_idle): so many slots lay unused.
    idle: Surplus,
}

impl Chunks {
    pub(super) const fn new() -> Self {
        let idle = Surplus { warm: 0, unreserved: 0 };
        Self { groups: Vec::new(), newest: None, usable: 0, free: 0, warm: 0, reserved: 0, idle }
    }

    fn unreserved(&self) -> usize {
        self.free - self.reserved
    }

    fn chunk(&self, index: usize) -> &Chunk {
        &self.groups[index / GROUP].chunks[index % GROUP]
    }

    /// Makes every change to a chunk, and keeps the counts and the group's masks in step.
    #[inline(always)]
    fn edit<R>(&mut self, index: usize, change: impl FnOnce(&mut Chunk) -> R) -> R {
        let group = &mut self.groups[index / GROUP];
        let chunk = &mut group.chunks[index % GROUP];
        let (usable, free) = (chunk.usable, chunk.free);
        let result = change(chunk);
        let recount = |total: &mut usize, before: u64, after: u64| {
            if before != after {
                *total = *total + count(after) - count(before);
            }
        };
        recount(&mut self.usable, usable, chunk.usable);
        recount(&mut self.free, free.all(), chunk.free.all());
        recount(&mut self.warm, free.warm, chunk.free.warm);
        let bit = index % GROUP;
        let set = |mask: &mut u64, on: bool| *mask = *mask & !(1 << bit) | u64::from(on) << bit;
        set(&mut group.mapped, chunk.length > 0);
        set(&mut group.with_warm, chunk.free.warm != 0);
        set(&mut group.with_free, chunk.free.all() != 0);
        set(&mut group.unused, chunk.length > 0 && chunk.free.all() == chunk.usable);
        self.idle.warm = self.idle.warm.min(self.warm);
        result
    }

    /// The first entry whose bit is set in the mask that `of` picks from its group.
    #[inline]
    fn first(&self, of: impl Fn(&Group) -> u64) -> Option<usize> {
        let (number, mask) = self.groups.iter().map(of).enumerate().find(|&(_, mask)| mask != 0)?;
        Some(number * GROUP + mask.trailing_zeros() as usize)
    }

    /// Moves `chunk` into the table. Fails with the number of groups that `room` must be made for.
    pub(super) fn add(&mut self, chunk: &mut Chunk, room: &mut Vec<Group>) -> Result<(), usize> {
        let end = self.groups.len() * GROUP;
        let index = self.first(|group| !group.mapped).unwrap_or(end);
        if index == end {
            if room.capacity() <= self.groups.len() {
                return Err(self.groups.len() + 1);
            }
            room.append(&mut self.groups);
            room.rotate_left(1);
            mem::swap(&mut self.groups, room);
        }
        self.edit(index, |entry| mem::swap(entry, chunk));
        Ok(())
    }

    /// Gives up the table's memory, if it holds no chunk.
    pub(super) fn take_room(&mut self) -> Option<Vec<Group>> {
        let is_empty = self.groups.iter().all(|group| group.mapped == 0);
        is_empty.then(|| mem::take(&mut self.groups))
    }

    /// Reserves up to `wanted` slots, and says how many.
    #[inline]
    pub(super) fn reserve(&mut self, wanted: usize) -> usize {
        let reserved = wanted.min(self.unreserved());
        self.reserved += reserved;
        self.idle.unreserved = self.idle.unreserved.min(self.unreserved());
        reserved
    }

    pub(super) fn release(&mut self, reservations: usize) {
        self.reserved -= reservations;
    }

    /// Takes the slot that was given back last for one reservation, if it is still at hand.
    #[inline]
    pub(super) fn take_newest(&mut self) -> Option<Slot> {
        let slot = self.newest.take()?;
        (self.free, self.warm, self.reserved) = (self.free - 1, self.warm - 1, self.reserved - 1);
        self.idle.warm = self.idle.warm.min(self.warm);
        Some(slot)
    }

    #[inline]
    pub(super) fn give_warm(&mut self, slot: Slot) {
        self.file_newest();
        (self.newest, self.free, self.warm) = (Some(slot), self.free + 1, self.warm + 1);
    }

    #[inline]
    fn file_newest(&mut self) {
        if let Some(slot) = self.newest.take() {
            (self.free, self.warm) = (self.free - 1, self.warm - 1);
            self.give(slot.chunk(), Masks { warm: 1 << slot.index(), ..Masks::default() });
        }
    }

    /// Takes slots for at least one of `reservations`: warm ones if there are any.
    pub(super) fn take(&mut self, reservations: usize) -> Batch {
        self.file_newest();
        let warm = self.warm > 0;
        let index = self.first(|group| if warm { group.with_warm } else { group.with_free });
        let index = index.expect("there is a free slot for each reservation");
        let free = self.chunk(index).free;
        let mask = lowest(if warm { free.warm } else { free.all() }, reservations);
        self.reserved -= count(mask);
        self.take_from(index, mask)
    }

    fn take_from(&mut self, index: usize, mask: u64) -> Batch {
        self.edit(index, |chunk| {
            let masks = chunk.free.only(mask);
            chunk.free = chunk.free.only(!mask);
            Batch {
                chunk: index,
                start: chunk.start,
                masks,
                has_moving_guards: chunk.has_moving_guards,
            }
        })
    }

    /// Frees slots of the chunk at `index`.
    pub(super) fn give(&mut self, index: usize, slots: Masks) {
        self.edit(index, |Chunk { free, .. }| {
            free.warm |= slots.warm;
            free.cold |= slots.cold;
            free.unguarded |= slots.unguarded;
        });
    }

    /// Gives up the unguarded slots, as far as no reservation needs them.
    pub(super) fn retire_unguarded(&mut self) {
        for index in 0..self.groups.len() * GROUP {
            let mask = lowest(self.chunk(index).free.unguarded, self.unreserved());
            self.edit(index, |chunk| {
                chunk.usable &= !mask;
                chunk.free.unguarded &= !mask;
            });
        }
    }

    /// The last chunk before `end` that is unused or has a warm slot.
    pub(super) fn last_to_trim(&mut self, end: usize) -> Option<usize> {
        self.file_newest();
        let groups = self.groups.iter().enumerate().take(end.div_ceil(GROUP));
        groups.rev().find_map(|(number, group)| {
            let before_end = mask_of((end - number * GROUP).min(GROUP));
            let last = ((group.with_warm | group.unused) & before_end).checked_ilog2()?;
            Some(number * GROUP + last as usize)
        })
    }

    /// Takes as much of the chunk at `index` as `surplus` allows and no reservation needs, and counts
    /// that off. If it is the whole chunk, this also says how many slots are to be unmapped.
    pub(super) fn take_surplus(
        &mut self,
        index: usize,
        surplus: &mut Surplus,
    ) -> (Batch, Option<usize>) {
        let &Chunk { length, usable, free, .. } = self.chunk(index);
        let whole = free.all() == usable
            && count(free.warm) <= surplus.warm
            && count(usable) <= surplus.unreserved.min(self.unreserved());
        let most = surplus.warm.min(self.unreserved());
        let batch = self.take_from(index, if whole { usable } else { lowest(free.warm, most) });
        surplus.warm -= count(batch.masks.warm);
        if whole {
            surplus.unreserved -= count(usable);
            self.idle.unreserved = self.idle.unreserved.saturating_sub(count(usable));
            // A chunk with no usable slot would still look unused to another trim.
            self.edit(index, |chunk| chunk.usable = mask_of(length));
        }
        (batch, whole.then_some(length))
    }

    /// Ends the unmapping of a chunk that was taken whole. Returns the chunk if that succeeded.
    pub(super) fn finish_unmap(&mut self, batch: Batch, unmapped: bool) -> Option<Chunk> {
        self.edit(batch.chunk, |chunk| {
            (chunk.usable, chunk.free) = (batch.masks.all(), batch.masks);
            unmapped.then(|| mem::take(chunk))
        })
    }

    /// Whether there is memory or address space to give back, now or once it has lain unused.
    pub(super) fn has_surplus(&self) -> bool {
        let fits = |index: usize| count(self.chunk(index).usable) <= self.unreserved();
        self.warm.min(self.unreserved()) > 0 || self.first(|group| group.unused).is_some_and(fits)
    }

    /// What has lain unused since the last call.
    pub(super) fn take_idle(&mut self) -> Surplus {
        let now = Surplus { warm: self.warm, unreserved: self.unreserved() };
        mem::replace(&mut self.idle, now)
    }
}
