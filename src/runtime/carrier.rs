//! What other OS threads can reach of a carrier.

use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

use super::balance::Patience;
use super::lane::Lane;
use super::shared::Shared;
use super::spare::Post;
use super::worker::Worker;
use crate::sched::netpoll::Poller;
use crate::sched::timers::Timers;
use crate::sched::wait::Signal;
use crate::sched::{Alarms, Control, Home, Offers, Pulse, Roster, RunQueue, Runnable, Turn};
use crate::sys::atomic::AtomicBool;
use crate::sys::{Deadline, Lock, LockGuard};

pub(super) struct Queues {
    /// Anchored here, and woken elsewhere.
    pub(super) woken: RunQueue,
    /// Anchored threads that have yet to choose a carrier.
    pub(super) fresh: Lane,
    pub(super) roaming: Lane,
    /// The threads that were first mounted here.
    pub(super) roster: Roster,
    /// How many of those are anchored.
    pub(super) anchored: usize,
    pub(super) next_ticket: u32,
    /// Threads that this carrier's threads have spawned, and threads that have left its roster.
    pub(super) spawned: u64,
    pub(super) ended: u64,
    pub(super) patience: Patience,
}

impl Queues {
    #[inline]
    pub(super) fn has_movable(&self) -> bool {
        !(self.fresh.is_empty() && self.roaming.is_empty())
    }

    /// Returns whether both lanes were empty, in which case somebody must watch them from now on.
    #[inline]
    pub(super) fn push_movable(&mut self, runnable: Runnable) -> bool {
        let was_empty: bool = !self.has_movable();
        let ticket: u32 = self.next_ticket;
        self.next_ticket = ticket.wrapping_add(1);
        let lane =
            if runnable.control().is_roaming() { &mut self.roaming } else { &mut self.fresh };
        lane.push(runnable, ticket);
        was_empty
    }
}

/// Copies of what is under the lock, for those who only want a hint.
#[derive(Default)]
pub(super) struct Hints {
    /// Anchored threads, counting those that are waiting here to start.
    pub(super) load: AtomicUsize,
    pub(super) movable: AtomicUsize,
    pub(super) next_ticket: AtomicU32,
    /// One more than the count of switches at which a thief found the carrier standing still.
    pub(super) stalled_at: AtomicU64,
}

pub(super) struct Carrier {
    queues: CachePadded<Lock<Queues>>,
    pub(super) hints: CachePadded<Hints>,
    /// Set under the lock, so that whoever queues a thread after that knows to wake the poller.
    pub(super) asleep: AtomicBool,
    pub(super) post: Post,
    pub(super) offers: Arc<Offers>,
    pub(super) pulse: Arc<Pulse>,
    pub(super) timers: Timers,
    pub(super) poller: Arc<Poller>,
    pub(super) runtime: Weak<Shared>,
}

impl Carrier {
    pub(super) fn new(poller: Arc<Poller>, runtime: Weak<Shared>) -> Self {
        let queues = Queues {
            woken: RunQueue::new(),
            fresh: Lane::new(),
            roaming: Lane::new(),
            roster: Roster::new(),
            anchored: 0,
            next_ticket: 0,
            spawned: 0,
            ended: 0,
            patience: Patience::new(),
        };
        Self {
            queues: CachePadded::new(Lock::new(queues)),
            hints: CachePadded::default(),
            asleep: AtomicBool::new(false),
            post: Post::new(),
            offers: Arc::default(),
            pulse: Arc::default(),
            timers: Timers::new(),
            poller,
            runtime,
        }
    }

