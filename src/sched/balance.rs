//! Moving threads between carriers.
//!
//! A thread is queued where it was spawned or woken, because that carrier is usually about to run
//! it and has its data in cache. Three things move it from there.
//!
//! | Who | When | What moves |
//! |---|---|---|
//! | An idle carrier *steals* | threads have waited for [`GRACE`], or there is a [`CROWD`] | half of them |
//! | A busy carrier *balances* | another's queue is clearly longer, or that carrier is stalled | half the difference |
//! | A carrier *spreads* | it is about to start an anchored thread, and has more than its share | unstarted anchored threads, to the carrier that has fewest |
//!
//! An anchored thread can move only until it starts, so its placement is what balances it for good.

use std::iter;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::inbox::{Inbox, Line, Lines};
use super::queue::Queue;
use super::{Carrier, Header, Worker};
use crate::sys::Deadline;

/// How long a thread is left to its own carrier.
pub(super) const GRACE: Duration = Duration::from_micros(50);

/// A thread whose whole life is shorter than this costs more to move than to run.
const SHORT: Duration = Duration::from_nanos(400);

/// How often a busy carrier compares its queue with another's.
pub(super) const BALANCE_PERIOD: Duration = Duration::from_micros(500);

/// After this many epochs, an anchored thread may go even to a carrier that has more than its
/// share. A watcher's looks begin that many in about 2 ms.
const OVERDUE: u32 = 7;

/// A ring that holds this many is worth sharing, however quickly it goes round.
const CROWD: usize = 32;

/// The most threads that move at once, which bounds how long a lock is held.
pub(super) const BATCH: usize = 64;

/// Tells how long a carrier's threads have waited, without a reading of the clock for each.
///
/// A thief begins a new epoch if the present one has lasted [`GRACE`], and a thread notes the epoch
/// in which it is queued. So one from before the last epoch has waited for the whole of that.
pub(super) struct Epoch {
    number: u32,
    began: Deadline,
    /// Where the ring ended when the last epoch began, and when this one did.
    ring_ends: [usize; 2],
    /// When this one began, how many of the carrier's threads had ended, and which was first to start.
    ended: u64,
    front: Option<u64>,
    /// During the last one, the carrier was getting through its oldest unstarted threads, which were short.
    was_brisk: bool,
}

impl Epoch {
    pub(super) const fn new() -> Self {
        Self {
            number: 0,
            began: Deadline::PAST,
            ring_ends: [0; 2],
            ended: 0,
            front: None,
            was_brisk: false,
        }
    }

    #[inline]
    pub(super) fn number(&self) -> u32 {
        self.number
    }
}

impl Inbox {
    /// Returns whether a new epoch has begun.
    fn advance_epoch(&mut self, now: Deadline, ring_end: usize) -> bool {
        let (last, length) = (&self.epoch, now.since(self.epoch.began));
        if length < GRACE {
            return false;
        }
        let (ended, front) = (self.ended, self.line(Line::UnstartedRoaming).front_id());
        let count = ended - last.ended;
        let were_short = length.as_nanos() < SHORT.as_nanos() * u128::from(count);
        // A spawner's ids count up. A tree runs from the back of the line, and its oldest are large.
        let were_first = front.zip(last.front).is_some_and(|(now, then)| now >= then + count / 2);
        self.epoch = Epoch {
            number: last.number.wrapping_add(1),
            began: now,
            ring_ends: [last.ring_ends[1], ring_end],
            ended,
            front,
            was_brisk: were_short && were_first,
        };
        true
    }
}

/// The most anchored threads that a carrier may have when another has `load`.
#[inline]
fn fair_share(load: usize) -> usize {
    load + 4 + load / 16
}

/// Moves threads from the front of `line` to `loot` while `wanted` agrees, until that holds `most`.
fn take(
    inbox: &mut Inbox,
    line: Line,
    loot: &Queue,
    most: usize,
    wanted: impl Fn(&Header) -> bool,
) {
    while loot.len() < most && inbox.front(line).is_some_and(&wanted) {
        let runnable = inbox.pop(line).expect("there is a front");
        runnable.header().placed.set(true);
        loot.push(runnable);
    }
}

impl Carrier {
    pub(super) fn roaming_load(&self) -> usize {
        self.ring.len() + self.hints.roaming.load(Relaxed)
    }

