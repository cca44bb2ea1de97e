//! Waiting for a thread's result, from a thread or from async code.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::thread::Result;
use std::time::Duration;

use super::{Joiner, Thread, clock};
use crate::sys::Deadline;

/// The right to a thread's result. Dropping it lets the thread run on, detached.
///
/// Async code can `.await` it, on any executor.
pub struct JoinHandle<T>(Joiner<T>);

impl<T> JoinHandle<T> {
    #[inline]
    pub(crate) fn new(joiner: Joiner<T>) -> Self {
        Self(joiner)
    }

    /// The thread.
    #[must_use]
    pub fn thread(&self) -> &Thread {
        self.0.thread()
    }

    /// Whether the thread has ended, so that [`join`](Self::join) would not wait.
    #[must_use]
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// Waits until the thread has ended and its thread-local values have been dropped.
    ///
    /// # Errors
    /// The payload of the thread's panic, or a `&str` if its scheduler
    /// [abandoned](crate::Runnable) it.
    ///
    /// # Panics
    /// If a thread joins itself.
    #[inline]
    pub fn join(self) -> Result<T> {
        self.0.join()
    }

    /// As [`join`](Self::join), but waits no longer than `timeout`.
    ///
    /// # Errors
    /// Gives the handle back if the thread has not ended in time.
    pub fn join_timeout(self, timeout: Duration) -> std::result::Result<Result<T>, Self> {
        self.0.try_join(clock::after(timeout), false).map_err(Self)
    }

    /// As [`join`](Self::join), but stops waiting if the caller is [interrupted](Thread::interrupt).
    ///
    /// # Errors
    /// Gives the handle back if the caller is interrupted and the thread has not ended.
    pub fn join_interruptibly(self) -> std::result::Result<Result<T>, Self> {
        self.0.try_join(Deadline::NEVER, true).map_err(Self)
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").finish_non_exhaustive()
    }
}

impl<T> IntoFuture for JoinHandle<T> {
    type Output = Result<T>;
    type IntoFuture = JoinFuture<T>;

    fn into_future(self) -> JoinFuture<T> {
        JoinFuture(self.0)
    }
}

/// What awaiting a [`JoinHandle`] polls. Dropping it lets the thread run on, detached.
#[must_use = "futures do nothing unless they are awaited"]
pub struct JoinFuture<T>(Joiner<T>);

impl<T> Future for JoinFuture<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.poll(context.waker())
    }
}

impl<T> fmt::Debug for JoinFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinFuture").finish_non_exhaustive()
    }
}
