//! The scheduling policy: where a runnable thread waits, and which one runs next.
//!
//! A carrier's run queue has four parts.
//!
//! | Part | Holds | Who reaches it |
//! |---|---|---|
//! | `next` | a joined child, or the joiner of a thread that has just ended | the worker |
//! | `anchored` | anchored threads that have started | the worker |
//! | the [ring](super::ring) | roaming threads that have started | the worker fills it, anyone empties it |
//! | the [inbox](super::inbox) | unstarted threads, wakes from elsewhere, the ring's overflow | anyone, under a lock |
//!
//! [`Worker::find_runnable`] gives their order. After `next`, started and unstarted threads take
//! turns, and within each of those so do anchored and roaming ones. So none can starve another.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::{iter, mem, ptr};

use super::brood::Broods;
use super::inbox::{Inbox, Line, Lines};
use super::queue::Queue;
use super::ring::Ring;
use super::worker::Role;
use super::{Header, Runnable, Thread, Worker};
use crate::sys::{prefetch, rarely};

/// How many unstarted threads go ahead of the started ones after a `yield_now`.
const STARTS_AFTER_YIELD: u32 = 64;

/// How many threads go from the inbox to the ring at once. It leaves room for those that they wake.
const REFILL: usize = Ring::CAPACITY - Ring::CAPACITY / 4;

/// About as many pages as the smallest second-level TLB of a current server holds.
const TLB_ENTRIES: usize = 1024;

/// When a woken thread would like to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Priority {
    /// After those that are waiting already.
    Normal,
    /// Before them, unless the first of them has been overtaken once already.
    Soon,
    /// Straight after the waker, which is about to leave its carrier.
    Next,
}

/// The worker's private part.
pub(super) struct RunQueue {
    next: Cell<Option<Runnable>>,
    pub(super) anchored: Queue,
    /// The ids of the last anchored thread to have been overtaken, and of the one that did it.
    overtaking: Cell<[u64; 2]>,
    pub(super) broods: Broods,
    /// How many unstarted threads have run since the last started one, and how many may.
    starts: Cell<u32>,
    max_starts: Cell<u32>,
    /// Whose turn it is, among started threads and among unstarted ones.
    roaming_runs: Cell<bool>,
    roaming_starts: Cell<bool>,
    /// The fewest anchored threads that another carrier had when last looked at, or zero.
    pub(super) least_load: Cell<usize>,
}

impl RunQueue {
    pub(super) fn new() -> Self {
        Self {
            next: Cell::new(None),
            anchored: Queue::new(),
            overtaking: Cell::new([0; 2]),
            broods: Broods::default(),
            starts: Cell::new(0),
            max_starts: Cell::new(1),
            roaming_runs: Cell::new(false),
            roaming_starts: Cell::new(false),
            least_load: Cell::new(0),
        }
    }

    #[inline]
    fn has_next(&self) -> bool {
        let next = self.next.take();
        let found = next.is_some();
        mem::forget(self.next.replace(next));
        found
    }

    /// Overtaking a thread that has itself overtaken would forget the one behind, which could starve.
    fn may_overtake_anchored(&self, id: u64) -> bool {
        let front = self.anchored.front_id().filter(|front| !self.overtaking.get().contains(front));
        front.inspect(|&front| self.overtaking.set([front, id])).is_some()
    }

    /// Gives the next turn to a started thread, if there is one.
    pub(super) fn favour_started(&self) {
        self.starts.set(self.max_starts.get());
    }

    /// Gives the runnable back if another is next already.
    #[inline]
    pub(super) fn put_next(&self, runnable: Runnable) -> Result<(), Runnable> {
        if self.has_next() {
            return Err(runnable);
        }
        mem::forget(self.next.replace(Some(runnable)));
        Ok(())
    }

    #[inline]
    pub(super) fn take_next(&self) -> Option<Runnable> {
        self.next.take()
    }
}

#[inline]
fn take_turns(flag: &Cell<bool>) -> bool {
    flag.replace(!flag.get())
}

