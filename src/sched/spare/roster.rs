//! Which spares a runtime has.
//!
//! Each has a numbered slot, which stays in place until the scheduler is dropped. Slots are made as
//! they are needed, in segments that double in size, so a high limit costs nothing.

use std::alloc::System;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use allocator_api2::vec::Vec;
use nix::errno::Errno;

use super::errand::Errands;
use crate::sched::carrier::Progress;
use crate::sys::{self, Deadline, Event, StaticLock};

/// The most spares that a runtime has at once, unless it is told otherwise. Go stops at as many.
pub(crate) const MAX_SPARES: usize = 10_000;

/// The least time between two attempts to start an OS thread, if one has failed.
const RETRY: Duration = Duration::from_millis(100);

/// The least time between two warnings that a carrier has got no spare.
const WARNING_PERIOD: Duration = Duration::from_secs(10);

/// Enough for more slots than Linux has thread ids.
const SEGMENTS: usize = 23;

/// What the monitor and one spare share.
pub(in crate::sched) struct Slot {
    pub(in crate::sched) progress: Progress,
    /// Whether it has no OS thread, an idle one, or one at work.
    pub(super) duty: AtomicUsize,
    /// Whether it was last sent in place of a blocked worker.
    pub(super) is_rescue: AtomicBool,
    pub(super) called: Event,
    /// What the top of its [`Pile`] was before it.
    below: AtomicUsize,
}

pub(super) const VACANT: usize = 0;
pub(super) const IDLE: usize = 1;
/// Plus the carrier's number.
pub(super) const WORKING: usize = 2;

impl Slot {
    fn new(number: usize) -> Self {
        Self {
            progress: Progress { spare: number, ..Progress::default() },
            duty: AtomicUsize::new(VACANT),
            is_rescue: AtomicBool::new(false),
            called: Event::new(),
            below: AtomicUsize::new(0),
        }
    }

    pub(in crate::sched) fn works_for(&self, carrier: usize) -> bool {
        self.duty.load(Relaxed) == WORKING + carrier
    }
}

/// Slots, the latest first: one more than the number of that one, or zero. Anybody adds to it. Only
/// the monitor takes from it, so the top cannot leave and come back during a `pop`.
#[derive(Default)]
struct Pile(AtomicUsize);

impl Pile {
    fn push(&self, slot: &Slot) {
        // Release pairs with `pop`.
        let _always = self.0.fetch_update(Release, Relaxed, |top| {
            slot.below.store(top, Relaxed);
            Some(slot.progress.spare + 1)
        });
    }

    fn pop(&self, spares: &Spares) -> Option<usize> {
        let below = |top: usize| Some(spares.slot(top.checked_sub(1)?).below.load(Relaxed));
        self.0.fetch_update(Acquire, Acquire, below).ok().map(|top| top - 1)
    }
}

/// Why a carrier has not got the OS thread that it needs.
#[derive(Clone, Copy)]
pub(super) struct Refusal {
    pub(super) carrier: usize,
    /// The system's reason, or `None` at the limit.
    pub(super) errno: Option<Errno>,
}

pub(crate) struct Spares {
    max: usize,
    segments: [OnceLock<Vec<Slot, System>>; SEGMENTS],
    /// How many slots have ever been handed out.
    used: AtomicUsize,
    /// Slots that had an idle spare when they were put there, and slots that have none. The latest
    /// to fall idle is the first to be sent, so that the others can exit.
    idle: Pile,
    vacant: Pile,
    pub(super) started: AtomicU64,
    pub(super) alive: AtomicUsize,
    pub(super) working: AtomicUsize,
    /// Workers that have retired, and whose thread has not ended.
    pub(super) retired: AtomicUsize,
    /// What a shutdown waits for: OS threads that nobody joins, and retirements.
    pub(super) outstanding: AtomicUsize,
    pub(super) errands: Errands,
    retry_at: AtomicU64,
    warn_at: AtomicU64,
    /// Kept until the housekeeper takes it.
    refusal: StaticLock<Option<Refusal>>,
}

impl Spares {
    pub(in crate::sched) fn new(max: usize) -> Self {
        let (segments, used, idle, vacant, retry_at, warn_at) = Default::default();
        let (started, alive, working, retired, outstanding) = Default::default();
        Self {
            max: max.min((1 << SEGMENTS) - 1),
            segments,
            used,
            idle,
            vacant,
            started,
            alive,
            working,
            retired,
            outstanding,
            errands: Errands::new(),
            retry_at,
            warn_at,
            refusal: StaticLock::new(None),
        }
    }

    /// How many OS threads have been started as spares.
    pub(crate) fn started(&self) -> u64 {
        self.started.load(Relaxed)
    }

    /// How many of them have neither exited nor retired, idle ones included.
    pub(crate) fn alive(&self) -> usize {
        self.alive.load(Relaxed)
    }

