//! What may end a wait before it has what it waits for, and a run of calls that never wait.

use std::time::Duration;

use crate::sched::wait::{Blocker, Wait, give_way};
use crate::sys::Deadline;

/// The one thing in which a call differs from its timed and interruptible twins.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    None,
    Until(Deadline),
    Interrupt,
}

impl Limit {
    pub(super) fn after(timeout: Duration) -> Self {
        Self::Until(Deadline::after(timeout))
    }

    #[inline]
    pub(super) fn wait_for(self, blocker: Blocker<'_>) -> Wait<'_> {
        let wait = Wait::new(blocker);
        match self {
            Self::None => wait,
            Self::Until(deadline) => wait.until(deadline),
            Self::Interrupt => wait.interruptible(true),
        }
    }
}

/// The outcome of a wait under [`Limit::None`], which nothing cancels.
#[inline]
pub(super) fn unlimited<T, E>(outcome: Result<T, E>) -> T {
    outcome.unwrap_or_else(|_| unreachable!("a wait without a limit was cancelled"))
}

/// Yields once in about a thousand calls. Nothing preempts a virtual thread, so one that polls a
/// lock or a channel would otherwise never let the thread that it waits for run.
#[inline]
pub(super) fn share_carrier() {
    give_way(1);
}
