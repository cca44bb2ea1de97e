//! A worker's loop: run threads for a round, fire timers and poll sockets, and sleep when idle.

use std::hint;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::balance::{BALANCE_PERIOD, GRACE};
use super::catch_up::Credit;
use super::inbox::Lines;
use super::worker::Role;
use super::{Priority, Runnable, Sched, Worker, spare};
use crate::driver::Events;
use crate::sys::{self, Backoff, Deadline, fork};

/// How often a busy worker aims to be back at its base, and the most switches between two
/// readings of the clock.
const ROUND: Duration = Duration::from_micros(50);
const MAX_FUEL: u32 = 64;

/// A busy worker polls once a round, and less often by this much for each thread that is queued:
/// what a poll finds would only queue behind those.
const POLL_DELAY: Duration = Duration::from_micros(10);
const MAX_POLL_DELAYS: usize = 100;

/// How long waiting parents and their children may keep going first.
const PRIORITY: Duration = Duration::from_micros(200);

/// How long an idle carrier spins, when another OS thread has lately been waking it straight away.
const SPIN: Duration = Duration::from_micros(30);

/// The most spins that are left out after one that was in vain.
const MAX_SKIPS: u32 = 1024;

/// A watcher that finds nothing to steal looks half as often each time, down to this.
const LONGEST_WATCH: Duration = Duration::from_micros(800);

/// How long a worker keeps its cached stacks. Only in the shared pool can unused ones be trimmed.
const KEEP_CACHES: Duration = Duration::from_secs(1);

/// A poll that wakes this many threads suggests that the next would not have to block.
const BUSY_POLL: usize = 4;

/// The whole life of an OS thread of carrier number `index`.
pub(crate) fn run_carrier(sched: &Sched, index: usize) {
    let progress = &sched.carriers[index].progress;
    spare::serve((sched, index), Role::Carrier, progress, |event_loop, _| {
        event_loop.run(|| !sched.try_stop());
    });
    spare::Retirement::finish();
}

impl Worker<'_> {
    /// New fuel, if the round has time left and no chore is pressing. A look at the clock costs much
    /// less than a visit to the base.
    #[cold]
    pub(super) fn refuel(&self) -> Option<u32> {
        let until = self.refuels_until.get();
        let now = (until != Deadline::PAST).then(Deadline::now)?;
        let goes_on = now < until && !self.carrier.timers.may_be_due(now);
        (goes_on && !self.sched.has_injected()).then(|| {
            self.warm_round(MAX_FUEL);
            MAX_FUEL - 1
        })
    }
}

/// Backs off from spinning. A spin is in vain if the waker has no core meanwhile, and then the wake
/// comes as soon as the spinner sleeps, which looks like a reason to spin again.
#[derive(Default)]
struct Skips {
    left: u32,
    /// How many follow the next spin that is in vain.
    penalty: u32,
}

impl Skips {
    fn is_over(&mut self) -> bool {
        self.left.checked_sub(1).map(|left| self.left = left).is_none()
    }

    fn note(&mut self, has_paid: bool) {
        if has_paid {
            self.penalty = self.penalty.saturating_sub(1 + self.penalty / 16);
        } else {
            self.left = self.penalty;
            self.penalty = (2 * self.penalty + 1).min(MAX_SKIPS);
        }
    }
}

/// The state of the loop, which lives at the base.
pub(super) struct EventLoop<'a> {
    worker: &'a Worker<'a>,
    events: Events,
    /// How many switches a round gets. Counting them spares each switch a reading of the clock.
    fuel: u32,
    credit: Credit,
    /// When each chore was last done.
    polled: Deadline,
    demoted: Deadline,
    aged: Deadline,
    flushed: Deadline,
    balanced: Deadline,
    /// How many times this worker has compared its queue with another's.
    comparisons: usize,
    /// The last sleep was so short that spinning would have been cheaper.
    spins: bool,
    skips: Skips,
    /// Sockets are busy, so it is worth polling before telling other carriers that this one is idle.
    polls_first: bool,
    /// The sum of the other carriers' pushes at the last look.
    pushes: u32,
}

impl<'a> EventLoop<'a> {
    pub(super) fn new(worker: &'a Worker<'a>) -> Self {
        worker.progress.os_thread.store(sys::thread::id(), Relaxed);
        let [polled, demoted, aged, flushed, balanced] = [Deadline::PAST; 5];
        let (events, fuel, comparisons, pushes) = (Events::new(), 1, 0, 0);
        let (spins, polls_first) = (false, false);
        Self {
            worker,
            events,
            fuel,
            credit: Credit::default(),
            polled,
            demoted,
            aged,
            flushed,
            balanced,
            comparisons,
            spins,
            skips: Skips::default(),
            polls_first,
            pushes,
        }
    }

