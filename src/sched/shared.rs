//! One runtime's scheduler: what its OS threads share, how threads come in, and how it stops.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{array, io, iter};

use super::carrier::Progress;
use super::idle::Idle;
use super::inbox::{Inbox, Lines};
use super::kernel_state::mask::Masks;
use super::pool::{self, Pool};
use super::queue::Queue;
use super::registry::{self, Listed};
use super::spare::{self, Spares};
use super::wait::{Blocker, Wait, WaitQueue};
use super::{Carrier, Kind, Runnable, Thread};
use crate::driver::Poller;
use crate::stack::Class;
use crate::sys::atomic::Ordering::{Relaxed, SeqCst};
use crate::sys::atomic::{AtomicBool, fence};
use crate::sys::{self, Deadline, Event, Mutex, SegQueue, fork};
use crate::tcb::Lineage;

/// In `admitted`: the scheduler has stopped, and admits nothing more.
const STOPPED: u64 = 1 << 63;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Config {
    pub(crate) carriers: usize,
    /// What a thread gets unless it asks for, or inherits, something else.
    pub(crate) stack: Class,
    pub(crate) kind: Kind,
    pub(crate) virtual_pthreads: bool,
    pub(crate) max_blocking_threads: usize,
    pub(crate) max_spares: usize,
    /// Whether two OS threads can run at the same time, so that spinning can pay.
    pub(crate) is_parallel: bool,
}

/// How far a shutdown has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Running,
    /// The scheduler was closed and then had no thread.
    Stopped,
    /// Its OS threads have exited, and its descriptors and memory have been given back.
    Finished,
}

pub(crate) struct Sched {
    pub(crate) config: Config,
    pub(crate) carriers: Box<[Carrier]>,
    pub(super) idle: Idle,
    /// Roaming threads from outside the runtime, for whichever worker comes by first.
    injector: SegQueue<Runnable>,
    pub(super) pool: Pool,
    /// For name resolution, which must not wait behind a full `pool`.
    pub(super) resolvers: Pool,
    pub(crate) spares: Spares,
    pub(super) masks: Arc<Masks>,
    pub(super) lineage: Lineage,
    pub(super) monitor: Event,
    pub(super) has_monitor: Mutex<bool>,
    pub(crate) housekeeper: Event,
    /// There has been a roaming thread. Until then a spare would have nothing to run.
    pub(super) has_roaming: AtomicBool,
    closed: AtomicBool,
    /// How many threads have come from outside, and [`STOPPED`].
    admitted: AtomicU64,
    phase: WaitQueue<Phase>,
}

/// The numbers behind a runtime's metrics.
pub(crate) struct Counts {
    pub(crate) spawned: u64,
    pub(crate) alive: usize,
    pub(crate) running: usize,
    pub(crate) queued: usize,
    pub(crate) pinned_parks: u64,
    /// The pool's threads, the idle ones among them, and its queued calls.
    pub(crate) pool: [usize; 3],
}

impl Sched {
    /// The caller starts the OS threads, and calls [`finish`](Self::finish) when they have exited.
    pub(crate) fn new(config: Config) -> io::Result<Arc<Self>> {
        let pollers =
            (0..config.carriers).map(|_| Poller::new()).collect::<io::Result<Vec<_>>>()?;
        let sched = Arc::new_cyclic(|weak| Self {
            config,
            carriers: pollers
                .into_iter()
                .map(|poller| Carrier::new(poller, weak.clone()))
                .collect(),
            idle: Idle::new(config.carriers),
            injector: SegQueue::new(),
            pool: Pool::new(config.max_blocking_threads, pool::KEEP_ALIVE),
            resolvers: Pool::new(pool::MAX_RESOLVERS, pool::KEEP_ALIVE),
            spares: Spares::new(config.max_spares),
            masks: Masks::new(config.carriers),
            // OS threads that are started for the caller get nothing of its state.
            lineage: spare::starter().map_or_else(Lineage::own, |starter| starter.lineage),
            monitor: Event::new(),
            has_monitor: Mutex::new(false),
            housekeeper: Event::new(),
            has_roaming: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            admitted: AtomicU64::new(0),
            phase: WaitQueue::new(Phase::Running),
        });
        // A model's scheduler must not outlive it in a static.
        if cfg!(not(all(test, parkway_loom))) {
            registry::list(&sched, true);
            sys::thread::set_delegate(spare::delegate);
        }
        Ok(sched)
    }

