//! Reaching a runtime without owning it.

use std::fmt;
use std::panic::{self, Location, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::thread::Result as Outcome;

use super::{Metrics, Options, global, spawn};
use crate::sched::{JoinHandle, Joiner, Sched};
use crate::sys;

/// A reference to a runtime, for a library or an OS thread that is to start threads there.
///
/// It comes from [`Runtime::handle`](super::Runtime::handle) or [`Handle::current`]. It does not
/// keep the runtime from shutting down, and after that it can start no thread.
///
/// ```
/// let runtime = parkway::Runtime::builder().carriers(1).build()?;
/// let handle = runtime.handle();
/// let outsider = std::thread::spawn(move || handle.run(|| parkway::thread::current().is_virtual()));
/// assert!(outsider.join().unwrap());
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Handle {
    pub(crate) sched: Arc<Sched>,
}

impl UnwindSafe for Handle {}
impl RefUnwindSafe for Handle {}

impl Handle {
    /// The caller's runtime. For a caller that has none it is the default one, which this starts.
    ///
    /// # Panics
    /// If the default runtime cannot start.
    #[must_use]
    #[track_caller]
    pub fn current() -> Self {
        global::callers_sched().map_or_else(Self::global, |sched| Self { sched })
    }

    #[track_caller]
    pub(super) fn global() -> Self {
        match global::default_runtime() {
            Ok(sched) => Self { sched: sched.clone() },
            Err(error) => panic!("failed to start the default runtime: {error}"),
        }
    }

    /// Calls `f` on a new virtual thread, waits for it, and returns its value. `f` may borrow.
    ///
    /// # Panics
    /// If `f` does, if the thread cannot be made, or if the runtime has shut down.
    #[track_caller]
    pub fn run<F, T>(&self, f: F) -> T
    where
        F: FnOnce() -> T + Send,
        T: Send,
    {
        // SAFETY: it joins.
        unsafe { run_with(self.options(), Location::caller(), f, Joiner::join) }
    }

    /// Starts a virtual thread on the runtime, from any thread.
    ///
    /// # Panics
    /// If the thread cannot be made, or the runtime has shut down. To get that as an error, or to
    /// name the thread, use [`Builder::runtime`](crate::thread::Builder::runtime).
    #[track_caller]
    pub fn spawn<F, T>(&self, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: nothing is borrowed.
        JoinHandle::new(unsafe { start(self.options(), Location::caller(), f) })
    }

    /// Counts the runtime's threads, stacks and OS threads.
    #[must_use]
    pub fn metrics(&self) -> Metrics {
        Metrics::of(&self.sched)
    }

    pub(super) fn options(&self) -> Options {
        Options { runtime: Some(self.sched.clone()), ..Options::default() }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("carriers", &self.sched.carriers.len())
            .finish_non_exhaustive()
    }
}

/// Calls `f` on a new thread of the runtime that `options` names.
///
/// # Safety
/// `join` joins the thread.
#[track_caller]
pub(super) unsafe fn run_with<T: Send>(
    options: Options,
    caller: &'static Location<'static>,
    f: impl FnOnce() -> T + Send,
    join: impl FnOnce(Joiner<T>) -> Outcome<T>,
) -> T {
    debug_assert!(options.runtime.is_some() && options.scheduler.is_none());
    // SAFETY: the join returns only when the thread has ended, since a runtime abandons none.
    let joiner = unsafe { start(options, caller, f) };
    // The thread's panic comes back as a value. Unwinding would free what it borrows.
    sys::abort_on_panic("`run` could not wait for its thread", || join(joiner))
        .unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// # Safety
/// As for [`spawn()`].
#[track_caller]
unsafe fn start<T: Send>(
    options: Options,
    caller: &'static Location<'static>,
    f: impl FnOnce() -> T + Send,
) -> Joiner<T> {
    // SAFETY: the caller's promise.
    match unsafe { spawn(options, caller, f) } {
        Ok(joiner) => joiner,
        Err(error) => panic!("failed to spawn thread: {error}"),
    }
}
