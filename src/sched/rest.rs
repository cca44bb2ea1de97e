//! Giving back the memory of threads that once went deep, and have been parked for seconds since.
//!
//! The housekeeper visits each thread in turn, and counts its visits in the state word, where any
//! wake clears them. So a park does nothing for this. At the third visit to one wait it holds the
//! thread, and discards the pages below the place at which each of its stacks is frozen.
//!
//! That place need not be the deepest in use. C code may run a `ucontext` in a local array, with its
//! caller's frames beneath. So a stack is first unwound, and is left alone unless that reaches its start.

use std::{array, ptr};

use super::registry::Listed;
use super::unwind::Unwinder;
use super::{Held, Sched, Thread};
use crate::stack::os;
use crate::switch;

/// How many threads are taken from a registry under its carrier's lock at once.
const BATCH: usize = 32;

/// A sweep comes one tick later for each so many threads, which bounds its share of a core.
const THREADS_PER_TICK: usize = 250_000;

/// Sweeps over one scheduler's threads.
pub(crate) struct Sweeper {
    /// A thread may have parked, or has been visited, and is yet to have its last visit.
    is_needed: bool,
    ticks: usize,
}

impl Sweeper {
    pub(crate) fn new() -> Self {
        Self { is_needed: false, ticks: 0 }
    }

    pub(crate) fn note_activity(&mut self) {
        self.is_needed = true;
    }

    /// To be called about once a second. Returns whether it is needed again without more activity.
    pub(crate) fn tick(&mut self, sched: &Sched) -> bool {
        let threads: usize = sched.carriers.iter().map(|one| one.lock().registry.count()).sum();
        self.ticks += 1;
        if self.is_needed && self.ticks > threads / THREADS_PER_TICK {
            (self.is_needed, self.ticks) = (sweep(sched), 0);
        }
        self.is_needed
    }
}

/// Visits each thread once, or twice if others end meanwhile. Returns whether any needs another visit.
fn sweep(sched: &Sched) -> bool {
    let (mut unwinder, mut needs_more) = (Unwinder::default(), false);
    for carrier in &sched.carriers {
        let count = carrier.lock().registry.count();
        for first in (0..count).step_by(BATCH) {
            let mut locked = carrier.lock();
            let batch: [Option<Thread>; BATCH] =
                array::from_fn(|n| (first + n < count).then(|| locked.registry.rotate())?);
            drop(locked);
            for thread in batch.into_iter().flatten() {
                match thread.header().state.count_visit() {
                    Some(0) => trim(&thread, &mut unwinder),
                    Some(_) => needs_more = true,
                    None => {}
                }
            }
        }
    }
    needs_more
}

fn trim(thread: &Thread, unwinder: &mut Unwinder) {
    // The hold ends before a rule is looked up, which allocates.
    while let Ok(Err(unknown)) = Held::new(thread).map(|held| trim_held(&held, unwinder)) {
        unwinder.learn(unknown);
    }
}

/// Fails with a return address that the unwinder has yet to learn.
fn trim_held(held: &Held<'_>, unwinder: &Unwinder) -> Result<(), usize> {
    for (frozen, frame) in held.frames() {
        // SAFETY: the hold keeps each stack frozen there. If the frames above that place lead to the
        // stack's start, none is in use below it.
        unsafe {
            let Some(pages) = frame.memory_below(frozen.addr()) else { continue };
            let outermost = unwinder.outermost(frozen, &frame.bounds())?;
            // A thread's own frame is a local of one of its first functions.
            let is_whole = if frame.is_continuation() {
                switch::returns_to_start(outermost.pc)
            } else {
                (frozen.addr()..outermost.sp).contains(&ptr::from_ref(frame).addr())
            };
            if is_whole {
                // Locked memory stays.
                let _ = os::discard(&pages);
            }
        }
    }
    Ok(())
}