    /// Takes in a thread from outside. Anchored ones go to each carrier in turn.
    pub(crate) fn admit(&self, runnable: Runnable) -> io::Result<()> {
        let turn = self.count_admission()?;
        self.note_start(&runnable);
        if runnable.header().is_roaming() {
            self.inject(runnable, turn);
        } else {
            self.carriers[turn].push([runnable]);
        }
        Ok(())
    }

    /// Counts and registers a thread that none of this scheduler's workers is to run.
    pub(super) fn admit_elsewhere(&self, runnable: &Runnable) -> io::Result<()> {
        let home = &self.carriers[self.count_admission()?];
        home.lock().register(runnable, home, 0);
        runnable.header().state.start();
        Ok(())
    }

    /// Returns the carrier whose turn it is.
    fn count_admission(&self) -> io::Result<usize> {
        fork::check()?;
        let add = |count: u64| (count < STOPPED).then_some(count + 1);
        match self.admitted.fetch_update(SeqCst, SeqCst, add) {
            Ok(count) => Ok((count % self.carriers.len() as u64) as usize),
            Err(_) => Err(io::Error::other("the thread's runtime has shut down")),
        }
    }

    #[inline]
    pub(super) fn note_start(&self, runnable: &Runnable) {
        runnable.header().state.start();
        if runnable.header().is_roaming() && !self.has_roaming.load(Relaxed) {
            self.has_roaming.store(true, Relaxed);
            self.monitor.notify();
        }
    }

    fn inject(&self, runnable: Runnable, turn: usize) {
        self.injector.push(runnable);
        // Pairs with the fence in `Carrier::fall_asleep`. A worker that is awake comes by its base.
        fence(SeqCst);
        let (before, from) = self.carriers.split_at(turn);
        if let Some(sleeper) = from.iter().chain(before).find(|carrier| carrier.is_asleep()) {
            sleeper.poller.wake();
        }
    }

    #[inline]
    pub(super) fn has_injected(&self) -> bool {
        !self.injector.is_empty()
    }

    pub(super) fn injected(&self) -> usize {
        self.injector.len()
    }

    /// Moves the injector's threads to `carrier`, from where the others can steal them.
    pub(super) fn drain_injector(&self, carrier: &Carrier) {
        for _ in 0..self.injector.len().div_ceil(super::balance::BATCH) {
            // A pop may free memory, so it is not made under the carrier's lock.
            let batch = Queue::new();
            let injected = iter::from_fn(|| self.injector.pop()).take(super::balance::BATCH);
            injected.for_each(|runnable| batch.push(runnable));
            carrier.push(iter::from_fn(|| batch.pop()));
        }
    }

    pub(super) fn has_stealable(&self) -> bool {
        self.carriers.iter().any(|carrier| carrier.has_queued(Lines::STEALABLE))
    }

    /// A carrier has threads that could be stolen, so an idle one should watch it.
    #[inline]
    pub(super) fn work_appeared(&self) {
        if self.carriers.len() > 1
            && let Some(watcher) = self.idle.work_appeared()
        {
            self.carriers[watcher].poller.wake();
        }
    }

    /// Tells the monitor and the housekeeper, if they are dormant, that a worker is at work again.
    #[inline]
    pub(super) fn rouse(&self) {
        fence(SeqCst);
        self.monitor.rouse();
        self.housekeeper.rouse();
    }

    /// The progress of every worker, spares included.
    fn workers(&self) -> impl Iterator<Item = &Progress> {
        self.carriers.iter().map(|carrier| &carrier.progress).chain(self.spares.progress())
    }

    /// A number that changes whenever a worker switches or wakes, or a thread ends.
    pub(crate) fn activity(&self) -> u64 {
        self.workers()
            .map(|progress| progress.switches.load(Relaxed))
            .fold(self.tally().1, u64::wrapping_add)
    }

    /// Whether every carrier's own OS thread is asleep.
    pub(crate) fn is_quiet(&self) -> bool {
        self.carriers.iter().all(|carrier| carrier.is_asleep() && !carrier.stall.is_set())
    }

