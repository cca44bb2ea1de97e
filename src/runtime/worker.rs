//! A carrier's loop: run threads for a while, see to timers and sockets, and go round again.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::balance::OVERDUE;
use super::carrier::{Carrier, Locked};
use super::rest::{KEEP_CACHES, Rest};
use super::shared::Shared;
use crate::sched::netpoll::Events;
use crate::sched::{Dispatcher, Feed, Listing, RunQueue, Runnable, Thread, current};
use crate::sys::{self, Deadline, fork};

/// How often a busy carrier aims to be back at its base, and the most switches between two visits.
const ROUND: Duration = Duration::from_micros(50);
const MAX_FUEL: u32 = 64;

/// A busy carrier polls once a round, and less often by this much for each thread that is ready:
/// what a poll finds would only queue behind those.
const POLL_DELAY: Duration = Duration::from_micros(10);
const MAX_POLL_DELAYS: usize = 100;

/// How long joiners and their children may keep going first.
const PRIORITY: Duration = Duration::from_micros(200);

/// What a carrier's own OS thread knows. Its threads reach it through the dispatcher.
pub(super) struct Worker {
    pub(super) shared: Arc<Shared>,
    pub(super) index: usize,
    /// A spare stands in for a blocked carrier, and runs only roaming threads.
    pub(super) is_spare: bool,
    /// The least load of the other carriers when they were last looked at, or zero.
    pub(super) least_load: Cell<usize>,
    /// The two lanes take turns.
    roaming_is_next: Cell<bool>,
}

impl Worker {
    pub(super) fn new(shared: Arc<Shared>, index: usize, is_spare: bool) -> Self {
        Self {
            shared,
            index,
            is_spare,
            least_load: Cell::new(0),
            roaming_is_next: Cell::new(false),
        }
    }

    /// Calls `f`, which must not park, if the caller is on a carrier.
    #[inline]
    pub(super) fn with<R>(f: impl FnOnce(&Self, &Dispatcher) -> R) -> Option<R> {
        current::with_dispatcher(|dispatcher| Some(f(dispatcher.feed()?, dispatcher))).flatten()
    }

    #[inline]
    pub(super) fn carrier(&self) -> &Carrier {
        &self.shared.carriers[self.index]
    }

    /// Whether `carrier` is of this worker's runtime.
    #[inline]
    pub(super) fn serves(&self, carrier: &Carrier) -> bool {
        ptr::eq(carrier.runtime.as_ptr(), Arc::as_ptr(&self.shared))
    }

    /// Queues a child of the mounted thread.
    #[inline]
    pub(super) fn start(&self, runnable: Runnable) {
        let carrier: &Carrier = self.carrier();
        let roaming: bool = runnable.control().is_roaming();
        self.shared.note_kind(&runnable);
        let mut queues: Locked<'_> = carrier.lock();
        queues.spawned += 1;
        let was_empty: bool = queues.push_movable(runnable);
        drop(queues);
        if roaming {
            carrier.post.ring();
        }
        if self.is_spare {
            carrier.poller.wake();
        }
        if was_empty {
            self.shared.movable_appeared();
        }
    }
}

impl Feed for Worker {
    fn take(&self, ready: &RunQueue, movable: bool) -> Option<Runnable> {
        let mut queues: Locked<'_> = self.carrier().lock();
        let runnable: Runnable = if self.is_spare {
            self.take_roaming(&mut queues, false)?
        } else {
            ready.append(&queues.woken);
            if !movable && !ready.is_empty() {
                return None;
            }
            if self.may_be_overloaded(&mut queues) {
                drop(queues);
                self.spread();
                queues = self.carrier().lock();
            }
            let roaming_is_next: bool = self.roaming_is_next.replace(!self.roaming_is_next.get());
            if queues.fresh.is_empty() {
                self.take_roaming(&mut queues, ready.is_empty())?
            } else if roaming_is_next && let Some(roaming) = self.take_roaming(&mut queues, false) {
                roaming
            } else {
                queues.fresh.pop()?
            }
        };
        queues.enrol(&runnable);
        Some(runnable)
    }

