//! Counts of what a runtime has. They are read from what the carriers keep anyway.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::context;
use super::shared::Shared;
use crate::sched::Pulse;
use crate::stack::{self, Usage};
use crate::sys::Lock;

/// What a [`Runtime`](super::Runtime) has at one moment.
///
/// Taking them costs a short lock for each carrier, however many threads there are. The carriers do
/// not stop meanwhile, so a thread that is changing state may be counted on either side. The
/// `serde` feature makes them `Serialize`.
///
/// ```
/// let runtime = parkway::Runtime::builder().carriers(2).build()?;
/// let metrics = runtime.run(|| runtime.metrics());
/// assert_eq!((metrics.carriers, metrics.alive, metrics.running), (2, 1, 1));
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Metrics {
    /// Threads that have been started, including those that have ended.
    pub spawned: u64,
    /// Threads that have been started and have not ended: the sum of the next three.
    pub alive: usize,
    /// Threads that are mounted on a carrier or a spare, including those that block it.
    pub running: usize,
    /// Threads that could run, and are waiting for a carrier.
    pub queued: usize,
    /// Threads that are waiting for something else.
    pub parked: usize,
    /// The OS threads that run virtual threads.
    pub carriers: usize,
    /// Further OS threads that stand in for blocked carriers, or are idle after doing so.
    pub spares: usize,
    /// How many spares have been started.
    pub spares_started: u64,
    /// How many parks have blocked a carrier because the thread was [pinned](crate::pinned).
    pub pinned_parks: u64,
    /// The total size of the process's stacks that are in use or in a carrier's cache. Only the
    /// pages that have been touched take memory.
    pub stack_bytes_in_use: usize,
    /// The total size of the process's free stacks whose memory has not been given back yet.
    pub stack_bytes_pooled: usize,
    /// The OS threads of the [`blocking`](crate::blocking) pool.
    pub blocking_threads: usize,
    /// How many of them have nothing to do.
    pub blocking_idle: usize,
    /// Calls of `blocking` that are waiting for one of them.
    pub blocking_queued: usize,
}

impl Metrics {
    /// Those of the caller's runtime. For a caller that has none they are the default runtime's,
    /// or `None` if that has not started.
    #[must_use]
    pub fn current() -> Option<Self> {
        context::nearest_runtime().map(|shared| Self::of(&shared))
    }

    pub(super) fn of(shared: &Shared) -> Self {
        let (mut running, mut queued, mut pinned_parks) = (0_usize, 0_usize, 0_u64);
        let mut count = |pulse: &Pulse| {
            running += usize::from(pulse.running.load(Relaxed) != 0);
            queued += pulse.ready.load(Relaxed);
            pinned_parks += pulse.pinned_parks.load(Relaxed);
        };
        shared.carriers.iter().for_each(|carrier| count(&carrier.pulse));
        let spares = shared.spare_pulses.0.lock();
        spares.alive.iter().for_each(|pulse| count(pulse));
        pinned_parks += spares.pinned_parks_of_the_retired;
        drop(spares);

        // With the ends read first, every thread that is counted as ended is counted as spawned.
        let ended: u64 = shared.carriers.iter().map(|carrier| carrier.lock().ended).sum();
        let mut spawned: u64 = shared.admitted();
        for carrier in &shared.carriers {
            let queues = carrier.lock();
            spawned += queues.spawned;
            queued += queues.woken.len() + queues.fresh.len() + queues.roaming.len();
            queued += carrier.offers.ring.len();
        }
        let alive = (spawned - ended) as usize;
        let running: usize = running.min(alive);
        let queued: usize = queued.min(alive - running);
        let Usage { in_use, pooled } = stack::usage();
        let (blocking_threads, blocking_idle, blocking_queued) = shared.pool.counts();
        Self {
            spawned,
            alive,
            running,
            queued,
            parked: alive - running - queued,
            carriers: shared.carriers.len(),
            spares: shared.spares.alive(),
            spares_started: shared.spares.started(),
            pinned_parks,
            stack_bytes_in_use: in_use,
            stack_bytes_pooled: pooled,
            blocking_threads,
            blocking_idle,
            blocking_queued,
        }
    }
}

/// The pulses of a runtime's spares, which come and go.
pub(super) struct SparePulses(Lock<Tally>);

#[derive(Default)]
struct Tally {
    alive: Vec<Arc<Pulse>>,
    pinned_parks_of_the_retired: u64,
}

impl SparePulses {
    pub(super) fn new() -> Self {
        Self(Lock::new(Tally::default()))
    }

    pub(super) fn add(&self, pulse: &Arc<Pulse>) {
        self.0.lock().alive.push(pulse.clone());
    }

    pub(super) fn retire(&self, pulse: &Arc<Pulse>) {
        let mut tally = self.0.lock();
        tally.alive.retain(|other| !Arc::ptr_eq(other, pulse));
        tally.pinned_parks_of_the_retired += pulse.pinned_parks.load(Relaxed);
    }
}