    /// Gives up to `count` roaming threads that have waited. If the thief is `busy`, started ones
    /// need not have: equal queues give equal turns, however quickly they go round. With the thief's
    /// `anchored` load, it also gives unstarted anchored threads.
    fn surrender(&self, now: Deadline, count: usize, busy: bool, anchored: Option<usize>) -> Queue {
        let (loot, count, mut locked) = (Queue::new(), count.min(BATCH), self.lock());
        let inbox = &mut *locked;
        let is_new_epoch = inbox.advance_epoch(now, self.ring.end());
        let Epoch { number, ring_ends: [old_end, _], was_brisk, .. } = inbox.epoch;
        let age = |thread: &Header| number.wrapping_sub(thread.queued_in.get());
        let takes_any = busy || is_new_epoch && self.ring.len() >= CROWD;
        let has_waited = |thread: &Header| age(thread) >= 2;

        take(inbox, Line::UnstartedRoaming, &loot, count, |thread| {
            has_waited(thread) && !was_brisk
        });
        let from_ring =
            iter::from_fn(|| self.ring.pop_if(|position| takes_any || position < old_end));
        from_ring.take(count - loot.len()).for_each(|runnable| loot.push(runnable));
        take(inbox, Line::WokenRoaming, &loot, count, |thread| takes_any || has_waited(thread));

        let Some(thief_load) = anchored else { return loot };
        let unstarted = inbox.line(Line::UnstartedAnchored).len();
        let load = inbox.anchored_load();
        let count = if thief_load < fair_share(load) {
            (load.saturating_sub(thief_load).min(unstarted) / 2).clamp(1, BATCH)
        } else {
            // Twice as many go with each overdue period, so a short hold-up leaves the balance as
            // it was and a long one is cleared.
            let periods = inbox.front(Line::UnstartedAnchored).map_or(0, age) / OVERDUE;
            if is_new_epoch { (1 << periods.min(BATCH.ilog2() + 1)) / 2 } else { 0 }
        };
        take(inbox, Line::UnstartedAnchored, &loot, loot.len() + count, has_waited);
        loot
    }
}

impl Worker<'_> {
    /// The other carriers, starting from the next.
    pub(super) fn others(&self) -> impl Iterator<Item = &Carrier> {
        let (before, rest) = self.sched.carriers.split_at(self.index as usize);
        rest[1..].iter().chain(before)
    }

    /// For an idle carrier. Returns whether it has got any thread.
    pub(super) fn steal(&self, now: Deadline) -> bool {
        self.others().any(|victim| self.steal_from(victim, now, false))
    }

    fn steal_from(&self, victim: &Carrier, now: Deadline, busy: bool) -> bool {
        // A carrier that is asleep with threads queued is on its way to them.
        let is_waking = victim.is_asleep() && !victim.stall.is_set();
        let load = self.carrier.hints.anchored.load(Relaxed);
        victim.has_queued(Lines::STEALABLE)
            && !is_waking
            && self.keep(victim.surrender(now, victim.roaming_load().div_ceil(2), busy, Some(load)))
    }

    /// For a busy carrier, which compares itself with a different one each `turn`.
    pub(super) fn balance(&self, now: Deadline, turn: usize) {
        self.queue.least_load.set(0);
        let count = self.sched.carriers.len() - 1;
        let Some(other) = self.others().nth(turn % count.max(1)) else { return };
        let (own, theirs) = (self.carrier.roaming_load(), other.roaming_load());
        if other.stall.is_set() {
            self.steal_from(other, now, true);
        } else if theirs > own + own / 4 + 1 {
            self.keep(other.surrender(now, (theirs - own) / 2, true, None));
        }
    }

    fn keep(&self, loot: Queue) -> bool {
        let any = !loot.is_empty();
        if any {
            self.carrier.push(iter::from_fn(|| loot.pop()));
        }
        any
    }

    /// Whether the next anchored thread should perhaps start elsewhere. It reads nothing shared.
    #[inline]
    pub(super) fn may_be_overloaded(&self, inbox: &mut Inbox) -> bool {
        inbox.front(Line::UnstartedAnchored).is_some_and(|thread| !thread.placed.get())
            && inbox.anchored > fair_share(self.queue.least_load.get())
    }

    /// Sends unstarted anchored threads to the carrier that has fewest, if this one is overloaded.
    #[cold]
    pub(super) fn spread(&self) {
        let candidates = self.others().filter(|carrier| !carrier.stall.is_set());
        let loads = candidates.map(|carrier| (carrier.hints.anchored.load(Relaxed), carrier));
        let Some((least, target)) = loads.min_by_key(|&(load, _)| load) else {
            // Until `balance` next forgets it.
            return self.queue.least_load.set(usize::MAX / 2);
        };
        self.queue.least_load.set(least);
        let (loot, mut inbox) = (Queue::new(), self.carrier.lock());
        if inbox.anchored > fair_share(least) {
            let load = inbox.anchored_load();
            let share = (load - least).div_ceil(self.sched.carriers.len()).min(BATCH);
            take(&mut inbox, Line::UnstartedAnchored, &loot, share, |thread| !thread.placed.get());
        }
        drop(inbox);
        target.push(iter::from_fn(|| loot.pop()));
    }
}
