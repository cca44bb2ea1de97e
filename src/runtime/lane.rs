//! A queue of threads that any carrier could run, and how long they have been in it.
//!
//! Queueing a thread reads no clock: it only gives out a ticket. A thief notes the latest ticket
//! with the time, and on a later visit knows that everything before that ticket has waited so long.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::sched::{Control, RunQueue, Runnable, Thread};
use crate::sys::Deadline;

/// Tells which tickets are at least one period old.
pub(super) struct Mark {
    period: Duration,
    time: Deadline,
    ticket: u32,
    /// The ticket of the mark before.
    passed: u32,
}

impl Mark {
    pub(super) const fn new(period: Duration) -> Self {
        Self { period, time: Deadline::PAST, ticket: 0, passed: 0 }
    }

    /// Notes that `next` is the next ticket, if a period has gone by. Returns whether one has.
    pub(super) fn advance(&mut self, now: Deadline, next: u32) -> bool {
        let due: bool = now.since(self.time) >= self.period;
        if due {
            (self.passed, self.ticket, self.time) = (self.ticket, next, now);
        }
        due
    }

    pub(super) fn has_passed(&self, thread: &Control) -> bool {
        self.is_past(thread.ticket.get())
    }

    pub(super) fn is_past(&self, ticket: u32) -> bool {
        self.passed.wrapping_sub(ticket) as i32 > 0
    }
}

/// It must stay in place while it holds threads, as its address is its name.
pub(super) struct Lane(RunQueue);

impl Lane {
    pub(super) const fn new() -> Self {
        Self(RunQueue::new())
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    fn name(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    #[inline]
    pub(super) fn push(&mut self, runnable: Runnable, ticket: u32) {
        let thread: &Control = runnable.control();
        thread.ticket.set(ticket);
        if !thread.has_home() {
            thread.claimable_from.store(self.name(), Relaxed);
        }
        self.0.push(runnable);
    }

    #[inline]
    pub(super) fn front(&mut self) -> Option<&Control> {
        self.0.front()
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Runnable> {
        self.0.pop().inspect(|runnable| runnable.control().claimable_from.store(0, Relaxed))
    }

    /// Takes `thread` out, if it is here and has never been mounted.
    #[inline]
    pub(super) fn claim(&mut self, thread: &Thread) -> Option<Runnable> {
        let from = &thread.control().claimable_from;
        (from.load(Relaxed) == self.name()).then(|| {
            from.store(0, Relaxed);
            // SAFETY: only this lane writes its name, and it takes that back with the thread.
            unsafe { self.0.remove(thread) }
        })
    }

    /// Moves up to `most` threads from the front to `loot`, for as long as `wanted` agrees.
    pub(super) fn give_up(
        &mut self,
        most: usize,
        loot: &RunQueue,
        wanted: impl Fn(&Control) -> bool,
    ) -> usize {
        let mut count: usize = 0;
        while count < most && self.front().is_some_and(&wanted) {
            let runnable: Runnable = self.pop().expect("there is a front");
            runnable.control().placed.set(true);
            loot.push(runnable);
            count += 1;
        }
        count
    }

    pub(super) fn threads(&mut self) -> impl Iterator<Item = Thread> {
        self.0.threads()
    }
}
