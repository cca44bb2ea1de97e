//! Keeping the carriers evenly loaded.
//!
//! A child is queued where its parent runs, which is best for one that is joined at once. Two
//! things move it from there. A carrier that is about to start a thread, and already has more than
//! its share, *spreads* threads to the carrier that has fewest. And a carrier with nothing to do
//! *steals* threads that have been kept waiting.

use std::iter;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::carrier::{Carrier, Locked};
use super::lane::Mark;
use super::worker::Worker;
use crate::sched::{Ring, RunQueue};
use crate::sys::Deadline;

/// How long a thread is left for its own carrier, which is usually about to get to it.
pub(super) const GRACE: Duration = Duration::from_micros(50);

/// After this long, a thread may be stolen even by a carrier that has more than its share.
pub(super) const OVERDUE: Duration = Duration::from_millis(2);

/// The most threads that move at once, which bounds how long a lock is held.
const BATCH: usize = 64;

/// The most threads that a carrier may have when another has `load`, without being overloaded.
#[inline]
fn fair_share(load: usize) -> usize {
    load + 4 + load / 16
}

/// What thieves know of how long a carrier's threads have waited.
pub(super) struct Patience {
    grace: Mark,
    /// The same for the ring, whose positions serve as tickets.
    ring_grace: Mark,
    overdue: Mark,
    /// The carrier's switches when `overdue` last advanced.
    switches: u64,
    /// How many overdue threads may go in a period, and how many of them are left. It doubles while
    /// there are any, so a short hold-up leaves the balance as it was and a long one is cleared.
    quota: usize,
    left: usize,
}

impl Patience {
    pub(super) const fn new() -> Self {
        Self {
            grace: Mark::new(GRACE),
            ring_grace: Mark::new(GRACE),
            overdue: Mark::new(OVERDUE),
            switches: 0,
            quota: 0,
            left: 0,
        }
    }
}

impl Carrier {
    /// Gives up what a thief with this load may have. A busy thief takes only from a stalled carrier.
    fn surrender(&self, now: Deadline, thief_load: usize, thief_is_busy: bool) -> RunQueue {
        let loot = RunQueue::new();
        let mut locked: Locked<'_> = self.lock();
        let queues = &mut *locked;
        let patience: &mut Patience = &mut queues.patience;
        let ring: &Ring = &self.offers.ring;
        patience.grace.advance(now, queues.next_ticket);
        patience.ring_grace.advance(now, ring.end() as u32);
        if patience.overdue.advance(now, queues.next_ticket) {
            let switches: u64 = self.pulse.switches.load(Relaxed);
            if std::mem::replace(&mut patience.switches, switches) == switches {
                self.hints.stalled_at.store(switches + 1, Relaxed);
            }
            let behind: bool =
                queues.fresh.front().is_some_and(|thread| patience.overdue.has_passed(thread));
            patience.quota = if behind { patience.quota.saturating_mul(2).max(1) } else { 0 };
            patience.left = patience.quota;
        }
        if thief_is_busy && !self.is_stalled() {
            return loot;
        }

        let waited = |thread: &_| patience.grace.has_passed(thread);
        let half: usize = (ring.len() + queues.roaming.len()).div_ceil(2).min(BATCH);
        iter::from_fn(|| ring.pop_if(|position| patience.ring_grace.is_past(position as u32)))
            .take(half)
            .for_each(|runnable| loot.push(runnable));
        queues.roaming.give_up(half - loot.len(), &loot, waited);
        let load: usize = queues.anchored + queues.fresh.len();
        let mut taken: usize = 0;
        if thief_load < fair_share(load) {
            let share: usize = load.saturating_sub(thief_load).min(queues.fresh.len()) / 2;
            taken = queues.fresh.give_up(share.clamp(1, BATCH), &loot, waited);
        }
        if taken == 0 {
            let overdue = |thread: &_| patience.overdue.has_passed(thread);
            patience.left -= queues.fresh.give_up(patience.left.min(BATCH), &loot, overdue);
        }
        loot
    }
}

impl Worker {
    /// The other carriers, starting from the next.
    pub(super) fn others(&self) -> impl Iterator<Item = &Carrier> {
        let (before, rest) = self.shared.carriers.split_at(self.index);
        rest[1..].iter().chain(before)
    }

    /// Whether the next fresh thread should perhaps start elsewhere. It reads nothing shared.
    #[inline]
    pub(super) fn may_be_overloaded(&self, queues: &mut Locked<'_>) -> bool {
        queues.anchored > fair_share(self.least_load.get())
            && queues.fresh.front().is_some_and(|thread| !thread.placed.get())
    }

    /// Sends fresh threads to the carrier that has fewest, if this one is overloaded.
    #[cold]
    pub(super) fn spread(&self) {
        let candidates = self.others().filter(|carrier| !carrier.is_stalled());
        let loads = candidates.map(|carrier| (carrier.hints.load.load(Relaxed), carrier));
        let Some((least, target)) = loads.min_by_key(|&(load, _)| load) else {
            // Until the next time that it is forgotten.
            return self.least_load.set(usize::MAX / 2);
        };
        self.least_load.set(least);
        let loot = RunQueue::new();
        let mut queues: Locked<'_> = self.carrier().lock();
        if queues.anchored > fair_share(least) {
            let share: usize = (queues.anchored + queues.fresh.len() - least) / 2;
            queues.fresh.give_up(share.min(BATCH), &loot, |thread| !thread.placed.get());
        }
        drop(queues);
        if !loot.is_empty() {
            target.offer(&self.shared, iter::from_fn(|| loot.pop()));
        }
    }

    /// Takes threads that `victim` has kept waiting. One that is asleep is on its way to them.
    pub(super) fn steal_from(&self, victim: &Carrier, now: Deadline, busy: bool) -> bool {
        if !victim.offers.stealable() || victim.asleep.load(Relaxed) {
            return false;
        }
        let loot: RunQueue = victim.surrender(now, self.carrier().hints.load.load(Relaxed), busy);
        let any: bool = !loot.is_empty();
        if any {
            self.carrier().offer(&self.shared, iter::from_fn(|| loot.pop()));
        }
        any
    }
}