    #[inline]
    pub(super) fn lock(&self) -> Locked<'_> {
        Locked { queues: self.queues.lock(), carrier: self }
    }

    /// Whether the caller is this carrier's own OS thread.
    #[inline]
    fn is_caller(&self) -> bool {
        Worker::with(|worker, _| !worker.is_spare && ptr::eq(worker.carrier(), self))
            .unwrap_or(false)
    }

    /// Queues unstarted and roaming threads, and sees that somebody will come for them.
    pub(super) fn offer(&self, shared: &Shared, runnables: impl Iterator<Item = Runnable>) {
        let mut queues: Locked<'_> = self.lock();
        let was_empty: bool =
            runnables.fold(false, |was, runnable| queues.push_movable(runnable) | was);
        let asleep: bool = self.asleep.load(Relaxed);
        drop(queues);
        if asleep && !self.is_caller() {
            self.poller.wake();
        }
        self.post.ring();
        if was_empty {
            shared.movable_appeared();
        }
    }

    /// The thread can end, and the runtime with it, as soon as the lock is released.
    fn send_anchored(&self, runnable: Runnable) {
        let queues: Locked<'_> = self.lock();
        let first: bool = queues.woken.is_empty();
        queues.woken.push(runnable);
        let poller: Option<Arc<Poller>> =
            (first && self.asleep.load(Relaxed)).then(|| self.poller.clone());
        drop(queues);
        if let Some(poller) = poller {
            poller.wake();
        }
    }

    /// A roaming thread goes to its waker's carrier if that is one of the same runtime's.
    fn send_roaming(&self, runnable: Runnable, turn: Turn) {
        let mut runnable: Option<Runnable> = Some(runnable);
        Worker::with(|worker, dispatcher| {
            let Some(runnable) = runnable.take_if(|_| worker.serves(self)) else { return };
            // At the base with nothing else to do, this carrier is about to run it anyway.
            if turn == Turn::Next || dispatcher.is_at_base() && !dispatcher.has_work() {
                dispatcher.enqueue(runnable, Turn::Next);
            } else {
                worker.keep(dispatcher, runnable);
            }
        });
        if let Some(runnable) = runnable {
            let shared: Arc<Shared> =
                self.runtime.upgrade().expect("a runtime outlives its threads");
            let last: Option<usize> = runnable.control().last_carrier();
            shared.carriers[last.unwrap_or(0)].offer(&shared, [runnable].into_iter());
        }
    }

    /// Commits the carrier to sleeping, unless it has been given something to run.
    pub(super) fn fall_asleep(&self) -> bool {
        let queues = self.queues.lock();
        let nothing: bool = queues.woken.is_empty() && !queues.has_movable();
        self.asleep.store(nothing, Relaxed);
        nothing
    }

    /// Whether a thief has found it standing still, and it has not moved since.
    pub(super) fn is_stalled(&self) -> bool {
        self.hints.stalled_at.load(Relaxed) == self.pulse.switches.load(Relaxed) + 1
    }
}

/// Makes the pollers of `count` carriers.
pub(super) fn pollers(count: usize) -> io::Result<Vec<Arc<Poller>>> {
    (0..count).map(|_| Poller::new()).collect()
}

impl Home for Carrier {
    fn submit(&self, runnable: Runnable, turn: Turn) {
        if runnable.control().is_roaming() {
            self.send_roaming(runnable, turn);
        } else {
            self.send_anchored(runnable);
        }
    }

    unsafe fn retire(&self, thread: NonNull<Control>) {
        let mut queues: Locked<'_> = self.lock();
        // SAFETY: `enrol` put the thread in this roster when it made this its home.
        unsafe {
            queues.anchored -= usize::from(!thread.as_ref().is_roaming());
            queues.roster.remove(thread);
        }
        queues.ended += 1;
    }

    fn alarms(&self) -> &dyn Alarms {
        let here: Option<*const Self> = Worker::with(|worker, _| ptr::from_ref(worker.carrier()));
        // SAFETY: the caller's carrier is part of the same runtime as this one.
        here.map_or(self, |carrier| unsafe { &*carrier })
    }
}

impl Alarms for Carrier {
    unsafe fn set(&self, signal: &Signal, deadline: Deadline) -> u32 {
        // SAFETY: the caller's promise.
        let (key, sooner) = unsafe { self.timers.set(signal, deadline) };
        if sooner {
            self.post.ring();
            if !self.is_caller() {
                self.poller.wake();
            }
        }
        key
    }

    unsafe fn cancel(&self, signal: &Signal, key: u32) {
        // SAFETY: the caller's promise.
        unsafe { self.timers.cancel(signal, key) };
    }
}

/// A carrier's locked queues. Unlocking brings the hints up to date.
pub(super) struct Locked<'a> {
    queues: LockGuard<'a, Queues>,
    carrier: &'a Carrier,
}

impl Locked<'_> {
    /// Makes this carrier the home of a thread that is about to run, unless it has one.
    #[inline]
    pub(super) fn enrol(&mut self, runnable: &Runnable) {
        if !runnable.control().has_home() {
            self.anchored += usize::from(!runnable.control().is_roaming());
            // SAFETY: a runtime stays until its threads have ended, and `retire` undoes the rest.
            unsafe {
                runnable.set_home(self.carrier);
                self.roster.add(runnable);
            }
        }
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        let (queues, hints) = (&*self.queues, &self.carrier.hints);
        self.carrier.offers.set(!queues.woken.is_empty(), queues.has_movable());
        hints.load.store(queues.anchored + queues.fresh.len(), Relaxed);
        hints.movable.store(queues.fresh.len() + queues.roaming.len(), Relaxed);
        hints.next_ticket.store(queues.next_ticket, Relaxed);
    }
}

impl Deref for Locked<'_> {
    type Target = Queues;

    #[inline]
    fn deref(&self) -> &Queues {
        &self.queues
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Queues {
        &mut self.queues
    }
}
