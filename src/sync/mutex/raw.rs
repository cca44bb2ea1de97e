//! Mutual exclusion without the data: one word and a line of waiters.
//!
//! A running thread may take the lock ahead of those in line, since handing it to a parked thread
//! would cost a switch for every critical section. Two rules keep that cheap and fair:
//!
//! 1. Only the first in line is woken, and nobody else until it has had its try (`WOKEN`). An
//!    unlock in between is as cheap as an uncontended one.
//! 2. If it loses it goes back to the front. Once it has been losing for [`PATIENCE`], the lock is
//!    kept for it (`RESERVED`). The clock starts at its first loss, not at its arrival: in a long
//!    line everybody has waited long, and every unlock would become a hand-over.
//!
//! The flags other than `LOCKED` change only while the queue is locked.

use std::sync::atomic::AtomicU8 as Hint;
use std::time::Duration;
use std::{hint, ptr};

use crate::sched::wait::{Blocker, Cancel, HOLDER_SHIFT, Wait, WaitQueue};
use crate::sched::wait::{carrier_is_contended, is_pinned, thread_id};
use crate::sched::{Clock, clock, custom};
use crate::sync::wait_mode::WaitMode;
use crate::sys::atomic::AtomicU64;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::{Deadline, const_fn};

/// Somebody holds the lock, and the bits from `HOLDER_SHIFT` up say who.
const LOCKED: u64 = 1;
/// The line may have waiters. It is clear only if there are none.
const QUEUED: u64 = 2;
/// A waiter has been taken out of the line and has yet to try for the lock.
const WOKEN: u64 = 4;
/// Only the waiter that set this, or a pinned one, may take the lock. It is first in line, or woken.
const RESERVED: u64 = 8;

const LINE: usize = 0;

/// Long enough that hand-overs, which may wake another carrier, take about a hundredth of a busy
/// lock's time. Where a run must repeat exactly, under loom or in a simulation, one loss is enough.
const PATIENCE: Duration = Duration::from_micros(if MODELLED { 0 } else { 500 });
/// The longest that a pinned thread stands in line between two looks at the lock.
const LONGEST_RECHECK: Duration = Duration::from_millis(16);
/// Looks at a held lock before parking, with twice the pause each time: about a microsecond.
const SPINS: u32 = if MODELLED { 0 } else { 5 };
const MODELLED: bool = cfg!(all(test, parkway_loom));

pub(in crate::sync) struct RawMutex {
    state: AtomicU64,
    /// The flags that the free lock had when it was last taken. Guessing the word from this spares
    /// a load that would have to wait for the last unlock to finish.
    usual: Hint,
    queue: WaitQueue<()>,
}

/// What a thread added to the word to take the lock, and gives back to release it.
#[derive(Clone, Copy)]
#[must_use]
pub(in crate::sync) struct Hold(u64);

impl Hold {
    #[inline]
    fn by_this_thread() -> Self {
        Self(thread_id() << HOLDER_SHIFT | LOCKED)
    }
}

/// For a waiter that has been woken, and may have lost the lock again.
#[inline]
fn is_out_of_patience(first_loss: &mut Option<Deadline>) -> bool {
    let now = Deadline::now();
    now.since(*first_loss.get_or_insert(now)) >= PATIENCE || custom::is_simulated()
}

impl RawMutex {
    const_fn! {
        pub(in crate::sync) const fn new() -> Self {
            Self { state: AtomicU64::new(0), usual: Hint::new(0), queue: WaitQueue::new(()) }
        }
    }

