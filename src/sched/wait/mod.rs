//! How everything in the crate waits: one queue, one signal, and one loop around park.
//!
//! These waits neither take nor leave the user's permit. They work on virtual threads, pinned or
//! not, and on OS threads.

mod interrupted;
mod park_loop;
mod queue;
mod set;
mod signal;
mod wakeups;

pub(crate) use crate::sched::current::thread_id;
pub(crate) use crate::sched::give_way;
pub use interrupted::Interrupted;
#[cfg(feature = "intercept")]
pub(crate) use park_loop::sleep_as;
pub(crate) use park_loop::{check_interrupt, park, sleep};
pub(crate) use queue::{Locked, WaitQueue};
pub(crate) use set::WaitSet;
pub(crate) use signal::Signal;
pub(super) use wakeups::Wakeups;

use crate::sched::current;
use crate::sched::marks::Exposure;
use crate::sys::Deadline;
use crate::sys::atomic::AtomicU64;

/// Where a lock's word keeps the id of the thread that holds it.
pub(crate) const HOLDER_SHIFT: u32 = 8;

/// What a thread waits for, as a dump shows it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Blocker<'a> {
    Permit,
    Sleep,
    Join {
        thread: u64,
    },
    /// The end of every thread of the scope whose `Origin` is at this address.
    Scope {
        origin: usize,
    },
    Lock {
        kind: &'static str,
        address: usize,
        holder: Option<&'a AtomicU64>,
    },
    Socket {
        fd: i32,
        direction: &'static str,
    },
    Other(&'static str),
    /// Part of a longer wait, which is for `whole` and lasts until `deadline`.
    Part {
        whole: &'a Blocker<'a>,
        deadline: Deadline,
    },
}

/// What a wait is for, and what may cut it short.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait<'a> {
    pub(crate) blocker: Blocker<'a>,
    pub(crate) deadline: Deadline,
    pub(crate) interruptible: bool,
    pub(crate) on_signal: OnSignal,
}

/// What a wait does when its thread is sent a signal that has a handler. After a wait that may end,
/// the caller must call `signals::raise_held`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "intercept"), allow(dead_code, reason = "only libc's calls end"))]
pub(crate) enum OnSignal {
    GoOn,
    /// It ends as [`Cancel::Interrupted`].
    End,
    /// The same, and the call is made again if the handler was installed with `SA_RESTART`.
    EndUnlessRestarting,
}

impl<'a> Wait<'a> {
    #[inline]
    pub(crate) fn new(blocker: Blocker<'a>) -> Self {
        Self { blocker, deadline: Deadline::NEVER, interruptible: false, on_signal: OnSignal::GoOn }
    }

    #[inline]
    pub(crate) fn until(self, deadline: Deadline) -> Self {
        Self { deadline, ..self }
    }

    /// The part of this wait until `end`, after which the caller will look round and wait again.
    pub(crate) fn part(&self, end: Deadline) -> Wait<'_> {
        let limit = if self.interruptible { time_limit() } else { Deadline::NEVER };
        let deadline = self.deadline.min(limit);
        let blocker = Blocker::Part { whole: &self.blocker, deadline };
        Wait { blocker, deadline: self.deadline.min(end), ..*self }
    }

    #[inline]
    pub(crate) fn interruptible(self, interruptible: bool) -> Self {
        Self { interruptible, ..self }
    }

    #[cfg(feature = "intercept")]
    #[inline]
    pub(crate) fn on_signal(self, on_signal: OnSignal) -> Self {
        Self { on_signal, ..self }
    }
}

/// Why a wait ended without what it was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cancel {
    TimedOut,
    Interrupted,
}

/// The earliest of the time limits that would cut an interruptible wait of the caller's short.
#[inline]
pub(crate) fn time_limit() -> Deadline {
    let has_none = current::virtual_thread().is_some_and(|me| me.is_at_root());
    if has_none { Deadline::NEVER } else { Exposure::here().limit }
}

/// Whether a wait would keep the other anchored threads of the caller's carrier from running.
pub(crate) fn is_pinned() -> bool {
    current::virtual_thread().is_some_and(|me| !me.can_unmount())
}

/// Whether other threads are waiting for the caller's carrier, so that spinning would be a waste.
#[inline]
pub(crate) fn carrier_is_contended() -> bool {
    current::with_worker(|worker| worker.has_work()).unwrap_or(false)
}
