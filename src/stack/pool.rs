//! The process's pools, one for each class. System calls are made outside their locks.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::class::{Class, Slot, Top};
use super::ledger::{self, Chunk, Idle, Ledger, Vacant};
use super::{Lock, mappings, os, valgrind};
use crate::sys::fatal;

/// How much warm stack a pool keeps when nobody trims it.
const UNTRIMMED_BYTES: usize = 64 << 20;
/// A pool grows by a quarter at a time, but by no more chunks than this.
const MAX_GROWTH: usize = 64;
/// How many slots trimming takes out at a time, which bounds how long it holds a lock.
const TRIM_BATCH: usize = 256;

static POOLS: [Lock<Ledger>; Class::COUNT] = [const { Lock::new(Ledger::new()) }; Class::COUNT];
static TRIMMERS: AtomicUsize = AtomicUsize::new(0);

fn pool(class: Class) -> &'static Lock<Ledger> {
    &POOLS[class.index()]
}

/// How many slots are mapped.
pub(super) fn slots(class: Class) -> usize {
    pool(class).lock().total()
}

/// Promises from one to `wanted` slots, and says how many.
pub(super) fn promise(class: Class, wanted: usize) -> io::Result<usize> {
    loop {
        let count: usize = pool(class).lock().promise(wanted);
        if count > 0 {
            return Ok(count);
        }
        grow(class)?;
    }
}

pub(super) fn withdraw(class: Class, promises: usize) {
    pool(class).lock().withdraw(promises);
}

#[cold]
fn grow(class: Class) -> io::Result<()> {
    if !os::has_guard_regions().map_err(|error| no_memory(class, error))? {
        mappings::claim(2 * class.slots_per_chunk())?;
        return add_chunks(class, 1, true);
    }
    let chunks: usize = slots(class) / class.slots_per_chunk();
    add_chunks(class, (chunks / 4).clamp(1, MAX_GROWTH), false)
        .or_else(|_| add_chunks(class, 1, false))
}

/// `mprotect` can run out of mappings, so such guards are made before a slot is promised. Guard
/// regions wait until it is used, which most slots promised to short-lived threads never are.
fn add_chunks(class: Class, count: usize, protect: bool) -> io::Result<()> {
    let chunk_size: usize = class.slots_per_chunk() * class.slot_size();
    let room = pool(class).lock().make_room(count * class.slots_per_chunk());
    room.map_err(|error| no_memory(class, error.into()))?;
    let range: Range<usize> =
        os::map(count * chunk_size).map_err(|error| no_memory(class, error))?;

    let all: u64 = ledger::all_slots(class);
    let starts = range.clone().step_by(chunk_size);
    let mut slots = starts.clone().flat_map(|start| ledger::slots(class, start, all));
    // SAFETY: the mapping is new, and nobody else knows of it.
    unsafe {
        if protect && slots.any(|slot| os::protect(&slot.guard()).is_err()) {
            let _ = os::unmap(&range);
            return Err(mappings::exhausted());
        }
    }
    let (cold, bare): (u64, u64) = if protect { (all, 0) } else { (0, all) };
    for start in starts {
        let _registrations = valgrind::register(ledger::slots(class, start, all).map(Slot::bounds));
        pool(class).lock().add(Chunk { start, cold, bare, _registrations });
    }
    Ok(())
}

fn no_memory(class: Class, error: io::Error) -> io::Error {
    let message = format!(
        "cannot map a stack of {} KiB: {error}; the limits that apply are the address space \
         (ulimit -v and -d), vm.overcommit_memory and vm.max_map_count",
        class.size() >> 10
    );
    io::Error::new(error.kind(), message)
}

/// Keeps from one to `promises` promises, passing `each` the top of a guarded stack for each.
/// Returns whether those stacks may have been used before.
pub(super) fn take(class: Class, promises: usize, mut each: impl FnMut(Top)) -> bool {
    let Vacant { start, taken, bare } = {
        let mut ledger = pool(class).lock();
        if ledger.warm() > 0 {
            ledger.take_warm(promises).for_each(each);
            return true;
        }
        ledger.take_vacant(promises)
    };
    // SAFETY: the slots were free and are now this call's. There are bare ones only with guard regions.
    unsafe {
        if bare != 0
            && let Err(error) =
                os::install_guard_regions(ledger::slots(class, start, bare).map(Slot::guard))
        {
            fatal(format_args!("no memory or vm.max_map_count left to guard a stack: {error}"));
        }
        if taken.count_ones() > 1 {
            os::populate(ledger::slots(class, start, taken).map(Slot::top_page));
        }
    }
    ledger::slots(class, start, taken).for_each(|slot| each(slot.top));
    false
}

/// # Safety
/// The stacks came from [`take`] for this class, and are no longer in use.
pub(super) unsafe fn give(class: Class, tops: &[Top]) {
    let warm: usize = {
        let mut ledger = pool(class).lock();
        ledger.give_warm(tops);
        ledger.warm()
    };
    if warm * class.size() > UNTRIMMED_BYTES && TRIMMERS.load(Relaxed) == 0 {
        let keep: usize = UNTRIMMED_BYTES / class.size() / 2;
        shrink(class, Idle { warm: warm - keep, spare: usize::MAX });
    }
}

/// Gives back the memory of up to `surplus.warm` slots and the address space of up to `surplus.spare`.
#[cold]
fn shrink(class: Class, mut surplus: Idle) {
    while surplus.warm > 0 {
        let mut tops: Vec<Top> = pool(class).lock().take_stale(surplus.warm.min(TRIM_BATCH));
        if tops.is_empty() {
            break;
        }
        surplus.warm -= tops.len();
        tops.sort_unstable();
        let extent = |top: Top| Slot { top, class }.extent();
        for run in tops.chunk_by(|&low, &high| extent(low).end == extent(high).start) {
            let range: Range<usize> = extent(run[0]).start..extent(run[run.len() - 1]).end;
            // Locked memory stays until its chunk is unmapped.
            // SAFETY: the slots are adjacent, were free, and are out of everyone else's reach.
            let _ = unsafe { os::discard(&range) };
        }
        pool(class).lock().give_cold(class, &tops);
    }

    let mut from = 0;
    for _ in 0..surplus.spare / class.slots_per_chunk() {
        let Some(chunk) = pool(class).lock().remove_unused(class, from) else { break };
        from = chunk.start + class.slots_per_chunk() * class.slot_size();
        // SAFETY: none of the chunk's slots is out, and it is off the books.
        match unsafe { os::unmap(&(chunk.start..from)) } {
            Ok(()) => mappings::freed(),
            Err(_) => pool(class).lock().add(chunk),
        }
    }
}

/// Gives back to the system what has lain unused since the last call. Returns whether a later call
/// may find more.
pub(crate) fn trim() -> bool {
    Class::all().fold(false, |more, class| {
        let idle: Idle = pool(class).lock().take_idle();
        shrink(class, idle);
        pool(class).lock().has_surplus(class) || more
    })
}

/// Gives back to the system all that is neither in use nor promised.
pub(crate) fn trim_all() {
    Class::all().for_each(|class| shrink(class, Idle { warm: usize::MAX, spare: usize::MAX }));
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
    Class::all().fold(Usage::default(), |sum, class| {
        let ledger = pool(class).lock();
        Usage {
            in_use: sum.in_use + ledger.out() * class.size(),
            pooled: sum.pooled + ledger.warm() * class.size(),
        }
    })
}
