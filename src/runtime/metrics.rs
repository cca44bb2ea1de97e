//! Counts of what a runtime has. They are read from what the carriers keep anyway.

use super::global;
use crate::sched::{Counts, Sched};
use crate::stack::{self, Usage};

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
    /// That of the serialised form. Version 1 had no such field. A new version only adds fields.
    #[cfg(feature = "serde")]
    version: u32,
    /// Threads that have been started, including those that have ended.
    pub spawned: u64,
    /// Threads that have been started and have not ended: the sum of the next three.
    pub alive: usize,
    /// Threads that are mounted on a carrier or a spare, including those that block it.
    pub running: usize,
    /// Threads that could run, and are waiting for a carrier.
    pub queued: usize,
    /// Threads that are waiting for something else, and those that had to be OS threads.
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
        global::nearest_runtime().map(|sched| Self::of(&sched))
    }

    pub(super) fn of(sched: &Sched) -> Self {
        let Counts { spawned, alive, running, queued, pinned_parks, pool } = sched.counts();
        let [blocking_threads, blocking_idle, blocking_queued] = pool;
        let Usage { in_use, pooled } = stack::usage();
        Self {
            #[cfg(feature = "serde")]
            version: 2,
            spawned,
            alive,
            running,
            queued,
            parked: alive - running - queued,
            carriers: sched.carriers.len(),
            spares: sched.spares.alive(),
            spares_started: sched.spares.started(),
            pinned_parks,
            stack_bytes_in_use: in_use,
            stack_bytes_pooled: pooled,
            blocking_threads,
            blocking_idle,
            blocking_queued,
        }
    }
}