    /// From now on, the scheduler stops as soon as it has no threads.
    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.recheck_if_closed();
    }

    /// Has the carriers look whether the last thread has gone. One that ends it does so unasked.
    pub(super) fn recheck_if_closed(&self) {
        // The end of a thread and a `close` each see the other, or are seen by it.
        fence(SeqCst);
        if self.closed.load(SeqCst) {
            self.carriers.iter().for_each(|carrier| carrier.poller.wake());
        }
    }

    /// Stops the scheduler if it is closed and has no thread. Returns whether it has stopped.
    pub(super) fn try_stop(&self) -> bool {
        if !self.closed.load(SeqCst) {
            return false;
        }
        let (spawned, ended, admitted) = self.tally();
        if spawned == ended
            && self.admitted.compare_exchange(admitted, admitted | STOPPED, SeqCst, SeqCst).is_ok()
        {
            self.advance(Phase::Stopped);
            self.recheck_if_closed();
            self.monitor.notify();
            self.housekeeper.notify();
        }
        self.has_stopped()
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.admitted.load(SeqCst) >= STOPPED
    }

    /// Closes what the scheduler has open. Its carriers and its monitor have exited.
    pub(crate) fn finish(self: &Arc<Self>, last_step: impl FnOnce()) {
        self.pool.shutdown();
        self.resolvers.shutdown();
        self.carriers.iter().for_each(|carrier| carrier.poller.close());
        registry::list(self, false);
        last_step();
        self.advance(Phase::Finished);
    }

    fn advance(&self, to: Phase) {
        let mut phase = self.phase.lock();
        *phase = to;
        phase.notify_all(0);
    }

    /// Returns `false` if the deadline came first.
    pub(crate) fn wait_for(&self, wanted: Phase, deadline: Deadline) -> bool {
        let wait = Wait::new(Blocker::Other("a runtime to shut down")).until(deadline);
        loop {
            let phase = self.phase.lock();
            if *phase >= wanted {
                return true;
            } else if phase.wait(0, &mut (), &wait).is_err() {
                return false;
            }
        }
    }

    /// How many threads have been spawned, have ended, and have come from outside. A thread is
    /// counted as spawned before it can end, and the ends are read first, so none alive is missed.
    fn tally(&self) -> (u64, u64, u64) {
        let ended = self.carriers.iter().map(|carrier| carrier.lock().ended).sum();
        let inside: u64 = self.carriers.iter().map(|carrier| carrier.lock().spawned).sum();
        let admitted = self.admitted.load(SeqCst) & !STOPPED;
        (inside + admitted, ended, admitted)
    }

    pub(super) fn alive(&self) -> usize {
        let (spawned, ended, _) = self.tally();
        (spawned - ended) as usize
    }

    pub(crate) fn counts(&self) -> Counts {
        let running = self.workers().filter_map(Progress::running).count() + self.spares.retired();
        let queued_on = |carrier: &Carrier| {
            let private = carrier.progress.anchored.load(Relaxed);
            private + carrier.ring.len() + carrier.lock().len(Lines::ALL)
        };
        let queued = self.carriers.iter().map(queued_on).sum::<usize>() + self.injector.len();
        let (spawned, ended, _) = self.tally();
        let alive = (spawned - ended) as usize;
        let running = running.min(alive);
        let (pool, resolvers) = (self.pool.counts(), self.resolvers.counts());
        Counts {
            spawned,
            alive,
            running,
            queued: queued.min(alive - running),
            pinned_parks: self.carriers.iter().map(|one| one.pinned_parks.load(Relaxed)).sum(),
            pool: array::from_fn(|index| pool[index] + resolvers[index]),
        }
    }

    /// The threads that have been started and have not ended, by id. One that is moving from one
    /// queue to another before its first mount may be missed.
    pub(crate) fn threads(&self) -> Vec<Thread> {
        self.drain_injector(&self.carriers[0]);
        let listed = self.carriers.iter().flat_map(|carrier| Inbox::snapshot(|| carrier.lock()));
        let mut threads: Vec<_> = listed.collect();
        threads.sort_by_cached_key(|thread| thread.header().id);
        threads.dedup_by_key(|thread| thread.id());
        threads
    }

    /// The started thread with this id.
    pub(crate) fn find(&self, id: u64) -> Option<Thread> {
        self.carriers.iter().find_map(|carrier| carrier.lock().registry.find(id))
    }
}

#[cfg(test)]
impl Config {
    /// The least that a test of the scheduler needs.
    pub(super) fn small(carriers: usize, kind: Kind) -> Self {
        let (stack, max_blocking_threads, max_spares) = (Class::DEFAULT, 1, 1);
        let (virtual_pthreads, is_parallel) = (false, false);
        Self {
            carriers,
            stack,
            kind,
            virtual_pthreads,
            max_blocking_threads,
            max_spares,
            is_parallel,
        }
    }
}
