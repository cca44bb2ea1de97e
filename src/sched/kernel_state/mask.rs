//! Signal masks.
//!
//! A scheduler's threads have the mask of its maker, the *usual* one. A thread with another is
//! *tracked*. A worker wears the mask of each thread that arrives, which takes a system call only if
//! it differs from the last.
//!
//! The kernel gives a signal for the process to any OS thread that does not block it. So an idle
//! worker blocks just the signals that all of its scheduler's threads block, and the runtime's other
//! OS threads block everything. A program that blocks a signal everywhere and waits for it in one
//! thread then gets it there.

use std::alloc::System;
use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use allocator_api2::vec::Vec;

use super::record::Record;
use super::{Flags, identity};
use crate::sched::current;
use crate::sched::state::State;
use crate::sched::worker::Role;
use crate::sched::{Header, Sched, Worker};
use crate::send_continuation::Resumer;
use crate::sys::signals::{self, OWN_DOING, Set};
use crate::sys::{Backoff, Deadline, Mutex};

/// How long a thread that blocks a signal waits for the idle workers to do the same.
const PATIENCE: Duration = Duration::from_millis(100);

/// Some thread has set its mask, so a spawner's may be other than the usual one.
static ANY_SET: AtomicBool = AtomicBool::new(false);

/// The masks of one scheduler's threads.
pub(in crate::sched) struct Masks {
    usual: Set,
    /// Each mask that tracked threads have, and how many have it. A thread is counted here before it
    /// counts as spawned and after it counts as ended, so a review never errs by unblocking.
    tracked: Mutex<Vec<(Set, usize), System>>,
    /// A thread has been tracked since the last review that found none.
    is_in_use: AtomicBool,
    /// What all the threads blocked at the last review.
    common: AtomicU64,
    /// What each carrier's worker wears.
    worn: Box<[AtomicU64]>,
}

impl Masks {
    pub(in crate::sched) fn new(carriers: usize) -> Arc<Self> {
        let (usual, tracked) = (signals::mask(), Mutex::new(Vec::new_in(System)));
        let worn = (0..carriers).map(|_| AtomicU64::new(!0)).collect();
        Arc::new(Self { usual, tracked, is_in_use: false.into(), common: usual.into(), worn })
    }

    /// Counts a change of one thread's mask. `None` is that of a thread that is not tracked.
    fn count(&self, from: Option<Set>, to: Option<Set>) {
        let mut tracked = self.tracked.lock();
        tracked.retain_mut(|(mask, count)| {
            *count = *count + usize::from(Some(*mask) == to) - usize::from(Some(*mask) == from);
            *count > 0
        });
        if let Some(to) = to.filter(|&to| tracked.iter().all(|&(mask, _)| mask != to)) {
            tracked.push((to, 1));
        }
        self.is_in_use.store(true, Relaxed);
    }
}

impl Sched {
    /// Brings the common mask up to date, and returns it. The idle workers are woken to follow it.
    fn review_masks(&self) -> Set {
        let masks = &self.masks;
        let tracked = masks.tracked.lock();
        let count: usize = tracked.iter().map(|(_, count)| count).sum();
        let others = if count == 0 || self.alive() > count { masks.usual } else { !0 };
        let common = tracked.iter().fold(others, |common, (mask, _)| common & mask);
        let before = masks.common.swap(common, SeqCst);
        masks.is_in_use.store(count > 0, Relaxed);
        drop(tracked);
        if (before ^ common) & !OWN_DOING != 0 {
            self.carriers.iter().for_each(|carrier| carrier.poller.wake());
        }
        common
    }

    /// Returns once no idle worker would take a signal that every thread has blocked.
    fn close_idle_workers(&self) {
        let common = self.review_masks() & !OWN_DOING;
        let (deadline, mut backoff) = (Deadline::after(PATIENCE), Backoff::default());
        for worn in &self.masks.worn {
            while common & self.masks.common.load(SeqCst) & !worn.load(SeqCst) != 0
                && Deadline::now() < deadline
            {
                backoff.snooze();
            }
        }
    }
}

/// The mask of a worker's OS thread. Dropping it puts back the one that the OS thread came with.
pub(in crate::sched) struct Worn {
    /// That one and the present one, once the worker has had to know.
    known: Cell<Option<(Set, Set)>>,
    /// It may not be the usual mask, so every thread that arrives must look.
    pub(in crate::sched) is_unusual: Cell<bool>,
}

impl Default for Worn {
    fn default() -> Self {
        Self { known: Cell::new(None), is_unusual: Cell::new(true) }
    }
}

impl Drop for Worn {
    fn drop(&mut self) {
        if let Some((first, _)) = self.known.get() {
            signals::set_mask(first);
        }
    }
}