    /// Runs threads until `goes_on` says no, or the worker retires. A carrier asks when it is idle, a
    /// spare after each round.
    pub(super) fn run(&mut self, goes_on: impl Fn() -> bool) {
        let mut now = Some(Deadline::now());
        let worker = self.worker;
        let stays = || worker.role() == Role::Carrier || !worker.is_retired() && goes_on();
        while let Some(start) = now.filter(|_| stays()) {
            now = self.round(start).or_else(|| self.wait_for_work(start, &goes_on));
        }
    }

    /// Does the chores that are due at `start`, and runs threads for about a round. Returns when
    /// that ended, or `None` if there was nothing to run.
    #[inline]
    pub(super) fn round(&mut self, start: Deadline) -> Option<Deadline> {
        let worker = self.worker;
        self.chores(start);
        let is_catching_up = self.credit.is_left() && worker.ends().is_some();
        let fuel = if is_catching_up { 1 } else { self.fuel };
        worker.fuel.set(fuel);
        worker.refuels_until.set(if fuel == MAX_FUEL { start.plus(ROUND) } else { Deadline::PAST });
        worker.warm_round(fuel);
        let Some(first) = worker.find_runnable() else {
            self.credit = Credit::default();
            return None;
        };
        let (ends, before) = (worker.ends(), worker.progress.switches.load(Relaxed));
        let has_waited = self.run_one(first);
        let end = Deadline::now();
        // The last was the one back to the base.
        let switches = worker.progress.switches.load(Relaxed).saturating_sub(before + 1);
        if self.credit.settle(end.since(start), switches as u32)
            && let Some(ends) = ends.filter(|_| is_catching_up && has_waited)
        {
            worker.hand_on(ends);
        }
        if !is_catching_up || end.since(start) > ROUND {
            let fitting = switches * ROUND.as_nanos() as u64 / (end.0 - start.0).max(1);
            self.fuel = fitting.clamp(1, (2 * self.fuel).min(MAX_FUEL).into()) as u32;
        }
        Some(end)
    }

    /// Runs `runnable`, and whatever follows it while there is fuel. Returns `false` if the last of
    /// those is ready to run again.
    #[inline]
    pub(super) fn run_one(&self, runnable: Runnable) -> bool {
        // The background carrier only passes custom schedulers their threads.
        let is_custom = runnable.header().scheduler().is_some();
        let again = if is_custom { Some(runnable) } else { self.worker.run(runnable) };
        if fork::forked() {
            sys::fatal(format_args!("{}", fork::MESSAGE));
        }
        again.map(|runnable| runnable.submit(Priority::Normal)).is_none()
    }

    #[inline]
    fn chores(&mut self, now: Deadline) {
        let (worker, carrier) = (self.worker, self.worker.carrier);
        worker.end_stall();
        worker.leave_stack_behind(None);
        worker.leave_block_behind(None);
        if now.since(self.demoted) >= PRIORITY && worker.demote_next() {
            self.demoted = now;
        }
        if now.since(self.aged) >= PRIORITY {
            self.aged = now;
            worker.queue.broods.favour_oldest();
        }
        if worker.sched.has_injected() {
            // Draining frees memory, so it may block. No spare could reach the `next` slot then.
            if let Some(next) = worker.queue.take_next() {
                next.submit_slowly();
            }
            worker.sched.drain_injector(carrier);
        }
        carrier.timers.expire(now);
        // An idle worker is about to poll anyway, and to steal.
        if !worker.has_work() {
            return;
        }
        if now.since(self.flushed) >= KEEP_CACHES {
            self.flushed = now;
            worker.flush_caches();
        }
        let delays = worker.queue_len().min(MAX_POLL_DELAYS) as u32;
        if carrier.poller.has_sources() && now.since(self.polled) >= ROUND + POLL_DELAY * delays {
            self.polled = now;
            carrier.poller.poll(&mut self.events, Deadline::PAST);
        }
        if now.since(self.balanced) >= BALANCE_PERIOD && worker.role() == Role::Carrier {
            (self.balanced, self.comparisons) = (now, self.comparisons + 1);
            worker.balance(now, self.comparisons);
        }
    }

