//! What all locks and channels share: how long a call waits, and yielding in calls that do not.

use std::time::Duration;

use crate::sched::wait::{Blocker, Wait, give_way};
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
        Self::Until(Deadline::after(timeout))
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
