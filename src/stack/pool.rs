//! The process's pools of stacks, one for each class.
//!
//! No system call or allocation is made under a pool's lock. Only [`reserve`] and the two trims call
//! the global allocator at all, because a switch calls the rest and a thread may park inside it.

use std::ops::DerefMut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{io, iter, mem};

use super::budget::{self, Fixed};
use super::chunks::{self, Batch, Chunk, Chunks, Masks, Surplus, mask_of};
use super::class::{Class, MAX_SLOTS_PER_CHUNK, Slot};
use super::{Stack, guards, limits, os, valgrind};
use crate::sys::{StaticLock, fatal};

/// How much warm stack a pool keeps when nobody trims it.
const UNTRIMMED_BYTES: usize = 64 << 20;
/// A pool grows by a quarter at a time, but by no more chunks than this.
const MAX_GROWTH: usize = 64;
/// Nor by more stacks with moving guards than could all be claimed within the process's headroom.
const MAX_MOVING_GROWTH: usize = 1024;

static TRIMMERS: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub(super) fn lock(class: Class) -> impl DerefMut<Target = Chunks> {
    static POOLS: [StaticLock<Chunks>; Class::COUNT] =
        [const { StaticLock::new(Chunks::new()) }; Class::COUNT];
    POOLS[class.index()].lock()
}

/// Reserves from one to `wanted` slots, and says how many.
#[inline]
pub(super) fn reserve(class: Class, wanted: usize) -> io::Result<usize> {
    loop {
        let count = lock(class).reserve(wanted);
        if count > 0 {
            return Ok(count);
        }
        grow(class)?;
    }
}

/// Maps more slots. Near a limit it makes do with fewer, and last of all takes back what the other
/// pools can spare.
#[cold]
fn grow(class: Class) -> io::Result<()> {
    let chunks = (lock(class).usable / class.slots_per_chunk() / 4).clamp(1, MAX_GROWTH);
    let mut count = chunks * class.slots_per_chunk();
    let (mut is_short, mut has_taken_back) = (false, false);
    let outcome = loop {
        match add_slots(class, count) {
            Err(_) if count > 1 => (count, is_short) = (count / 2, true),
            Err(_) if !mem::replace(&mut has_taken_back, true) => {
                Class::all().filter(|&other| other != class).for_each(|it| shrink(it, EVERYTHING));
            }
            outcome => break outcome,
        }
    };
    limits::set_scarce(is_short || has_taken_back || !matches!(outcome, Ok(true)));
    outcome.map(drop)
}

/// How the slots of a new chunk are guarded.
enum Guarding {
    /// Each waits until its slot is taken, which most that short threads reserve never are.
    Regions,
    /// `mprotect` can run out of mappings, so they are made before a slot can be reserved.
    Fixed(Fixed),
    Moving,
}

impl Guarding {
    /// Chooses for up to `count` slots, and says for how many.
    fn choose(class: Class, count: usize) -> io::Result<(Self, usize)> {
        if os::has_guard_regions().map_err(|error| limits::no_memory(class, error))? {
            return Ok((Self::Regions, count));
        }
        budget::recount();
        guards::shed();
        let one_chunk = count.min(class.slots_per_chunk());
        Ok(match budget::allot(one_chunk)? {
            Some(fixed) => (Self::Fixed(fixed), one_chunk),
            None => (Self::Moving, count.min(MAX_MOVING_GROWTH)),
        })
    }
}

/// Returns whether there is ample room left.
fn add_slots(class: Class, count: usize) -> io::Result<bool> {
    let no_memory = |error| limits::no_memory(class, error);
    let (mut guarding, count) = Guarding::choose(class, count)?;
    let is_ample = match limits::check_address_space(count * class.slot_size()) {
        // The headroom is for the threads that exist, so it does not keep the first from starting.
        Err(_) if count == 1 && usage().in_use == 0 && lock(class).usable == 0 => false,
        outcome => outcome.map_err(no_memory)?,
    };
    let mut rest = os::map(count * class.slot_size()).map_err(no_memory)?;
    if matches!(guarding, Guarding::Moving) {
        // SAFETY: the mapping is new.
        unsafe { os::prepare_to_merge(&rest) };
    }
    while !rest.is_empty() {
        let length = class.slots_per_chunk().min(rest.len() / class.slot_size());
        // SAFETY: the mapping is new, and no chunk has this part of it yet.
        unsafe {
            add_chunk(class, rest.start, length, &mut guarding)
                .inspect_err(|_| _ = os::unmap(&rest))?;
        }
        rest.start += length * class.slot_size();
    }
    Ok(is_ample)
}

