//! Who is asleep, and who watches for threads that a busy carrier is keeping waiting.
//!
//! While any carrier has threads that could be stolen and any is idle, one idle carrier is the *watcher*:
//! it sleeps only briefly, and steals what has waited too long. The rest sleep until they are woken.
//! So queueing a thread wakes nobody when there is a watcher already, however often it happens.
//!
//! One side queues a thread and then reads `vacant`; the other sets `vacant` and then reads the
//! queues. A fence between the two steps, on both sides, makes one of them see the other.

use crossbeam_utils::CachePadded;

use crate::sys::Lock;
use crate::sys::atomic::Ordering::{Relaxed, SeqCst};
use crate::sys::atomic::{AtomicBool, fence};

struct Sleepers {
    watcher: Option<usize>,
    /// The latest to fall asleep is the first to be woken.
    others: Vec<usize>,
}

pub(super) struct Idle {
    /// Some carrier is idle, and none is the watcher. Written under the lock.
    vacant: CachePadded<AtomicBool>,
    idle: Lock<Sleepers>,
}

impl Idle {
    pub(super) fn new(carriers: usize) -> Self {
        let idle = Sleepers { watcher: None, others: Vec::with_capacity(carriers) };
        Self { vacant: CachePadded::new(AtomicBool::new(false)), idle: Lock::new(idle) }
    }

    fn edit<R>(&self, f: impl FnOnce(&mut Sleepers) -> R) -> R {
        let mut idle = self.idle.lock();
        let result = f(&mut idle);
        let vacant = idle.watcher.is_none() && !idle.others.is_empty();
        if self.vacant.load(Relaxed) != vacant {
            self.vacant.store(vacant, Relaxed);
        }
        result
    }

    /// Call this after filling an empty queue. Returns a carrier that the caller must wake.
    #[inline]
    #[must_use]
    pub(super) fn work_appeared(&self) -> Option<usize> {
        fence(SeqCst);
        if self.needs_watcher() { self.appoint() } else { None }
    }

    /// Without a fence before it, this may miss a carrier that is just falling asleep.
    #[inline]
    pub(super) fn needs_watcher(&self) -> bool {
        self.vacant.load(Relaxed)
    }

    #[cold]
    fn appoint(&self) -> Option<usize> {
        self.edit(|idle| {
            if idle.watcher.is_some() {
                return None;
            }
            idle.watcher = idle.others.pop();
            idle.watcher
        })
    }

    /// Enters carrier `me` as idle, or renews that. Returns whether it is the watcher, which it
    /// becomes if there is none and it `volunteers` or there is work.
    #[must_use]
    pub(super) fn enter(&self, me: usize, volunteers: bool, any_work: impl Fn() -> bool) -> bool {
        let enter = |volunteers: bool| {
            self.edit(|idle| {
                idle.remove(me);
                if volunteers && idle.watcher.is_none() {
                    idle.watcher = Some(me);
                } else {
                    idle.others.push(me);
                }
                idle.watcher
            })
        };
        let mut watcher = enter(volunteers);
        if watcher.is_none() {
            fence(SeqCst);
            if any_work() {
                watcher = enter(true);
            }
        }
        watcher == Some(me)
    }

    /// Carrier `me` is busy again. Returns a carrier that it must wake to take over the watch.
    #[must_use]
    pub(super) fn leave(&self, me: usize, any_work: impl Fn() -> bool) -> Option<usize> {
        if !self.edit(|idle| idle.remove(me) && !idle.others.is_empty()) {
            return None;
        }
        fence(SeqCst);
        if any_work() { self.appoint() } else { None }
    }
}

impl Sleepers {
    /// Returns whether `carrier` was the watcher.
    fn remove(&mut self, carrier: usize) -> bool {
        if let Some(place) = self.others.iter().rposition(|&sleeper| sleeper == carrier) {
            self.others.remove(place);
        }
        self.watcher.take_if(|watcher| *watcher == carrier).is_some()
    }
}
