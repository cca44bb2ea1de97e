//! The one loop behind every call on a descriptor: try without blocking, wait, and try again.
//!
//! The caller supplies the attempt, and a [`Target`] that knows how to wait for an event. The loop
//! owns what is the same for all: the deadline, interrupts, and the waits that have no event.

use std::io;
use std::time::Duration;

use crate::sched::wait::{Cancel, Interrupted, OnSignal, Signal, Wait, check_interrupt};
use crate::sys::Deadline;

/// What a call takes from its thread's budget through `give_way`, so that a thread whose socket is
/// always ready still lets others run.
pub(crate) const COST: u32 = 16;

/// Pauses double from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Shutting down only the sending direction of a Unix socket, at either end, fails a blocking
/// write. But epoll has no event for that, so a waiting writer tries again this often.
const UNIX_WRITE_RETRY: Duration = Duration::from_millis(250);

/// When to repeat an attempt that would have blocked.
#[derive(Clone, Copy)]
pub(crate) enum Retry {
    OnEvent,
    /// The kernel has no event for what the call lacks.
    AfterPause,
}

/// Why a call ended before an attempt had finished it.
pub(crate) enum Stop {
    Cancelled(Cancel),
    Failed(io::Error),
}

impl From<Stop> for io::Error {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Cancelled(Cancel::TimedOut) => Self::from_raw_os_error(libc::EAGAIN),
            Stop::Cancelled(Cancel::Interrupted) => Interrupted::new().into(),
            Stop::Failed(error) => error,
        }
    }
}

#[cfg(feature = "intercept")]
impl Stop {
    /// What an intercepted call fails with. std would retry `EINTR`, so an interrupt is not that.
    pub(crate) fn errno(self) -> libc::c_int {
        match self {
            Self::Cancelled(Cancel::TimedOut) => libc::EAGAIN,
            Self::Cancelled(Cancel::Interrupted) => libc::ECANCELED,
            Self::Failed(error) => error.raw_os_error().unwrap_or(libc::EIO),
        }
    }
}

/// Whether a wait that was cut short owes that to a signal handler, and not to an interrupt.
fn was_signalled(wait: &Wait<'_>) -> bool {
    wait.on_signal != OnSignal::GoOn && !(wait.interruptible && check_interrupt().is_err())
}

/// What a call waits on.
pub(crate) trait Target {
    /// The deadline of the whole call, and whether an interrupt ends it. This is asked when the
    /// call first has to wait, so one that need not wait never pays for it.
    fn limits(&self) -> io::Result<Wait<'static>>;

    /// Waits for an event, which is no promise that the next attempt succeeds. With `None`, no event
    /// can be had, and the call pauses instead.
    fn wait(&mut self, wait: &Wait<'_>) -> Option<Result<(), Stop>>;

    /// The limit to which pauses grow.
    fn longest_pause(&self) -> Duration {
        LONGEST_PAUSE
    }

    /// Whether the call waits for room in a Unix socket.
    fn is_unix_write(&self) -> bool {
        false
    }

    /// Whether the call goes on after all, now that it has been interrupted.
    fn must_finish(&self) -> bool {
        false
    }
}

/// One call in progress.
pub(crate) struct Call<T> {
    pub(crate) target: T,
    /// The target's limits, once the call has had to wait.
    pub(crate) limits: Option<Wait<'static>>,
    /// Whether the time is up. One attempt always follows that, so a call never times out on data
    /// that its poller has yet to see.
    pub(crate) is_last: bool,
    /// The length of the last pause.
    pause: Duration,
}

impl<T: Target> Call<T> {
    #[inline]
    pub(crate) fn new(target: T) -> Self {
        Self { target, limits: None, is_last: false, pause: Duration::ZERO }
    }

    /// Repeats `attempt` until it gives the call's result, which may itself be an error.
    #[inline]
    pub(crate) fn run<R>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<R, Retry>,
    ) -> Result<R, Stop> {
        loop {
            match attempt(self) {
                Ok(result) => return Ok(result),
                Err(_) if self.is_last => return Err(Stop::Cancelled(Cancel::TimedOut)),
                Err(retry) => self.wait(retry)?,
            }
        }
    }

    fn wait(&mut self, retry: Retry) -> Result<(), Stop> {
        let is_late =
            |wait: &Wait<'_>| wait.deadline != Deadline::NEVER && wait.deadline <= Deadline::now();
        let limits = match &mut self.limits {
            // A stream of events that other threads use up must not keep the call from timing out.
            Some(limits) if is_late(limits) => {
                self.is_last = true;
                return Ok(());
            }
            Some(limits) => limits,
            first => first.insert(self.target.limits().map_err(Stop::Failed)?),
        };
        let woken = match retry {
            Retry::AfterPause => None,
            Retry::OnEvent if self.target.is_unix_write() => {
                self.target.wait(&limits.part(Deadline::after(UNIX_WRITE_RETRY)))
            }
            Retry::OnEvent => self.target.wait(limits),
        };
        let pause = || {
            self.pause = (self.pause * 2).clamp(SHORTEST_PAUSE, self.target.longest_pause());
            let part = limits.part(Deadline::after(self.pause));
            Signal::with(|signal| signal.wait(&part)).map_err(Stop::Cancelled)
        };
        match woken.unwrap_or_else(pause) {
            Err(Stop::Cancelled(Cancel::TimedOut)) => self.is_last = is_late(limits),
            Err(Stop::Cancelled(_)) if was_signalled(limits) => {
                return Err(Stop::Failed(io::Error::from_raw_os_error(libc::EINTR)));
            }
            Err(Stop::Cancelled(_)) if self.target.must_finish() => limits.interruptible = false,
            other => other?,
        }
        Ok(())
    }
}