/// # Safety
/// `length` slots are mapped at `start`, and nobody else knows of them.
unsafe fn add_chunk(
    class: Class,
    start: usize,
    length: usize,
    guarding: &mut Guarding,
) -> io::Result<()> {
    let (usable, has_moving_guards) = (mask_of(length), matches!(guarding, Guarding::Moving));
    let unguarded = if matches!(guarding, Guarding::Regions) { usable } else { 0 };
    let free = Masks { warm: 0, cold: usable & !unguarded, unguarded };
    let slots = Batch { chunk: 0, start, masks: free, has_moving_guards }.slots(class, usable);
    let mut _fixed_guards = Fixed::default();
    if let Guarding::Fixed(fixed) = guarding {
        // SAFETY: the caller's promise.
        if slots.clone().any(|slot| unsafe { os::protect(&slot.guard()) }.is_err()) {
            drop(mem::take(fixed));
            budget::kernel_refused();
            return Err(budget::no_mappings());
        }
        _fixed_guards = mem::take(fixed);
    }
    // Where in its last page a slot's top lies is not known until the chunk is in the table.
    let _registrations = valgrind::register(slots.map(|slot| slot.guard().end..slot.extent().end));
    let mut chunk =
        Chunk { start, length, usable, free, has_moving_guards, _fixed_guards, _registrations };
    let mut room = Vec::new();
    loop {
        let Err(groups) = lock(class).add(&mut chunk, &mut room) else { return Ok(()) };
        room = chunks::room(groups).map_err(|error| limits::no_memory(class, error.into()))?;
    }
}

/// As [`take`], for one reservation.
#[inline]
pub(super) fn take_one(class: Class) -> (Slot, bool) {
    if let Some(slot) = lock(class).take_newest() {
        return (slot, true);
    }
    let (mut slots, used) = take(class, 1);
    (slots.next().expect("a reservation is good for one slot"), used)
}

/// Turns from one to `reservations` reservations into slots, guarded unless their guards move. Also
/// returns whether those may have been used before.
pub(super) fn take(class: Class, reservations: usize) -> (impl Iterator<Item = Slot>, bool) {
    let batch = lock(class).take(reservations);
    if batch.masks.warm == 0 {
        prepare(class, batch);
    }
    (batch.scrambled_slots(class), batch.masks.warm != 0)
}

/// Guards slots that have just been taken, and gives each its first page.
#[cold]
fn prepare(class: Class, batch: Batch) {
    let mut guards = batch.slots(class, batch.masks.unguarded).map(Slot::guard);
    // SAFETY: nothing runs on the slots yet. A slot is unguarded only if guard regions have worked.
    unsafe {
        if !os::install_guard_regions(guards.clone()) {
            // The process has locked its memory since the chunk was mapped. The slots that are
            // reserved already get their mappings from the share that the budget keeps back.
            lock(class).retire_unguarded();
            if guards.any(|guard| os::protect(&guard).is_err()) {
                fatal(format_args!("no memory or vm.max_map_count left to guard a stack"));
            }
        }
    }
    if !batch.masks.all().is_power_of_two() {
        os::populate(batch.slots(class, batch.masks.all()).map(Slot::top_page));
    }
}

/// # Safety
/// The slots came from [`take`] for this class, and are no longer in use.
#[inline]
pub(super) unsafe fn give(class: Class, slots: impl Iterator<Item = Slot>) {
    let mut chunks = lock(class);
    slots.for_each(|slot| chunks.give_warm(slot));
    let warm = chunks.warm;
    drop(chunks);
    if warm * class.size() > UNTRIMMED_BYTES && TRIMMERS.load(Relaxed) == 0 {
        shrink(class, Surplus { warm: warm - UNTRIMMED_BYTES / class.size() / 2, ..EVERYTHING });
    }
}

/// Stacks of one class, linked through the memory above their tops. The last one in is first out.
/// Dropping it gives them back.
pub(super) struct FreeList {
    head: Option<Slot>,
    pub(super) length: usize,
}

impl FreeList {
    pub(super) const EMPTY: Self = Self { head: None, length: 0 };

