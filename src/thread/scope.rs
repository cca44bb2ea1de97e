//! Threads that borrow.

use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe, RefUnwindSafe};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::{Builder, JoinHandle, Result, Thread};
use crate::sched::wait::{Blocker, Wait, WaitQueue};
use crate::sched::{Header, Origin, Supervisor};
use crate::sys::abort_on_panic;

#[derive(Default)]
struct Count {
    running: usize,
    unseen_panic: bool,
}

/// On the heap, since the last thread still uses it after the scope may have returned.
struct Threads(WaitQueue<Count>, Origin);

impl Supervisor for Threads {
    fn adopt(&self, _thread: &Thread) {
        self.0.lock().running += 1;
    }

    fn ended(&self, _thread: &Header) {
        let mut count = self.0.lock();
        count.running -= 1;
        if count.running == 0 {
            count.notify_all(0);
        }
    }

    fn panic_went_unseen(&self) {
        self.0.lock().unseen_panic = true;
    }

    fn origin(&self) -> &Origin {
        &self.1
    }
}

impl Threads {
    /// Returns whether one of them panicked and was not joined.
    fn wait_for_all(&self) -> bool {
        loop {
            let count = self.0.lock();
            if count.running == 0 {
                return count.unseen_panic;
            }
            // Nothing cancels this wait.
            let _ = count.wait(0, &mut (), &Wait::new(Blocker::Scope { origin: self.1.address() }));
        }
    }
}

/// Spawns threads that may borrow whatever outlives the call of [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    threads: Arc<Threads>,
    /// Both lifetimes are invariant, or a thread could be given a shorter one than the scope's.
    _lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl RefUnwindSafe for Scope<'_, '_> {}

/// Calls `f` with a [`Scope`], and returns when all threads that were spawned in it have ended.
///
/// An interrupt does not cut the wait short.
///
/// # Panics
/// If `f` does, or if a thread panicked and was not joined. One that its scheduler dropped before
/// it began counts as having panicked.
///
/// ```
/// let mut halves = [vec![3, 1, 2], vec![9, 7, 8]];
/// parkway::thread::scope(|scope| {
///     for half in &mut halves {
///         scope.spawn(|| half.sort());
///     }
/// });
/// assert_eq!(halves.concat(), [1, 2, 3, 7, 8, 9]);
/// ```
#[track_caller]
pub fn scope<'env, F, T>(f: F) -> T
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
{
    let threads = Arc::new(Threads(WaitQueue::new(Count::default()), Origin::here(None)));
    let scope = Scope { threads, _lifetimes: PhantomData };
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| f(&scope)));
    let unseen_panic = abort_on_panic(
        "thread::scope was unwound while its threads still borrowed from it",
        || scope.threads.wait_for_all(),
    );
    let value = outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
    assert!(!unseen_panic, "a scoped thread panicked");
    value
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a virtual thread that the scope will wait for.
    ///
    /// # Panics
    /// If the thread cannot be made. [`Builder::spawn_scoped`] returns that as an error.
    #[track_caller]
    pub fn spawn<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        super::spawned(Builder::new().spawn_scoped(self, f))
    }
}

impl Builder {
    /// Starts the thread in `scope`, so that it may borrow.
    ///
    /// # Errors
    /// As for [`spawn`](Self::spawn).
    #[track_caller]
    pub fn spawn_scoped<'scope, 'env, F, T>(
        mut self,
        scope: &'scope Scope<'scope, 'env>,
        f: F,
    ) -> io::Result<ScopedJoinHandle<'scope, T>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        self.options.supervisor = Some(scope.threads.clone());
        // SAFETY: `scope` does not return until the supervisor has been told that the thread has
        // ended, and the handle cannot outlive it.
        unsafe { self.spawn_unchecked(f) }.map(ScopedJoinHandle::new)
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let running = self.threads.0.lock().running;
        f.debug_struct("Scope").field("num_running_threads", &running).finish_non_exhaustive()
    }
}

/// The right to the result of a thread in a [`Scope`].
pub struct ScopedJoinHandle<'scope, T> {
    handle: JoinHandle<T>,
    _scope: PhantomData<&'scope ()>,
}

impl<T> ScopedJoinHandle<'_, T> {
    fn new(handle: JoinHandle<T>) -> Self {
        Self { handle, _scope: PhantomData }
    }

    /// The thread.
    #[must_use]
    pub fn thread(&self) -> &Thread {
        self.handle.thread()
    }

    /// Whether the thread has ended, so that [`join`](Self::join) would not wait.
    #[must_use]
    pub fn is_finished(&self) -> bool {
        self.handle.is_finished()
    }

    /// As [`JoinHandle::join`]. A panic that comes out here does not make
    /// the scope panic.
    pub fn join(self) -> Result<T> {
        self.handle.join()
    }

    /// As [`JoinHandle::join_timeout`].
    pub fn join_timeout(self, timeout: Duration) -> std::result::Result<Result<T>, Self> {
        self.handle.join_timeout(timeout).map_err(Self::new)
    }

    /// As [`JoinHandle::join_interruptibly`].
    pub fn join_interruptibly(self) -> std::result::Result<Result<T>, Self> {
        self.handle.join_interruptibly().map_err(Self::new)
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedJoinHandle").finish_non_exhaustive()
    }
}