    /// Describes a wait for this lock to a dump.
    pub(in crate::sync) fn blocker(&self, kind: &'static str) -> Blocker<'_> {
        Blocker::Lock { kind, address: ptr::from_ref(self).addr(), holder: Some(&self.state) }
    }

    #[inline]
    pub(in crate::sync) fn try_lock(&self) -> Option<Hold> {
        let hold = Hold::by_this_thread();
        self.take(hold).map(|_| hold)
    }

    /// Takes the lock if it is free for anyone, and returns the word as it was.
    #[inline]
    fn take(&self, hold: Hold) -> Option<u64> {
        let take = |state| (state & (LOCKED | RESERVED) == 0).then_some(state | hold.0);
        // Acquire pairs with the release in `unlock`.
        self.state.fetch_update(Acquire, Relaxed, take).ok()
    }

    #[inline]
    pub(in crate::sync) fn lock(&self, kind: &'static str, mode: WaitMode) -> Result<Hold, Cancel> {
        let (hold, guess) = (Hold::by_this_thread(), u64::from(self.usual.load(Relaxed)));
        // Acquire pairs with the release in `unlock`.
        match self.state.compare_exchange(guess, guess | hold.0, Acquire, Relaxed) {
            Ok(_) => Ok(hold),
            Err(_) => self.contend(kind, mode),
        }
    }

    fn guess_again(&self) -> Option<Hold> {
        let hold = Hold::by_this_thread();
        self.usual.store(self.take(hold)? as u8, Relaxed);
        Some(hold)
    }

    #[cold]
    fn contend(&self, kind: &'static str, mode: WaitMode) -> Result<Hold, Cancel> {
        if let Some(hold) = self.guess_again().or_else(|| self.spin()) {
            return Ok(hold);
        }
        let wait = mode.wait_for(self.blocker(kind));
        if is_pinned() { self.wait_pinned(wait) } else { self.wait_in_line(wait) }
    }

    /// The waiter whose turn it is may be anchored to the carrier that this thread blocks, and then
    /// never comes. So this one leaves the line now and then, and takes the lock if nobody holds it.
    fn wait_pinned(&self, wait: Wait<'_>) -> Result<Hold, Cancel> {
        let hold = Hold::by_this_thread();
        let take = |state| (state & LOCKED == 0).then_some(state | hold.0);
        let mut recheck = PATIENCE;
        loop {
            let now = clock::now_beside(wait.deadline, Clock::current().as_ref());
            let end = wait.deadline.min(now.plus(recheck));
            match self.wait_in_line(wait.part(end)) {
                // Acquire pairs with the release in `unlock`.
                Err(_) if self.state.fetch_update(Acquire, Relaxed, take).is_ok() => {
                    return Ok(hold);
                }
                Err(Cancel::TimedOut) if end < wait.deadline => {
                    recheck = LONGEST_RECHECK.min(recheck * 2)
                }
                outcome => return outcome,
            }
        }
    }

    #[inline]
    fn wait_in_line(&self, wait: Wait<'_>) -> Result<Hold, Cancel> {
        let hold = Hold::by_this_thread();
        // Which of `WOKEN` and `RESERVED` stand for this thread.
        let mut mine: u64 = 0;
        let mut first_loss: Option<Deadline> = None;
        loop {
            let starving = mine != 0 && is_out_of_patience(&mut first_loss);
            let reserve = if starving { RESERVED } else { 0 };
            let is_free = |state: u64| state & (LOCKED | RESERVED) & !mine == 0;

            let queue = self.queue.lock();
            // Acquire pairs with the release in `unlock`.
            let (Ok(before) | Err(before)) = self.state.fetch_update(Acquire, Relaxed, |state| {
                Some(state & !mine | if is_free(state) { hold.0 } else { QUEUED | reserve })
            });
            if is_free(before) {
                return Ok(hold);
            }
            let outcome = match mine {
                0 => queue.wait(LINE, &mut (), &wait),
                _ => queue.wait_first(LINE, &mut (), &wait),
            };
            if let Err(cancel) = outcome {
                if starving {
                    self.wake_first(RESERVED);
                }
                return Err(cancel);
            }
            mine = WOKEN | reserve;
        }
    }

    /// Waits a moment for a holder on another core, unless others are in line or need the carrier.
    #[inline(never)]
    fn spin(&self) -> Option<Hold> {
        (0..SPINS)
            .take_while(|_| self.state.load(Relaxed) & (QUEUED | WOKEN) == 0)
            .take_while(|_| !carrier_is_contended())
            .find_map(|round| {
                (0..2 << round).for_each(|_| hint::spin_loop());
                self.try_lock()
            })
    }

    /// Releases the lock. `hold` is what taking it returned.
    #[inline]
    pub(in crate::sync) fn unlock(&self, hold: Hold) {
        // Release pairs with the acquires that take the lock.
        if self.state.fetch_sub(hold.0, Release) & (QUEUED | WOKEN) == QUEUED {
            self.wake_first(0);
        }
    }

    /// Clears the flags in `withdrawn`, then wakes the first waiter unless the lock has been taken
    /// or another waiter woken, which passes that duty on.
    #[cold]
    fn wake_first(&self, withdrawn: u64) {
        let mut queue = self.queue.lock();
        if withdrawn != 0 {
            self.state.fetch_and(!withdrawn, Relaxed);
        }
        if !queue.has_waiters(LINE) {
            self.state.fetch_and(!QUEUED, Relaxed);
            return;
        }
        let claim = |state| (state & (LOCKED | WOKEN) == 0).then_some(state | WOKEN);
        if self.state.fetch_update(Relaxed, Relaxed, claim).is_ok() {
            queue.notify_one(LINE);
        }
    }
}