    /// How many threads have a worker to themselves.
    pub(in crate::sched) fn retired(&self) -> usize {
        self.retired.load(Relaxed)
    }

    #[inline]
    pub(crate) fn any_working(&self) -> bool {
        self.working.load(Relaxed) > 0
    }

    /// Whether the next threads to block may find no spare.
    pub(in crate::sched) fn are_scarce(&self) -> bool {
        let working = self.working.load(Relaxed);
        working > 0 && (2 * working >= self.max || !self.may_start(Deadline::now()))
    }

    pub(super) fn may_start(&self, now: Deadline) -> bool {
        now.0 >= self.retry_at.load(Relaxed)
    }

    pub(in crate::sched) fn slot(&self, number: usize) -> &Slot {
        let segment = (number + 1).ilog2() as usize;
        &self.segments[segment].get().expect("it has been handed out")[number + 1 - (1 << segment)]
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.segments.iter().map_while(OnceLock::get).flatten()
    }

    pub(in crate::sched) fn progress(&self) -> impl Iterator<Item = &Progress> {
        self.slots().map(|slot| &slot.progress)
    }

    /// A slot for the monitor to put to work, with an idle spare if there is one. `Ok(None)` while a
    /// refusal stands. The error is as in [`Refusal`].
    pub(in crate::sched) fn take(&self, now: Deadline) -> Result<Option<usize>, Option<Errno>> {
        while let Some(number) = self.idle.pop(self) {
            if self.slot(number).duty.load(Acquire) == IDLE {
                return Ok(Some(number));
            }
            self.vacant.push(self.slot(number));
        }
        if !self.may_start(now) {
            return Ok(None);
        }
        self.vacant.pop(self).map_or_else(|| self.add_slot(), Ok).map(Some)
    }

    fn add_slot(&self) -> Result<usize, Option<Errno>> {
        let number = self.used.load(Relaxed);
        if number == self.max {
            return Err(None);
        }
        if (number + 1).is_power_of_two() {
            let (numbers, mut slots) = (number..self.max.min(2 * number + 1), Vec::new_in(System));
            slots.try_reserve_exact(numbers.len()).map_err(|_| Errno::ENOMEM)?;
            slots.extend(numbers.map(Slot::new));
            self.segments[(number + 1).ilog2() as usize].get_or_init(|| slots);
        }
        self.used.store(number + 1, Relaxed);
        Ok(number)
    }

    /// Gives back a slot that is idle or vacant.
    pub(super) fn put_back(&self, number: usize) {
        let slot = self.slot(number);
        if slot.duty.load(Relaxed) == IDLE { &self.idle } else { &self.vacant }.push(slot);
    }

    /// Returns whether it is time for a warning.
    pub(super) fn note_refusal(&self, refusal: Refusal) -> bool {
        let now = Deadline::now();
        if refusal.errno.is_some() {
            self.retry_at.store(now.plus(RETRY).0, Relaxed);
        }
        let is_due = now.0 >= self.warn_at.load(Relaxed);
        if is_due {
            self.warn_at.store(now.plus(WARNING_PERIOD).0, Relaxed);
            *self.refusal.lock() = Some(refusal);
        }
        is_due
    }

    /// The warning that is due, if any.
    pub(crate) fn take_warning(&self) -> Option<String> {
        let Refusal { carrier, errno } = self.refusal.lock().take()?;
        let cause = match errno {
            Some(errno) => sys::thread::explain(errno.into()).to_string(),
            None => format!(
                "the limit of {} spares has been reached; raise it with \
                 RuntimeBuilder::max_spares or PARKWAY_MAX_SPARES",
                self.max
            ),
        };
        Some(format!(
            "carrier {carrier} is blocked, and its threads must wait until a call returns: {cause}"
        ))
    }
}

#[cfg(all(test, not(parkway_loom)))]
mod tests {
    use super::*;

    #[test]
    fn slots_are_made_on_demand_up_to_the_limit_and_idle_ones_go_first() {
        let (spares, now) = (Spares::new(100), Deadline::now());
        assert_eq!(spares.slots().count(), 0);
        for number in 0..100 {
            assert_eq!(spares.take(now), Ok(Some(number)));
            assert_eq!(spares.slot(number).progress.spare, number);
        }
        assert_eq!((spares.take(now), spares.slots().count()), (Err(None), 100));

        for (number, duty) in [(5, IDLE), (6, IDLE), (7, IDLE), (8, VACANT)] {
            spares.slot(number).duty.store(duty, Relaxed);
            spares.put_back(number);
        }
        spares.slot(7).duty.store(VACANT, Relaxed);
        assert_eq!([(); 4].map(|()| spares.take(now).unwrap().unwrap()), [6, 5, 7, 8]);
    }
}
