//! What all locks and channels share: how long a call waits, and yielding in calls that do not.

use std::time::Duration;

use crate::sched::wait::{Blocker, Cancel, Interrupted, Wait, check_interrupt, give_way};
use crate::sched::{clock, spend};
use crate::sys::Deadline;

/// The one thing in which a call differs from its `_timeout` and `_interruptibly` variants.
#[derive(Clone, Copy)]
pub(super) enum WaitMode {
    Forever,
    Until(Deadline),
    Interruptible,
}

impl WaitMode {
    pub(super) fn after(timeout: Duration) -> Self {
        Self::Until(clock::after(timeout))
    }

    #[inline]
    pub(super) fn wait_for(self, blocker: Blocker<'_>) -> Wait<'_> {
        let wait = Wait::new(blocker);
        match self {
            Self::Forever => wait,
            Self::Until(deadline) => wait.until(deadline),
            Self::Interruptible => wait.interruptible(true),
        }
    }
}

/// The outcome of a wait under [`WaitMode::Forever`], which nothing cancels.
#[inline]
pub(super) fn uncancelled<T, E>(outcome: Result<T, E>) -> T {
    outcome.unwrap_or_else(|_| unreachable!("a wait with no deadline was cancelled"))
}

/// Yields once in about a thousand calls. Nothing preempts a virtual thread, so one that polls a
/// lock or a channel would otherwise never let the thread that it waits for run.
#[inline]
pub(super) fn maybe_yield() {
    give_way(1);
}

/// Yields only for a scheduler that [switches at every call](crate::Scheduler::switches_at_every_call),
/// whose threads have no budget. It is for the calls that no loop polls.
#[inline]
pub(super) fn switch_point() {
    give_way(0);
}

/// [`maybe_yield`], then `take`, which takes a lock, and then a [`switch_point`], so that other
/// threads can find the lock held. The one branch serves both.
#[inline(always)]
pub(super) fn locking<R>(take: impl FnOnce() -> R) -> R {
    #[cold]
    #[inline(never)]
    fn with_budget_spent<R>(take: impl FnOnce() -> R) -> R {
        switch_point();
        let taken = take();
        switch_point();
        taken
    }

    if spend(1) { with_budget_spent(take) } else { take() }
}

/// As [`locking`], but fails if the caller is interrupted before or during `take`.
pub(super) fn locking_interruptibly<R>(
    take: impl FnOnce(WaitMode) -> Result<R, Cancel>,
) -> Result<R, Interrupted> {
    locking(|| {
        check_interrupt()?;
        take(WaitMode::Interruptible).map_err(|_| Interrupted::new())
    })
}
