//! A carrier: one place in a scheduler, with a run queue, timers and a poller.
//!
//! This is the part that any OS thread can reach. One OS thread works for the carrier until it
//! retires, and keeps the rest in its [`Worker`](super::Worker). While that one is stalled, spares
//! work for it too.

use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

use super::inbox::{Inbox, Line, Lines};
use super::queue::Queue;
use super::ring::Ring;
use super::spare::{GaveWay, Stall};
use super::timers::Timers;
use super::{Header, Runnable, Sched, current};
use crate::driver::Poller;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sys::atomic::{AtomicBool, AtomicU8, fence};
use crate::sys::{Deadline, Lock, LockGuard};

/// What other OS threads can see of a worker's progress. Only that worker writes the numbers.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Progress {
    /// Goes up at every mount and every return to the base.
    pub(super) switches: AtomicU64,
    /// The id of the mounted thread, or zero.
    pub(super) running: AtomicU64,
    /// The length of the worker's private queue of anchored threads.
    pub(super) anchored: AtomicUsize,
    /// The kernel's id of the worker's OS thread.
    pub(super) os_thread: AtomicI32,
    /// The monitor has found the worker standing still, so its next switch goes to the base.
    pub(super) recalled: std::sync::atomic::AtomicBool,
    /// The OS thread's CPU time in nanoseconds, when the monitor found that. It is stored first.
    pub(super) cpu_when_still: AtomicU64,
    /// The number of the spare whose progress this is, if it is one's.
    pub(super) spare: usize,
}

impl Progress {
    pub(super) fn running(&self) -> Option<u64> {
        Some(self.running.load(Relaxed)).filter(|&id| id != 0)
    }
}

/// Copies of what is under the lock, for balancing. They may be out of date.
#[derive(Default)]
pub(super) struct Hints {
    /// Anchored threads, counting those that are waiting here to start.
    pub(super) anchored: AtomicUsize,
    /// Roaming threads in the inbox.
    pub(super) roaming: AtomicUsize,
    pub(super) pushes: AtomicU32,
}

pub(crate) struct Carrier {
    inbox: CachePadded<Lock<Inbox>>,
    /// The inbox's occupied lines, so that a switch need not lock to find it empty.
    occupied: CachePadded<AtomicU8>,
    pub(super) hints: CachePadded<Hints>,
    pub(super) ring: CachePadded<Ring>,
    /// The ring's threads before this position go before the inbox's, and the later ones after.
    pub(super) refill_at: AtomicUsize,
    pub(super) progress: Progress,
    pub(super) stall: Stall,
    pub(super) gave_way: GaveWay,
    /// Its OS thread has retired, and the monitor has yet to start another.
    pub(super) is_vacant: AtomicBool,
    /// A worker is blocked in the poller, or about to be. Only one may be at a time.
    asleep: AtomicBool,
    pub(super) pinned_parks: AtomicU64,
    pub(super) timers: Timers,
    pub(crate) poller: Arc<Poller>,
    sched: Weak<Sched>,
}

impl Carrier {
    pub(super) fn new(poller: Arc<Poller>, sched: Weak<Sched>) -> Self {
        Self {
            inbox: CachePadded::new(Lock::new(Inbox::new())),
            occupied: CachePadded::default(),
            hints: CachePadded::default(),
            ring: CachePadded::default(),
            refill_at: AtomicUsize::new(0),
            progress: Progress::default(),
            stall: Stall::default(),
            gave_way: GaveWay::default(),
            is_vacant: AtomicBool::new(false),
            asleep: AtomicBool::new(false),
            pinned_parks: AtomicU64::new(0),
            timers: Timers::new(),
            poller,
            sched,
        }
    }

    pub(super) fn sched(&self) -> Arc<Sched> {
        self.sched.upgrade().expect("a scheduler outlives its threads")
    }

