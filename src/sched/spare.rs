//! Spares: extra OS threads that work for a carrier whose own OS thread has stalled.
//!
//! A spare is an ordinary worker on that carrier's run queue, timers and poller. It runs no anchored
//! thread, so it is free to exit. The [monitor](super::monitor) sends it, and names it in the
//! carrier's [`Stall`]. It leaves when it is no longer named there: the carrier has moved again, or
//! the spare has blocked too and another has been sent. So however many OS threads are blocked, one
//! for each carrier looks for work.
//!
//! Sending a spare calls neither the global allocator nor the loader, whose locks a stalled thread
//! may be holding.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use nix::errno::Errno;
use nix::sys::resource::{UsageWho, getrusage};

use super::carrier::Progress;
use super::event_loop::EventLoop;
use super::worker::Role;
use super::{Sched, Worker};
use crate::stack::overflow::SignalStack;
use crate::sys::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sys::{self, Backoff, Deadline, Event, StaticLock, atomic};

/// The most spares that a runtime has at once. The JDK's scheduler stops at 256 OS threads too.
pub(crate) const MAX_SPARES: usize = if cfg!(all(test, parkway_loom)) { 1 } else { 256 };

/// How long an idle spare waits to be needed again.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

/// A spare that is no longer needed goes on for as long as its threads block this often.
const OVERTIME: Duration = Duration::from_millis(1);

/// The least time between two attempts to start a spare, if one has failed.
const RETRY: Duration = Duration::from_millis(100);

/// The least time between two warnings that a carrier has got no spare.
const WARNING_PERIOD: Duration = Duration::from_secs(10);

/// Whether a carrier has stalled, and which spare works for it. The monitor sets it, and the
/// carrier clears it at its next switch.
#[derive(Default)]
pub(super) struct Stall(CachePadded<atomic::AtomicUsize>);

impl Stall {
    const MOVING: usize = 0;
    const STALLED: usize = 1;
    /// Plus the spare's number.
    const SERVED: usize = 2;

    #[inline(always)]
    pub(super) fn is_set(&self) -> bool {
        self.0.load(Relaxed) != Self::MOVING
    }

    pub(super) fn set(&self) {
        self.replace(Self::MOVING, Self::STALLED);
    }

    pub(super) fn spare(&self) -> Option<usize> {
        self.0.load(Acquire).checked_sub(Self::SERVED)
    }

    /// Fails if the carrier has moved meanwhile.
    pub(super) fn hand_to(&self, spare: usize) -> bool {
        let name = |old| (old != Self::MOVING).then_some(Self::SERVED + spare);
        self.0.fetch_update(AcqRel, Relaxed, name).is_ok()
    }

    fn replace(&self, old: usize, new: usize) {
        // After a failure, somebody else has put newer news there.
        let _ = self.0.compare_exchange(old, new, AcqRel, Relaxed);
    }
}

impl Worker<'_> {
    /// Answers the monitor's recall. A carrier's own OS thread also sends its spare away.
    #[inline]
    pub(super) fn end_stall(&self) {
        self.progress.recalled.store(false, Relaxed);
        if self.carrier.stall.is_set() && self.role == Role::Carrier {
            if self.carrier.stall.0.swap(Stall::MOVING, AcqRel) >= Stall::SERVED {
                self.carrier.poller.wake();
            }
            self.sched.rouse();
        }
    }
}

/// What the monitor and one spare share. It has no OS thread, an idle one, or one at work.
pub(super) struct Slot {
    pub(super) progress: Progress,
    duty: AtomicUsize,
    called: Event,
}

const VACANT: usize = 0;
const IDLE: usize = 1;
/// Plus the carrier's number.
const WORKING: usize = 2;

/// Why a carrier has not got the spare that it needs.
#[derive(Clone, Copy)]
pub(crate) struct Refusal {
    pub(crate) carrier: usize,
    /// The system's reason, or `None` at the limit.
    pub(crate) errno: Option<Errno>,
}

pub(crate) struct Spares {
    pub(super) slots: Box<[Slot]>,
    started: AtomicU64,
    /// How many are at work.
    working: AtomicUsize,
    retry_at: AtomicU64,
    warn_at: AtomicU64,
    /// Kept until the housekeeper takes it.
    refusal: StaticLock<Option<Refusal>>,
}

impl Spares {
    pub(super) fn new() -> Self {
        let slot = |_| Slot {
            progress: Progress::default(),
            duty: AtomicUsize::new(VACANT),
            called: Event::new(),
        };
        let (started, working, retry_at, warn_at) = Default::default();
        let (slots, refusal) = ((0..MAX_SPARES).map(slot).collect(), StaticLock::new(None));
        Self { slots, started, working, retry_at, warn_at, refusal }
    }

    /// How many OS threads have been started as spares.
    pub(crate) fn started(&self) -> u64 {
        self.started.load(Relaxed)
    }

    /// How many of them have not exited, idle ones included.
    pub(crate) fn alive(&self) -> usize {
        self.slots.iter().filter(|slot| slot.duty.load(Acquire) != VACANT).count()
    }

    #[inline]
    pub(crate) fn any_working(&self) -> bool {
        self.working.load(Relaxed) > 0
    }

    pub(crate) fn take_refusal(&self) -> Option<Refusal> {
        self.refusal.lock().take()
    }