    fn claim(&self, thread: &Thread) -> Option<Runnable> {
        let roaming: bool = thread.control().is_roaming();
        if thread.control().claimable_from.load(Relaxed) == 0 || self.is_spare && !roaming {
            return None;
        }
        let mut queues: Locked<'_> = self.carrier().lock();
        let runnable: Runnable =
            if roaming { &mut queues.roaming } else { &mut queues.fresh }.claim(thread)?;
        queues.enrol(&runnable);
        Some(runnable)
    }

    fn movable(&self) -> usize {
        self.carrier().hints.movable.load(Relaxed)
    }
}

/// The state of the loop, which lives at the base.
pub(super) struct Base<'a> {
    pub(super) worker: &'a Worker,
    pub(super) dispatcher: &'a Dispatcher,
    pub(super) events: Events,
    /// How many switches a round gets. Counting them spares each switch a reading of the clock.
    fuel: u32,
    pub(super) polled: Deadline,
    demoted: Deadline,
    flushed: Deadline,
    /// When another carrier was last looked at, and how many have been.
    looked: Deadline,
    looks: usize,
}

impl<'a> Base<'a> {
    pub(super) fn new(worker: &'a Worker, dispatcher: &'a Dispatcher) -> Self {
        let never = Deadline::PAST;
        let events = Events::new();
        Self {
            worker,
            dispatcher,
            events,
            fuel: 1,
            polled: never,
            demoted: never,
            flushed: never,
            looked: never,
            looks: 0,
        }
    }

    /// Does the chores that are due at `start`, and runs threads for about a round. Returns when
    /// that ended, or `None` if there was nothing to run.
    #[inline]
    pub(super) fn round(&mut self, start: Deadline) -> Option<Deadline> {
        self.chores(start);
        self.dispatcher.refuel(self.fuel);
        if !self.dispatcher.run() {
            return None;
        }
        if fork::forked() {
            sys::fatal(format_args!("{}", fork::MESSAGE));
        }
        let end = Deadline::now();
        let switches = u64::from(self.fuel - self.dispatcher.fuel());
        let fitting: u64 = switches * ROUND.as_nanos() as u64 / (end.0 - start.0).max(1);
        self.fuel = fitting.clamp(1, (2 * self.fuel).min(MAX_FUEL).into()) as u32;
        Some(end)
    }

    #[inline]
    fn chores(&mut self, now: Deadline) {
        let (worker, dispatcher) = (self.worker, self.dispatcher);
        let carrier: &Carrier = worker.carrier();
        if now.since(self.demoted) >= PRIORITY && dispatcher.demote_first() {
            self.demoted = now;
        }
        carrier.timers.expire(now);
        // An idle carrier is about to poll anyway, and to steal.
        if !dispatcher.has_work() {
            return;
        }
        if now.since(self.flushed) >= KEEP_CACHES {
            self.flushed = now;
            dispatcher.flush_caches();
        }
        worker.expose_ring(dispatcher);
        let delays = dispatcher.ready_len().min(MAX_POLL_DELAYS) as u32;
        if carrier.poller.has_sources() && now.since(self.polled) >= ROUND + POLL_DELAY * delays {
            self.polled = now;
            carrier.poller.poll(&mut self.events, Deadline::PAST);
        }
        if now.since(self.looked) >= OVERDUE / 2 {
            (self.looked, self.looks) = (now, self.looks + 1);
            worker.least_load.set(0);
            let others: usize = worker.shared.carriers.len() - 1;
            if let Some(other) =
                worker.others().nth(self.looks % others.max(1)).filter(|_| !worker.is_spare)
            {
                worker.steal_from(other, now, true);
            }
        }
    }
}

/// The whole life of carrier number `index`.
pub(super) fn run(shared: Arc<Shared>, index: usize) {
    let (pulse, offers) =
        (shared.carriers[index].pulse.clone(), shared.carriers[index].offers.clone());
    let dispatcher =
        Dispatcher::new(index, Box::new(Worker::new(shared, index, false)), pulse, offers);
    dispatcher.install(|| {
        let mut base = Base::new(dispatcher.feed().expect("it was given above"), &dispatcher);
        let _listing = Listing::new(&base.worker.carrier().lock().roster);
        let mut rest = Rest::default();
        let mut now: Option<Deadline> = Some(Deadline::now());
        while let Some(start) = now {
            now = base.round(start).or_else(|| rest.until_there_is_work(&mut base, start));
        }
    });
}
