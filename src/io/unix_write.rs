//! Waiting for room in a Unix socket.
//!
//! A shutdown of only that direction, at either end, fails a blocking write. But `poll` has no flag
//! for it, so epoll sends no event, and the writer has to try again from time to time.

use std::time::Duration;

use crate::sched::wait::Wait;
use crate::sys::Deadline;

const RECHECK: Duration = Duration::from_millis(250);

/// The part of `wait` until the next try.
pub(crate) fn stint<'a>(wait: &'a Wait<'_>) -> Wait<'a> {
    wait.stint(Deadline::after(RECHECK))
}
