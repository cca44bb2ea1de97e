//! Address space for blocks: slots of one size, packed into mappings.

use std::ops::Range;
use std::{io, mem};

use allocator_api2::alloc::System;

use crate::stack::os::{self, page_size};
use crate::sys::Mutex;

/// About how many bytes are mapped at a time.
const MAPPING: usize = 2 << 20;

/// A vector that keeps clear of the global allocator, whose lock a parked thread may hold.
pub(super) type List<T> = allocator_api2::vec::Vec<T, System>;

pub(super) struct Slots {
    pub(super) size: usize,
    per_mapping: usize,
    first_id: u32,
    /// Not a spin lock, since its holder may map memory.
    state: Mutex<State>,
}

struct State {
    vacant: List<Run>,
    /// Where each mapping starts, or zero where one has gone. The index numbers its slots.
    mappings: List<usize>,
}

/// Vacant slots that lie side by side.
struct Run {
    bytes: Range<usize>,
    /// Whether it has grown since its pages were last discarded.
    resident: bool,
}

impl Slots {
    pub(super) fn new(size: usize, first_id: u32) -> Self {
        let state =
            Mutex::new(State { vacant: List::new_in(System), mappings: List::new_in(System) });
        Self { size, per_mapping: MAPPING.div_ceil(size), first_id, state }
    }

    /// Takes between one and `count` adjacent slots, whose contents are arbitrary. Each slot in use
    /// has an id of its own: they count up from the one returned.
    pub(super) fn take(&self, count: usize) -> io::Result<(Range<usize>, u32)> {
        let mut state = self.state.lock();
        if state.vacant.is_empty()
            && let Err(error) = self.map(&mut state)
        {
            drop(state);
            return Err(exhausted(error, "see RLIMIT_AS and vm.max_map_count"));
        }
        let run = &mut state.vacant.last_mut().expect("there is a vacant slot").bytes;
        let taken = run.start..run.end.min(run.start + count * self.size);
        run.start = taken.end;
        if run.start == run.end {
            state.vacant.pop();
        }
        let holds = |&start: &usize| start != 0 && taken.start.wrapping_sub(start) < self.span();
        let index = state.mappings.iter().rposition(holds).expect("a slot is in a mapping");
        let number = index * self.per_mapping + (taken.start - state.mappings[index]) / self.size;
        Ok((taken, self.first_id + number as u32))
    }

    /// The bytes that a mapping's slots take. The mapping is a byte longer, so that no run reaches
    /// into the next one.
    fn span(&self) -> usize {
        self.per_mapping * self.size
    }

    fn map(&self, state: &mut State) -> io::Result<()> {
        if state.vacant.try_reserve(1).and(state.mappings.try_reserve(1)).is_err() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let start = os::map(self.span() + 1)?.start;
        match state.mappings.iter_mut().find(|start| **start == 0) {
            Some(gone) => *gone = start,
            None => state.mappings.push(start),
        }
        state.vacant.push(Run { bytes: start..start + self.span(), resident: false });
        Ok(())
    }

    /// Gives slots back. A mapping with no slot in use is unmapped, and any other page with none is
    /// discarded. Slots that there is no memory to list are lost.
    ///
    /// # Safety
    /// Each is the address of a slot taken here, to which nothing refers once `slots` has ended.
    pub(super) unsafe fn vacate(&self, slots: impl Iterator<Item = usize>) {
        let mut runs = List::new_in(System);
        for slot in slots {
            if runs.try_reserve(1).is_ok() {
                runs.push(Run { bytes: slot..slot + self.size, resident: true });
            }
        }
        // The system calls are made without the lock, on runs that nobody can take meanwhile.
        append(&mut runs, &mut self.state.lock().vacant);
        runs.sort_unstable_by_key(|run| run.bytes.start);
        runs.dedup_by(|next, run| {
            let joins = run.bytes.end == next.bytes.start;
            if joins {
                *run = Run { bytes: run.bytes.start..next.bytes.end, resident: true };
            }
            joins
        });
        runs.retain_mut(|Run { bytes, resident }| {
            // SAFETY: nothing refers to a vacant slot, and only a whole mapping is this long.
            unsafe {
                if bytes.len() == self.span() && self.unmap(bytes.start) {
                    return false;
                }
                if mem::take(resident) {
                    discard(bytes.clone());
                }
            }
            true
        });
        append(&mut self.state.lock().vacant, &mut runs);
    }

    /// Fails if the kernel would have to split a mapping, and the process may have no more.
    ///
    /// # Safety
    /// A mapping starts at `start`, and none of its slots is in use or listed as vacant.
    unsafe fn unmap(&self, start: usize) -> bool {
        // Under the lock, or a new mapping at this address could be listed beside the old one.
        let mut state = self.state.lock();
        // SAFETY: the caller's promise.
        let unmapped = unsafe { os::unmap(&(start..start + self.span() + 1)) }.is_ok();
        if unmapped {
            *state.mappings.iter_mut().find(|known| **known == start).expect("it is listed") = 0;
        }
        unmapped
    }
}

/// Moves the runs of `from` to `to`, if there is memory for that.
fn append(to: &mut List<Run>, from: &mut List<Run>) {
    if to.try_reserve(from.len()).is_ok() {
        to.append(from);
    }
}

/// Where a block lies in its slot.
///
/// A block has over 1.6 KB of spare room at one end, for libraries that may never be loaded. If the
/// rest takes less memory in whole pages than all of it does packed, the spare room goes in a page
/// that stays untouched.
pub(super) struct Placement {
    pub(super) size: usize,
    /// The part of a block that is not spare room, as offsets from the thread pointer.
    pub(super) used: Range<isize>,
    least_offset: usize,
    align: usize,
    /// How many places a block can take within its pages, so that blocks fall in different cache sets.
    colours: usize,
}

impl Placement {
    pub(super) fn new(whole: Range<isize>, used: Range<isize>, align: usize) -> Self {
        let page = page_size();
        let below = |range: &Range<isize>| range.start.unsigned_abs().next_multiple_of(align);
        let packed = (below(&whole) + whole.end as usize).next_multiple_of(align);
        let touched = below(&used) + used.end as usize;
        if packed <= touched.next_multiple_of(page) {
            return Self { size: packed, used, least_offset: below(&whole), align, colours: 1 };
        }
        let slack = touched.next_multiple_of(page) - touched;
        let least_offset = (below(&whole) - below(&used)).next_multiple_of(page) + below(&used);
        let size = (least_offset + slack + whole.end as usize).next_multiple_of(page);
        Self { size, used, least_offset, align, colours: slack / align + 1 }
    }

    /// How far into the slot with this id the thread pointer is.
    pub(super) fn offset(&self, id: u32) -> usize {
        self.least_offset + id as usize % self.colours * self.align
    }
}

/// Gives the system the whole pages within `bytes`. Locked pages stay, which does no harm.
///
/// # Safety
/// Nothing may need what they hold.
pub(super) unsafe fn discard(bytes: Range<usize>) {
    let page = page_size();
    let pages = bytes.start.next_multiple_of(page)..bytes.end & !(page - 1);
    if !pages.is_empty() {
        // SAFETY: the caller's promise.
        let _ = unsafe { os::discard(&pages) };
    }
}

/// Adds to `error` the limits that may have caused it.
pub(super) fn exhausted(error: io::Error, limits: &str) -> io::Error {
    io::Error::new(error.kind(), format!("cannot make a thread control block ({limits}): {error}"))
}