    #[inline]
    pub(super) fn push(&mut self, stack: Stack) {
        let slot = mem::ManuallyDrop::new(stack).slot;
        // SAFETY: the list now owns the slot.
        unsafe { slot.top::<Option<Slot>>().write(self.head.replace(slot)) };
        self.length += 1;
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Stack> {
        let slot = self.head?;
        // SAFETY: the list owns the slot, and `push` wrote its link.
        self.head = unsafe { slot.top::<Option<Slot>>().read() };
        self.length -= 1;
        Some(Stack { slot })
    }

    #[cold]
    fn give_back(&mut self, first: Slot) {
        // Each link may miss the processor's caches, so they are read before the pool is locked.
        let mut slots = [first; MAX_SLOTS_PER_CHUNK];
        let length = self.length;
        for (place, stack) in iter::zip(&mut slots, iter::from_fn(|| self.pop())) {
            *place = mem::ManuallyDrop::new(stack).slot;
        }
        // SAFETY: the list owned these slots, and has let them go.
        unsafe { give(first.class(), slots[..length].iter().copied()) };
    }
}

impl Drop for FreeList {
    #[inline]
    fn drop(&mut self) {
        if let Some(first) = self.head {
            self.give_back(first);
        }
    }
}

const EVERYTHING: Surplus = Surplus { warm: usize::MAX, unreserved: usize::MAX };

/// Gives up to `surplus` back to the system. It takes the lock, and calls the kernel, for one chunk
/// at a time, so that it holds up no spawn for long.
#[cold]
fn shrink(class: Class, mut surplus: Surplus) {
    let mut end = usize::MAX;
    while surplus.warm > 0 || surplus.unreserved > 0 {
        let mut chunks = lock(class);
        let Some(index) = chunks.last_to_trim(end) else { return };
        let (batch, whole) = chunks.take_surplus(index, &mut surplus);
        drop(chunks);
        end = index;
        if batch.has_moving_guards {
            // SAFETY: these slots were free, and are now this call's. Only warm ones have guards.
            batch.slots(class, batch.masks.warm).for_each(|slot| unsafe { guards::withdraw(slot) });
        }
        if let Some(length) = whole {
            let range = batch.start..batch.start + length * class.slot_size();
            // SAFETY: all of the chunk's slots were free, and are now this call's.
            let unmapped = unsafe { os::unmap(&range) }.is_ok();
            let _chunk = lock(class).finish_unmap(batch, unmapped);
        } else if batch.masks.warm != 0 {
            let mut extents = batch.slots(class, batch.masks.warm).map(Slot::extent).peekable();
            while let Some(mut run) = extents.next() {
                while let Some(next) = extents.next_if(|next| next.start == run.end) {
                    run.end = next.end;
                }
                // Locked memory stays until its chunk is unmapped.
                // SAFETY: these slots were free, and are now this call's.
                let _ = unsafe { os::discard(&run) };
            }
            lock(class).give(index, Masks { cold: batch.masks.warm, ..Masks::default() });
        }
    }
}

/// Shrinks every pool by what `surplus` says of it. Returns whether a later call may find more.
fn trim_by(surplus: impl Fn(&mut Chunks) -> Surplus) -> bool {
    Class::all().fold(false, |more, class| {
        let surplus = surplus(&mut lock(class));
        shrink(class, surplus);
        let _room = lock(class).take_room();
        lock(class).has_surplus() || more
    })
}

/// Gives back to the system what has lain unused since the last call, and moving guards whose mappings
/// the program has come to need. Returns whether a later call may find more.
pub(crate) fn trim() -> bool {
    guards::rebalance();
    trim_by(Chunks::take_idle)
}

/// Gives back to the system all that is neither in use nor reserved.
pub(crate) fn trim_all() {
    trim_by(|_| EVERYTHING);
}

/// A promise to call [`trim`]. While there is one, freeing a stack makes no system call.
#[derive(Debug)]
pub(crate) struct Trimmer(());

impl Trimmer {
    pub(crate) fn new() -> Self {
        TRIMMERS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Trimmer {
    fn drop(&mut self) {
        if TRIMMERS.fetch_sub(1, Relaxed) == 1 {
            trim_all();
        }
    }
}

/// Bytes of stack, by size. Only the pages that were touched take memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    /// In use, or in a carrier's cache.
    pub(crate) in_use: usize,
    /// Free, and not yet given back.
    pub(crate) pooled: usize,
}

pub(crate) fn usage() -> Usage {
    let mut usage = Usage::default();
    for class in Class::all() {
        let chunks = lock(class);
        usage.in_use += (chunks.usable - chunks.free) * class.size();
        usage.pooled += chunks.warm * class.size();
    }
    usage
}