    /// Returns the time at which there is work, or `None` when `goes_on` has said no.
    fn wait_for_work(&mut self, now: Deadline, goes_on: &dyn Fn() -> bool) -> Option<Deadline> {
        let (worker, sched, carrier) = (self.worker, self.worker.sched, self.worker.carrier);
        if self.polls_first {
            self.polls_first = carrier.poller.poll(&mut self.events, Deadline::PAST);
            self.polled = now;
        }
        if worker.has_work() || self.spins && self.spin_unless_skipped(now) {
            return Some(Deadline::now());
        }
        let woken_at = self.sleep(now, goes_on);
        if self.can_steal() {
            if let Some(watcher) = sched.idle.leave(worker.index as usize, || sched.has_stealable())
            {
                sched.carriers[watcher].poller.wake();
            }
            self.polls_first = worker.queue_len() >= BUSY_POLL;
        }
        let was_woken_by_another = carrier.occupied() != Lines::NONE || sched.has_injected();
        self.spins =
            woken_at?.since(now) < 4 * SPIN && was_woken_by_another && sched.config.is_parallel;
        woken_at
    }

    fn can_steal(&self) -> bool {
        self.worker.role() == Role::Carrier && self.worker.sched.carriers.len() > 1
    }

    fn spin_unless_skipped(&mut self, now: Deadline) -> bool {
        self.skips.is_over() && {
            let has_paid = self.spin(now);
            self.skips.note(has_paid);
            has_paid
        }
    }

    /// Returns whether work came.
    fn spin(&self, mut now: Deadline) -> bool {
        let (worker, end) = (self.worker, now.plus(SPIN));
        while now < end && !worker.carrier.timers.may_be_due(now) {
            for _ in 0..8 {
                if worker.carrier.occupied().any_of(worker.lines()) || worker.sched.has_injected() {
                    return true;
                }
                hint::spin_loop();
            }
            now = Deadline::now();
        }
        false
    }

    fn sleep(&mut self, mut now: Deadline, goes_on: &dyn Fn() -> bool) -> Option<Deadline> {
        let (worker, sched, carrier) = (self.worker, self.worker.sched, self.worker.carrier);
        let (flush_at, mut watch, mut backoff) = (now.plus(KEEP_CACHES), GRACE, Backoff::default());
        loop {
            worker.end_stall();
            if self.can_steal() && worker.steal(now) {
                return Some(now);
            }
            if now >= flush_at {
                worker.flush_caches();
            }
            if carrier.fall_asleep() {
                // Only from here on is every wake of the poller this worker's.
                let stays = goes_on();
                let has_work =
                    carrier.lock().occupied().any_of(worker.lines()) || worker.has_work();
                if stays && !has_work && !sched.has_injected() {
                    let mut until = carrier.timers.earliest();
                    if worker.has_cached_memory() {
                        until = until.min(flush_at);
                    }
                    if self.can_steal() && self.watches() {
                        until = until.min(now.plus(watch));
                        watch = (2 * watch).min(LONGEST_WATCH);
                    } else {
                        watch = GRACE;
                    }
                    worker.wear_common_mask();
                    carrier.poller.poll(&mut self.events, until);
                }
                worker.publish_progress(0);
                carrier.wake_up();
                sched.rouse();
                stays.then_some(())?;
            } else {
                // The carrier and a spare are both here, and one of them is to go.
                goes_on().then_some(())?;
                carrier.poller.wake();
                backoff.snooze();
            }
            now = Deadline::now();
            self.polled = now;
            carrier.timers.expire(now);
            if worker.has_work() || sched.has_injected() {
                return Some(now);
            }
        }
    }

    /// Enters this carrier as idle, and says whether it is the watcher. A watcher stays on while
    /// threads keep being queued, even if it never catches one waiting. Otherwise it would be woken
    /// again for each of them.
    fn watches(&mut self) -> bool {
        let (worker, sched) = (self.worker, self.worker.sched);
        let pushes = worker
            .others()
            .flat_map(|other| [other.hints.pushes.load(Relaxed), other.ring.end() as u32]);
        let pushes = pushes.fold(0, u32::wrapping_add);
        let volunteers = std::mem::replace(&mut self.pushes, pushes) != pushes;
        sched.idle.enter(worker.index as usize, volunteers, || sched.has_stealable())
    }
}

#[cfg(test)]
#[test]
fn spins_that_never_pay_become_rare_and_those_that_do_come_back() {
    let mut skips = Skips::default();
    let mut spins = |has_paid| {
        (0..100_000).filter(|_| skips.is_over().then(|| skips.note(has_paid)).is_some()).count()
    };
    assert!(spins(false) < 120);
    assert!(spins(true) >= 100_000 - MAX_SKIPS as usize);
}