impl Worker<'_> {
    /// Call this before the worker sleeps.
    #[inline]
    pub(in crate::sched) fn wear_common_mask(&self) {
        let masks = &self.sched.masks;
        let is_in_use = masks.is_in_use.load(Relaxed);
        self.wear(if is_in_use { self.sched.review_masks() } else { masks.usual });
    }

    /// A custom scheduler's threads have the mask of its OS thread, unless they are tracked.
    #[cold]
    pub(in crate::sched) fn wear_mask_of(&self, thread: &Header) {
        match tracked(thread) {
            Some(record) => self.wear(record.mask.load(Relaxed)),
            None if self.role() == Role::Guest => {}
            None => self.wear(self.sched.masks.usual),
        }
    }

    fn wear(&self, mask: Set) {
        match self.switch.mask.known.get() {
            Some((_, present)) if present == mask => {}
            _ => self.note_mask(signals::set_mask(mask), mask),
        }
    }

    fn note_mask(&self, before: Set, now: Set) {
        let (worn, masks) = (&self.switch.mask, &self.sched.masks);
        worn.known.set(Some((worn.known.get().map_or(before, |(first, _)| first), now)));
        worn.is_unusual.set(now != masks.usual);
        if matches!(self.role(), Role::Carrier | Role::Spare) {
            masks.worn[self.index as usize].store(now, SeqCst);
        }
    }
}

fn tracked(thread: &Header) -> Option<&'static Record> {
    thread.record().filter(|_| thread.kernel.has(Flags::MASK))
}

/// The mask that `thread` has or would have on a worker. The caller is its owner.
pub(super) fn of(thread: &Header) -> Set {
    let usual = || thread.home().map_or(0, |home| home.sched().masks.usual);
    tracked(thread).map_or_else(usual, |record| record.mask.load(Relaxed))
}

/// Makes `call`, which changes the caller's mask and returns it from before and after. This returns
/// the first.
pub(crate) fn set(call: impl FnOnce() -> Result<(Set, Set), c_int>) -> Result<Set, c_int> {
    // The OS threads that a virtual one starts have its mask too.
    if !ANY_SET.load(Relaxed) {
        ANY_SET.store(true, Relaxed);
    }
    let Some(me) = identity::caller().filter(|me| me.kernel.has_arrived()) else {
        return match Resumer::get() {
            // SAFETY: the resumer could make the same change at any point.
            Some(resumer) => unsafe { resumer.run(|| set(call)) },
            None => Ok(call()?.0),
        };
    };
    let (record, believed) = (me.enrolled()?, of(&me));
    let (before, after) = call()?;
    record.sets_mask.store(true, Relaxed);
    if me.kernel.set(Flags::MASK) {
        record.mask.store(believed, Relaxed);
    }
    current::with_worker(|worker| worker.note_mask(before, after));
    // Any other mask is a handler's, which may have interrupted the holder of a lock. The mask that
    // remains is counted when the thread leaves.
    if before == believed
        && me.state.get() == State::Running
        && let Some(sched) = me.sched()
    {
        track(record, &sched.masks, after);
        if after & !before & !OWN_DOING != 0 && me.scheduler().is_none() {
            sched.close_idle_workers();
        }
    }
    Ok(before)
}

fn track(record: &Record, masks: &Arc<Masks>, mask: Set) {
    let before = record.mask.swap(mask, Relaxed);
    if record.counted_in.load(Relaxed).is_null() {
        record.counted_in.store(Arc::into_raw(masks.clone()).cast_mut(), Relaxed);
        masks.count(None, Some(mask));
    } else if before != mask {
        masks.count(Some(before), Some(mask));
    }
}

pub(super) fn untrack(thread: &Header, record: &Record) {
    thread.kernel.take(Flags::MASK);
    record.sets_mask.store(false, Relaxed);
    let masks = record.counted_in.swap(ptr::null_mut(), Relaxed);
    if !masks.is_null() {
        // SAFETY: `track` left this reference.
        unsafe { Arc::from_raw(masks) }.count(Some(record.mask.load(Relaxed)), None);
    }
}

/// Reads back the mask of a thread that sets its own, since `siglongjmp` and the return from a
/// handler change it unseen. A thread that has the usual one again is no longer tracked.
pub(super) fn read_back(thread: &Header, record: &Record) {
    if !record.sets_mask.load(Relaxed) {
        return;
    }
    let (mask, home) = (signals::mask(), thread.home().expect("it has run"));
    current::with_worker(|worker| worker.note_mask(mask, mask));
    let masks = &home.sched().masks;
    if mask == masks.usual && thread.scheduler().is_none() {
        untrack(thread, record);
    } else {
        track(record, masks, mask);
    }
}

/// The mask that a child of the caller must be given, if that is not the usual one of `sched`.
pub(super) fn for_child(sched: &Sched) -> Option<Set> {
    let mask = match current::virtual_thread() {
        Some(me) if tracked(&me).is_none_or(|record| !record.sets_mask.load(Relaxed)) => of(&me),
        None if !ANY_SET.load(Relaxed) => return None,
        _ => signals::mask(),
    };
    (mask != sched.masks.usual).then_some(mask)
}

pub(super) fn give(child: &Header, record: &Record, sched: &Sched, mask: Set) {
    child.kernel.set(Flags::MASK);
    track(record, &sched.masks, mask);
}
