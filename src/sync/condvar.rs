//! Waiting for a condition on a value in a mutex.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{LockResult, PoisonError};
use std::time::Duration;

use super::MutexGuard;
use super::wait_mode::{WaitMode, switch_point};
use crate::sched::wait::{Blocker, Signal, WaitQueue};
use crate::sys::const_fn;
use crate::thread::Interrupted;

const LINE: usize = 0;

/// Lets threads wait until a value in a [`Mutex`](super::Mutex) changes: the counterpart of
/// [`std::sync::Condvar`].
///
/// Waiters are notified in the order they came, and a notification is never spent on one that
/// reports a timeout or an interrupt. Another thread may take the mutex before the notified one
/// does, so check the condition in a loop, as [`wait_while`](Self::wait_while) does.
///
/// Every wait returns with the mutex locked, and with an error if the mutex is poisoned.
///
/// ```
/// use parkway::sync::{Condvar, Mutex};
///
/// static READY: Mutex<bool> = Mutex::new(false);
/// static CHANGED: Condvar = Condvar::new();
///
/// parkway::thread::spawn(|| {
///     *READY.lock().unwrap() = true;
///     CHANGED.notify_one();
/// });
/// assert!(*CHANGED.wait_while(READY.lock().unwrap(), |ready| !*ready).unwrap());
/// ```
pub struct Condvar {
    queue: WaitQueue<()>,
}

impl UnwindSafe for Condvar {}
impl RefUnwindSafe for Condvar {}

/// Whether a timed wait on a [`Condvar`] ran out of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// True if the wait ended because its time was up.
    #[must_use]
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    const_fn! {
        /// Makes a condition variable with no waiters.
        #[must_use]
        #[inline]
        pub const fn new() -> Self {
            Self { queue: WaitQueue::new(()) }
        }
    }

    /// Unlocks the mutex and waits for a notification, missing none in between.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        map(self.wait_once(guard, WaitMode::Forever), |(guard, _)| guard)
    }

    /// Waits for as long as `condition` holds. It is called with the mutex locked.
    pub fn wait_while<'a, T, F>(
        &self,
        guard: MutexGuard<'a, T>,
        condition: F,
    ) -> LockResult<MutexGuard<'a, T>>
    where
        F: FnMut(&mut T) -> bool,
    {
        map(self.wait_out(guard, WaitMode::Forever, condition), |(guard, _)| guard)
    }

    /// Like [`wait`](Self::wait), but stops waiting for a notification after `timeout`.
    pub fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        map(self.wait_once(guard, WaitMode::after(timeout)), timed)
    }

    /// Like [`wait_timeout`](Self::wait_timeout), in milliseconds. The flag is false on a timeout.
    #[deprecated(note = "use `wait_timeout`")]
    pub fn wait_timeout_ms<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        ms: u32,
    ) -> LockResult<(MutexGuard<'a, T>, bool)> {
        self.wait_once(guard, WaitMode::after(Duration::from_millis(ms.into())))
    }

    /// Like [`wait_while`](Self::wait_while), for at most `timeout` in all. It reports a timeout
    /// only if `condition` still holds.
    pub fn wait_timeout_while<'a, T, F>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
        condition: F,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)>
    where
        F: FnMut(&mut T) -> bool,
    {
        map(self.wait_out(guard, WaitMode::after(timeout), condition), timed)
    }

    /// Like [`wait`](Self::wait), but stops waiting for a notification if this thread is
    /// interrupted. The guard comes back either way.
    pub fn wait_interruptibly<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
    ) -> LockResult<(MutexGuard<'a, T>, Result<(), Interrupted>)> {
        map(self.wait_once(guard, WaitMode::Interruptible), interruptible)
    }

    /// Like [`wait_while`](Self::wait_while), but gives up if this thread is interrupted. It
    /// reports the interrupt only if `condition` still holds.
    pub fn wait_while_interruptibly<'a, T, F>(
        &self,
        guard: MutexGuard<'a, T>,
        condition: F,
    ) -> LockResult<(MutexGuard<'a, T>, Result<(), Interrupted>)>
    where
        F: FnMut(&mut T) -> bool,
    {
        map(self.wait_out(guard, WaitMode::Interruptible, condition), interruptible)
    }

    /// Wakes the thread that has waited longest, if any waits.
    pub fn notify_one(&self) {
        switch_point();
        self.queue.lock().notify_one(LINE);
    }

    /// Wakes every thread that waits.
    pub fn notify_all(&self) {
        switch_point();
        self.queue.lock().notify_all(LINE);
    }

    /// The flag says whether a notification came.
    fn wait_once<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        mode: WaitMode,
    ) -> LockResult<(MutexGuard<'a, T>, bool)> {
        switch_point();
        let wait = mode.wait_for(Blocker::Other("a notification on a Condvar"));
        let (relock, notified) = Signal::with(|signal| {
            self.queue.lock().enqueue(LINE, &mut (), signal, || {
                let relock = MutexGuard::suspend(guard);
                // A notification may still come after a cancellation, so the queue has the last word.
                let _ = signal.wait(&wait);
                relock
            })
        });
        map(relock(), |guard| (guard, notified))
    }

    /// The flag says whether `condition` stopped holding.
    fn wait_out<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        mode: WaitMode,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> LockResult<(MutexGuard<'a, T>, bool)> {
        let mut in_time = true;
        while condition(&mut guard) {
            if !in_time {
                return Ok((guard, false));
            }
            (guard, in_time) = self.wait_once(guard, mode)?;
        }
        Ok((guard, true))
    }
}

fn map<T, U>(result: LockResult<T>, change: impl FnOnce(T) -> U) -> LockResult<U> {
    match result {
        Ok(value) => Ok(change(value)),
        Err(error) => Err(PoisonError::new(change(error.into_inner()))),
    }
}

fn timed<G>((guard, finished): (G, bool)) -> (G, WaitTimeoutResult) {
    (guard, WaitTimeoutResult(!finished))
}

fn interruptible<G>((guard, finished): (G, bool)) -> (G, Result<(), Interrupted>) {
    (guard, if finished { Ok(()) } else { Err(Interrupted::new()) })
}

impl Default for Condvar {
    fn default() -> Self {
        Self::new()
    }
}

opaque_debug!(Condvar);