impl Worker<'_> {
    /// The thread to switch to, or `None` for the base.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn find_runnable(&self) -> Option<Runnable> {
        self.fuel.set(self.fuel.get().checked_sub(1).or_else(|| self.refuel())?);
        if self.progress.recalled.load(Relaxed) {
            rarely();
            return None;
        }
        if let Some(next) = self.queue.next.take() {
            return Some(next);
        }
        match self.carrier.occupied() {
            Lines::NONE => self.pop_started(),
            occupied => self.find_with_inbox(occupied.and(self.lines())),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn pop_started(&self) -> Option<Runnable> {
        let (anchored, ring) = (&self.queue.anchored, &self.carrier.ring);
        if anchored.is_empty() {
            ring.pop()
        } else if !ring.is_empty() && take_turns(&self.queue.roaming_runs) {
            ring.pop().or_else(|| anchored.pop())
        } else {
            let next = anchored.pop();
            anchored.peek(1, |after| prefetch(after.frozen.get().addr(), 64));
            next
        }
    }

    #[cold]
    #[inline(never)]
    fn find_with_inbox(&self, occupied: Lines) -> Option<Runnable> {
        let (queue, carrier) = (&self.queue, self.carrier);
        let has_unstarted = occupied.any_of(Lines::UNSTARTED);
        if has_unstarted
            && queue.starts.get() < queue.max_starts.get()
            && let Some(unstarted) = self.pop_unstarted()
        {
            queue.starts.set(queue.starts.get() + 1);
            return Some(unstarted);
        }
        queue.starts.set(0);
        queue.max_starts.set(1);

        let has_woken = occupied.has(Line::WokenRoaming);
        let must_refill = has_woken && carrier.ring.start() >= carrier.refill_at.load(Relaxed);
        if self.role() == Role::Carrier && (must_refill || occupied.has(Line::WokenAnchored)) {
            let mut inbox = carrier.lock();
            queue.anchored.append(inbox.line(Line::WokenAnchored));
            if must_refill {
                self.refill_ring(&mut inbox);
            }
        }
        // A spare cannot fill the ring, so when that is due it takes turns between ring and inbox.
        let pop_woken = || has_woken.then(|| carrier.lock().pop(Line::WokenRoaming))?;
        (self.role() == Role::Spare && must_refill && take_turns(&queue.roaming_runs))
            .then(pop_woken)
            .flatten()
            .or_else(|| self.pop_started())
            .or_else(pop_woken)
            .or_else(|| {
                queue.starts.set(1);
                has_unstarted.then(|| self.pop_unstarted())?
            })
    }

    /// Empties the ring into the inbox, with each thread in its place in the order.
    fn spill_ring(&self, inbox: &mut Inbox) {
        let (ahead, refill_at) = (Queue::new(), self.carrier.refill_at.load(Relaxed));
        let place = |position, runnable| {
            if position < refill_at { ahead.push(runnable) } else { inbox.push(runnable) }
        };
        // SAFETY: the callers have checked that this is the carrier's own OS thread.
        unsafe { self.carrier.ring.drain(place) };
        ahead.append(inbox.line(Line::WokenRoaming));
        inbox.line(Line::WokenRoaming).append(&ahead);
    }

    /// Moves the threads whose turn it is from the inbox to the ring. So a queue of any length stays
    /// in order, and takes the lock once a batch.
    fn refill_ring(&self, inbox: &mut Inbox) {
        self.spill_ring(inbox);
        let (ring, woken) = (&self.carrier.ring, inbox.line(Line::WokenRoaming));
        // A switch to one of these touches two pages: its stack and its block.
        if 2 * woken.len() > TLB_ENTRIES {
            woken.peek(REFILL, warm);
        }
        for runnable in iter::from_fn(|| woken.pop()).take(REFILL) {
            // SAFETY: as in `spill_ring`.
            assert!(unsafe { ring.push(runnable) }.is_ok(), "nobody else takes up the room");
        }
        self.carrier.refill_at.store(ring.end(), Relaxed);
    }

    /// Takes the thread that is to start next, and makes this carrier its home.
    #[inline]
    fn pop_unstarted(&self) -> Option<Runnable> {
        let mut inbox = self.carrier.lock();
        if self.role() == Role::Carrier && self.may_be_overloaded(&mut inbox) {
            drop(inbox);
            self.spread();
            inbox = self.carrier.lock();
        }
        let occupied = inbox.occupied().and(self.lines());
        let roaming = !occupied.has(Line::UnstartedAnchored)
            || occupied.has(Line::UnstartedRoaming) && take_turns(&self.queue.roaming_starts);
        let line = if roaming { Line::UnstartedRoaming } else { Line::UnstartedAnchored };
        let runnable = self.queue.broods.pop(&mut inbox, line)?;
        inbox.register(&runnable, self.carrier, self.carrier.affinity_for(&runnable));
        Some(runnable)
    }

    /// Takes `thread` out of turn for its joiner, if it is waiting here to start.
    #[inline]
    pub(super) fn claim(&self, thread: &Thread) -> Option<Runnable> {
        let header = thread.header();
        let may_run =
            self.role() == Role::Carrier || self.role() == Role::Spare && header.is_roaming();
        if !may_run || header.claimable_from.load(Relaxed) == 0 {
            return None;
        }
        let mut inbox = self.carrier.lock();
        let runnable = inbox.claim(thread)?;
        inbox.register(&runnable, self.carrier, self.carrier.affinity_for(&runnable));
        Some(runnable)
    }

    /// Queues a child of the mounted thread. Returns how many threads are now waiting here to start.
    #[inline]
    pub(crate) fn push_child(&self, runnable: Runnable) -> usize {
        self.sched.note_start(&runnable);
        self.queue.broods.note_spawn(self.progress.switches.load(Relaxed));
        let mut inbox = self.carrier.lock();
        let needs_watcher = !self.carrier.occupied().any_of(Lines::STEALABLE);
        inbox.spawned += 1;
        inbox.push(runnable);
        let backlog = inbox.len(Lines::UNSTARTED);
        drop(inbox);
        self.carrier.wake_sleeper();
        if needs_watcher {
            self.sched.work_appeared();
        }
        backlog
    }

    /// Queues a started thread if that takes no lock and no system call, or else gives it back.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn try_push(&self, runnable: Runnable, priority: Priority) -> Result<(), Runnable> {
        let affinity = runnable.header().affinity.get();
        let is_next = priority == Priority::Next && !self.queue.has_next();
        if affinity == ptr::from_ref(self.carrier).addr() && self.role() == Role::Carrier {
            if !is_next {
                if priority == Priority::Soon
                    && self.queue.may_overtake_anchored(runnable.header().id)
                {
                    self.queue.anchored.push_front(runnable);
                } else {
                    self.queue.anchored.push(runnable);
                }
                self.progress.anchored.store(self.queue.anchored.len(), Relaxed);
                return Ok(());
            }
        } else if affinity != ptr::from_ref(self.sched).addr() {
            return Err(runnable);
        // At the base with nothing else to do, this worker is about to run the thread anyway.
        } else if !is_next && (!self.switch.is_at_base() || self.has_work()) {
            // Another OS thread may be falling asleep at this instant, and neither see the push nor
            // be seen. A fence would double the cost of a switch. The thread is not lost: this
            // worker runs it, or else stalls, and then the monitor sees that a spare does.
            if !self.is_alone_on(self.carrier) || self.sched.idle.needs_watcher() {
                return Err(runnable);
            }
            let ring = &self.carrier.ring;
            // SAFETY: this is the carrier's own OS thread.
            return unsafe {
                match priority {
                    Priority::Soon => ring.push_first(runnable).or_else(|back| ring.push(back)),
                    _ => ring.push(runnable),
                }
            };
        }
        mem::forget(self.queue.next.replace(Some(runnable)));
        Ok(())
    }

    /// Queues a roaming thread of this scheduler that [`try_push`](Self::try_push) gave back.
    pub(super) fn push_roaming(&self, runnable: Runnable) {
        let (carrier, ring) = (self.carrier, &self.carrier.ring);
        if self.role() != Role::Carrier {
            return carrier.push([runnable]);
        }
        // SAFETY: this is the carrier's own OS thread.
        if let Err(overflow) = unsafe { ring.push(runnable) } {
            let mut inbox = carrier.lock();
            self.spill_ring(&mut inbox);
            inbox.push(overflow);
        }
        if carrier.stall.is_set() {
            carrier.poller.wake();
        }
        self.sched.work_appeared();
    }

    /// Chooses the thread that runs next, if that takes no lock and no system call. Whatever it
    /// returns, the caller must then leave its carrier or call [`demote_next`](Self::demote_next).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn choose_next_without_lock(&self) -> bool {
        if self.carrier.occupied() != Lines::NONE || self.queue.has_next() || self.fuel.get() == 0 {
            return false;
        }
        let next = self.pop_started();
        // A thread that has been claimed and then demoted has no stack yet.
        let has_stack = next.as_ref().is_some_and(|next| !next.header().is_fresh());
        mem::forget(self.queue.next.replace(next));
        has_stack
    }

    /// Sends the thread in the `next` slot, if any, to the back of its queue.
    #[inline]
    pub(super) fn demote_next(&self) -> bool {
        self.queue.next.take().map(|next| next.submit(Priority::Normal)).is_some()
    }

    /// Lets a batch of unstarted threads go before the started ones, for a thread that yields.
    #[inline]
    pub(super) fn favour_unstarted(&self) {
        if self.carrier.occupied().any_of(Lines::UNSTARTED) {
            rarely();
            self.queue.max_starts.set(STARTS_AFTER_YIELD);
        }
    }

    /// Lets the children that the mounted thread has just spawned start first. It is about to wait.
    /// Started threads keep their turns, since a line of such children need never end.
    #[inline]
    pub(crate) fn favour_children(&self) {
        self.queue.broods.favour(|| self.progress.switches.load(Relaxed));
    }

    /// Whether any thread is waiting that this worker could run.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.queue.has_next()
            || !self.queue.anchored.is_empty()
            || self.carrier.has_queued(self.lines())
    }

    /// About how many started threads are waiting.
    #[inline]
    pub(super) fn queue_len(&self) -> usize {
        self.queue.anchored.len() + self.carrier.ring.len()
    }

    /// Prefetches the frames that the first anchored thread will return through.
    #[inline]
    pub(crate) fn warm_next(&self) {
        self.queue.anchored.peek(1, |thread| prefetch(thread.frozen.get().addr(), 640));
    }

    /// In a long queue each stack has left the TLB before its turn comes. Asked for together, the
    /// misses of a whole round overlap.
    #[inline]
    pub(super) fn warm_round(&self, fuel: u32) {
        if self.queue.anchored.len() > TLB_ENTRIES {
            let count = fuel as usize;
            self.queue.anchored.peek(count, |thread| prefetch(thread.frozen.get().addr(), 1));
            self.queue.anchored.peek(count, warm);
        }
    }
}

/// Prefetches what a switch to `thread` touches first.
fn warm(thread: &Header) {
    prefetch(thread.frozen.get().addr(), 256);
    if thread.has_block() {
        prefetch(thread.thread_pointer.get(), 1);
    }
}