    #[inline]
    pub(super) fn lock(&self) -> LockedInbox<'_> {
        LockedInbox { inbox: self.inbox.lock(), carrier: self }
    }

    /// Takes `thread` out of the registry, which changes no line and so only one of the copies.
    ///
    /// # Safety
    /// As for [`Inbox::retire`].
    #[inline]
    pub(super) unsafe fn unregister(&self, thread: NonNull<Header>) {
        let mut inbox = self.inbox.lock();
        // SAFETY: the caller's promise.
        unsafe { inbox.retire(thread) };
        self.hints.anchored.store(inbox.anchored_load(), Relaxed);
    }

    /// It is exact while the caller has the inbox locked and has not changed it.
    #[inline]
    pub(super) fn occupied(&self) -> Lines {
        Lines(self.occupied.load(Relaxed))
    }

    /// Whether the ring, or one of these lines of the inbox, holds a thread.
    #[inline]
    pub(super) fn has_queued(&self, lines: Lines) -> bool {
        self.occupied().any_of(lines) || !self.ring.is_empty()
    }

    /// Queues threads from any OS thread, and sees that somebody will come for them.
    pub(super) fn push(&self, runnables: impl IntoIterator<Item = Runnable>) {
        self.add(|inbox| runnables.into_iter().for_each(|runnable| inbox.push(runnable)));
    }

    /// The same for started threads that were taken out of `line`, and go back to its front.
    pub(super) fn push_front(&self, line: Line, threads: &Queue) {
        self.add(|inbox| {
            threads.append(inbox.line(line));
            inbox.line(line).append(threads);
        });
    }

    fn add(&self, fill: impl FnOnce(&mut Inbox)) {
        let mut inbox = self.lock();
        let before = inbox.occupied();
        fill(&mut inbox);
        let after = inbox.occupied();
        let needs_watcher = !before.any_of(Lines::STEALABLE) && after.any_of(Lines::STEALABLE);
        let needs_wake = before != after && self.is_asleep();
        // Once the lock is free the threads may end, and the scheduler with them.
        let sched = (needs_watcher || needs_wake).then(|| self.sched());
        drop(inbox);
        if let Some(sched) = sched {
            self.wake_sleeper();
            if needs_watcher {
                sched.work_appeared();
            }
        }
    }

    /// Call this after adding to the inbox or the timers. A worker falls asleep and then takes their
    /// locks, so it sees what the caller added, or the caller sees it asleep.
    #[inline]
    pub(super) fn wake_sleeper(&self) {
        // The carrier's own worker delivers the poller's events before it counts as awake.
        let is_the_sleeper =
            || current::with_worker(|worker| worker.is_alone_on(self)) == Some(true);
        if self.is_asleep() && !is_the_sleeper() {
            self.poller.wake();
        }
    }

    #[inline]
    pub(crate) fn is_asleep(&self) -> bool {
        self.asleep.load(Relaxed)
    }

    /// Makes the caller the carrier's sleeper, unless it has one. The caller must then look for work
    /// once more before it blocks.
    pub(super) fn fall_asleep(&self) -> bool {
        // Acquire pairs with `wake_up`, so that one sleeper's use of the poller follows the last's.
        let was_free = self.asleep.compare_exchange(false, true, Acquire, Relaxed).is_ok();
        // Pairs with the fence in `Sched::inject`.
        fence(SeqCst);
        was_free
    }

    pub(super) fn wake_up(&self) {
        self.asleep.store(false, Release);
    }

    /// If the monitor finds a mounted thread keeping the carrier to itself, that thread's id and a
    /// number that is different for each stall.
    pub(crate) fn stalled_by(&self) -> Option<(u64, u64)> {
        let (thread, switches) = (self.progress.running()?, self.progress.switches.load(Relaxed));
        self.stall.is_set().then_some((thread, switches))
    }

    pub(crate) fn has_spare(&self) -> bool {
        self.stall.spare().is_some()
    }

    /// Whether a thread that is queued here, or is due by its timer, waits for the carrier's own OS
    /// thread.
    pub(crate) fn has_waiting_threads(&self) -> bool {
        let others = || self.has_queued(Lines::ALL) || self.timers.earliest() <= Deadline::now();
        self.progress.anchored.load(Relaxed) > 0
            || self.occupied().any_of(Lines::ANCHORED)
            || !self.has_spare() && others()
    }

    /// The affinity of a thread that a worker of this carrier starts.
    #[inline]
    pub(super) fn affinity_for(&self, runnable: &Runnable) -> usize {
        let roaming = runnable.header().is_roaming();
        if roaming { self.sched.as_ptr().addr() } else { ptr::from_ref(self).addr() }
    }
}

/// A carrier's locked inbox. Unlocking brings the copies up to date.
pub(super) struct LockedInbox<'a> {
    inbox: LockGuard<'a, Inbox>,
    carrier: &'a Carrier,
}

impl Drop for LockedInbox<'_> {
    #[inline]
    fn drop(&mut self) {
        let (inbox, hints) = (&*self.inbox, &self.carrier.hints);
        self.carrier.occupied.store(inbox.occupied().0, Relaxed);
        hints.anchored.store(inbox.anchored_load(), Relaxed);
        hints.roaming.store(inbox.len(Lines::ROAMING), Relaxed);
        hints.pushes.store(inbox.pushes, Relaxed);
    }
}

impl Deref for LockedInbox<'_> {
    type Target = Inbox;

    #[inline]
    fn deref(&self) -> &Inbox {
        &self.inbox
    }
}

impl DerefMut for LockedInbox<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Inbox {
        &mut self.inbox
    }
}
