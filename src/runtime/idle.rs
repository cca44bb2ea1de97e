//! Who is asleep, and who watches for threads that a busy carrier is keeping waiting.
//!
//! While any carrier has movable threads queued and any is idle, one idle carrier is the *watcher*:
//! it sleeps only briefly, and steals what has waited too long. The rest sleep until they are woken.
//! So queueing a thread wakes nobody when there is a watcher already, however often it happens.
//!
//! One side queues a thread and then reads `vacant`; the other sets `vacant` and then reads the
//! queues. A fence between the two steps, on both sides, makes one of them see the other.

use crossbeam_utils::CachePadded;

use crate::sys::Lock;
use crate::sys::atomic::Ordering::{Relaxed, SeqCst};
use crate::sys::atomic::{AtomicBool, fence};

struct Roll {
    watcher: Option<usize>,
    /// The latest to fall asleep is the first to be woken.
    sleepers: Vec<usize>,
}

pub(super) struct Idle {
    /// There are sleepers, and no watcher. Written under the lock.
    vacant: CachePadded<AtomicBool>,
    roll: Lock<Roll>,
}

impl Idle {
    pub(super) fn new(carriers: usize) -> Self {
        let roll = Roll { watcher: None, sleepers: Vec::with_capacity(carriers) };
        Self { vacant: CachePadded::new(AtomicBool::new(false)), roll: Lock::new(roll) }
    }

    fn edit<R>(&self, f: impl FnOnce(&mut Roll) -> R) -> R {
        let mut roll = self.roll.lock();
        let result: R = f(&mut roll);
        let vacant: bool = roll.watcher.is_none() && !roll.sleepers.is_empty();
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
        self.appoint_if_vacant()
    }

    /// As [`work_appeared`](Self::work_appeared), but may miss a carrier that is just falling asleep.
    #[inline]
    #[must_use]
    pub(super) fn appoint_if_vacant(&self) -> Option<usize> {
        if self.vacant.load(Relaxed) { self.appoint() } else { None }
    }

    #[cold]
    fn appoint(&self) -> Option<usize> {
        self.edit(|roll| {
            if roll.watcher.is_some() {
                return None;
            }
            roll.watcher = roll.sleepers.pop();
            roll.watcher
        })
    }

    /// Enters carrier `me` as idle, or renews that. Returns whether it is the watcher, which it
    /// becomes if there is none and it `volunteers` or there is work.
    #[must_use]
    pub(super) fn rest(&self, me: usize, volunteers: bool, any_work: impl Fn() -> bool) -> bool {
        let enter = |volunteers: bool| {
            self.edit(|roll| {
                roll.remove(me);
                if volunteers && roll.watcher.is_none() {
                    roll.watcher = Some(me);
                } else {
                    roll.sleepers.push(me);
                }
                roll.watcher
            })
        };
        let mut watcher: Option<usize> = enter(volunteers);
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
        if !self.edit(|roll| roll.remove(me) && !roll.sleepers.is_empty()) {
            return None;
        }
        fence(SeqCst);
        if any_work() { self.appoint() } else { None }
    }
}

impl Roll {
    /// Returns whether `carrier` was the watcher.
    fn remove(&mut self, carrier: usize) -> bool {
        if let Some(place) = self.sleepers.iter().rposition(|&sleeper| sleeper == carrier) {
            self.sleepers.remove(place);
        }
        self.watcher.take_if(|watcher| *watcher == carrier).is_some()
    }
}