    pub(super) fn progress(&self) -> impl Iterator<Item = &Progress> {
        self.slots.iter().map(|slot| &slot.progress)
    }

    /// Those that are at work for this carrier, whether or not it still needs them.
    pub(super) fn working_for(&self, carrier: usize) -> impl Iterator<Item = &Progress> {
        let slots =
            self.slots.iter().filter(move |slot| slot.duty.load(Relaxed) == WORKING + carrier);
        slots.map(|slot| &slot.progress)
    }

    /// Waits for every spare to leave. The scheduler has stopped, so none has a thread to run.
    pub(super) fn dismiss(&self) {
        let mut backoff = Backoff::default();
        for slot in &self.slots {
            while slot.duty.load(Acquire) != VACANT {
                slot.called.notify();
                backoff.snooze();
            }
        }
    }
}

/// Sends a spare to a stalled carrier, in place of any that it has. Returns whether one has gone.
/// The first slots are preferred, so that the spares in the later ones can exit.
pub(super) fn send(sched: &Arc<Sched>, carrier: usize, now: Deadline) -> bool {
    let spares = &sched.spares;
    let find = |duty| spares.slots.iter().position(|slot| slot.duty.load(Acquire) == duty);
    let number = match (find(IDLE), find(VACANT)) {
        (Some(idle), _) => idle,
        (None, Some(vacant)) if now.0 >= spares.retry_at.load(Relaxed) => vacant,
        (None, Some(_)) => return false,
        (None, None) => {
            report(sched, Refusal { carrier, errno: None });
            return false;
        }
    };
    if !sched.carriers[carrier].stall.hand_to(number) {
        return false;
    }
    spares.working.fetch_add(1, Relaxed);
    if spares.slots[number].duty.swap(WORKING + carrier, AcqRel) == IDLE {
        spares.slots[number].called.notify();
        return true;
    }
    spares.slots[number].progress.os_thread.store(0, Relaxed);
    let own = sched.clone();
    let started = sys::thread::spawn_bare(c"parkway-spare", move || run(&own, number, carrier));
    started.inspect_err(|&errno| give_up(sched, number, carrier, errno)).is_ok()
}

fn give_up(sched: &Sched, number: usize, carrier: usize, errno: Errno) {
    sched.spares.retry_at.store(Deadline::after(RETRY).0, Relaxed);
    report(sched, Refusal { carrier, errno: Some(errno) });
    sched.carriers[carrier].stall.replace(Stall::SERVED + number, Stall::STALLED);
    sched.spares.working.fetch_sub(1, Relaxed);
    sched.spares.slots[number].duty.store(VACANT, Release);
}

fn report(sched: &Sched, refusal: Refusal) {
    if Deadline::now().0 >= sched.spares.warn_at.load(Relaxed) {
        sched.spares.warn_at.store(Deadline::after(WARNING_PERIOD).0, Relaxed);
        *sched.spares.refusal.lock() = Some(refusal);
        sched.housekeeper.notify();
    }
}

/// The whole life of spare number `number`.
fn run(sched: &Sched, number: usize, mut carrier: usize) {
    let _signal_stack = match SignalStack::map() {
        Ok(stack) => stack.install(),
        Err(error) => {
            let errno = Errno::try_from(error).unwrap_or(Errno::ENOMEM);
            return give_up(sched, number, carrier, errno);
        }
    };
    sched.spares.started.fetch_add(1, Relaxed);
    let slot = &sched.spares.slots[number];
    loop {
        stand_in(sched, number, carrier);
        sched.spares.working.fetch_sub(1, Relaxed);
        slot.duty.store(IDLE, Release);
        let expiry = Deadline::after(KEEP_ALIVE);
        while slot.duty.load(Acquire) == IDLE && !sched.has_stopped() && slot.called.wait(expiry) {}
        match slot.duty.compare_exchange(IDLE, VACANT, AcqRel, Acquire) {
            Ok(_) => return,
            Err(duty) => carrier = duty - WORKING,
        }
    }
}

/// Works for a carrier for as long as its stall names this spare, and then for some overtime.
pub(super) fn stand_in(sched: &Sched, number: usize, carrier: usize) {
    let (progress, stall) = (&sched.spares.slots[number].progress, &sched.carriers[carrier].stall);
    let unfinished = Worker::with((sched, carrier), Role::Spare, progress, |worker| {
        let mut event_loop = EventLoop::new(worker);
        event_loop.run(|| stall.spare() == Some(number) && !sched.has_stopped());
        work_overtime(&mut event_loop);
        worker.queue.take_next()
    });
    if let Some(runnable) = unfinished {
        runnable.submit_slowly();
    }
    sched.recheck_if_closed();
}

/// Keeps taking threads while they keep blocking. Otherwise each blocking call would cost its
/// carrier the time that the monitor takes to notice.
fn work_overtime(event_loop: &mut EventLoop<'_>) {
    let blocks =
        || getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |used| used.voluntary_context_switches());
    let mut now = Deadline::now();
    let (mut counted, mut review) = (blocks(), now.plus(OVERTIME));
    while let Some(end) = event_loop.round(now) {
        now = end;
        if now >= review {
            let count = blocks();
            if count == counted {
                return;
            }
            (counted, review) = (count, now.plus(OVERTIME));
        }
    }
}
