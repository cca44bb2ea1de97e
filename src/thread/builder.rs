//! Configuring a thread before it starts.

use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::{fmt, io};

use super::{JoinHandle, Thread};
use crate::runtime::{self, Destination, Options};
use crate::sched::{self, Joiner, Runnable, Scheduler};

/// Configures a new virtual thread.
///
/// ```
/// use parkway::thread;
///
/// let builder = thread::Builder::new().name("parser".into()).stack_size(4 << 20);
/// let handle = builder.spawn(|| thread::current().name().map(str::to_owned))?;
/// assert_eq!(handle.join().unwrap().as_deref(), Some("parser"));
/// # std::io::Result::Ok(())
/// ```
#[derive(Default)]
#[must_use = "a builder does nothing until it spawns"]
pub struct Builder {
    pub(crate) options: Options,
}

impl UnwindSafe for Builder {}
impl RefUnwindSafe for Builder {}

impl Builder {
    /// A thread with no name, that inherits everything else.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the thread, for dumps, warnings and overflow reports.
    ///
    /// # Panics
    /// If the name holds a NUL, which std's would not take either.
    #[track_caller]
    pub fn name(mut self, name: String) -> Self {
        assert!(!name.contains('\0'), "a thread's name may not hold a NUL");
        self.options.name = Some(name);
        self
    }

    /// The least size of the thread's stack in bytes, up to 1 GiB. No stack is smaller than 64 KiB,
    /// and only the pages that are touched take memory. The default is the runtime's.
    ///
    /// In an unoptimised build, parkway's own frames may take about 1.5 KiB of it.
    pub fn stack_size(mut self, size: usize) -> Self {
        self.options.stack_size = Some(size);
        self
    }

    /// Whether the thread roams. The default is as its parent does, or else as the runtime says.
    /// A program that relies on either kind must ask for it, here or of the runtime.
    ///
    /// A roaming thread has its own `std::thread_local!`s, `errno` and panic count, and can go on
    /// with another carrier after any park. An anchored thread is cheaper, and shares those with
    /// the other threads of its carrier.
    ///
    /// Roaming needs glibc 2.34 or later, linked dynamically. Elsewhere the spawn fails with
    /// `Unsupported`, and says why.
    pub fn roaming(mut self, roaming: bool) -> Self {
        self.options.roaming = Some(roaming);
        self
    }

    /// Has `scheduler` run the thread and its descendants, in place of a runtime.
    pub fn scheduler(mut self, scheduler: Arc<dyn Scheduler>) -> Self {
        self.options.scheduler = Some(scheduler);
        self
    }

    /// Starts the thread.
    ///
    /// # Errors
    /// If the stack size is over the limit, the process is out of address space or mappings, the
    /// default runtime cannot start, or the thread is to roam and that is `Unsupported` here. The
    /// message names the cause, and other threads are not affected.
    #[inline]
    #[track_caller]
    pub fn spawn<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: nothing is borrowed.
        unsafe { self.spawn_unchecked(f) }
    }

    /// As [`spawn`](Self::spawn), but lets the thread borrow.
    ///
    /// # Safety
    /// What `f` and its result borrow must outlive the thread. A thread that its scheduler has
    /// [abandoned](Runnable) in mid-run never gives its borrows back, even though `join` returns.
    #[inline]
    #[track_caller]
    pub unsafe fn spawn_unchecked<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send,
        T: Send,
    {
        // SAFETY: the caller's promise.
        unsafe { runtime::spawn(self.options, Location::caller(), f) }.map(JoinHandle::new)
    }

    /// Makes the thread, but leaves it [`New`](super::State::New) until it is started.
    ///
    /// # Errors
    /// As for [`spawn`](Self::spawn).
    #[track_caller]
    pub fn unstarted<F, T>(self, f: F) -> io::Result<Unstarted<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (spec, destination) = runtime::prepare(self.options, Location::caller())?;
        // SAFETY: nothing is borrowed.
        let (runnable, joiner) = unsafe { sched::create(spec, f) };
        Ok(Unstarted { runnable, joiner, destination: destination.detach() })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.options.name)
            .field("stack_size", &self.options.stack_size)
            .field("roaming", &self.options.roaming)
            .finish_non_exhaustive()
    }
}

/// A thread that has been made but not started. Dropping it drops the closure.
///
/// It can be unparked and interrupted already. Its runtime does not wait for it.
#[must_use = "the thread does not run until it is started"]
pub struct Unstarted<T> {
    runnable: Runnable,
    joiner: Joiner<T>,
    destination: Destination,
}

impl<T> Unstarted<T> {
    /// The thread.
    #[must_use]
    pub fn thread(&self) -> &Thread {
        self.joiner.thread()
    }

    /// Starts the thread, on the runtime or scheduler that it was made for.
    ///
    /// # Errors
    /// If that runtime has shut down since.
    pub fn start(self) -> io::Result<JoinHandle<T>> {
        self.destination.start(self.runnable).map(|()| JoinHandle::new(self.joiner))
    }
}

impl<T> fmt::Debug for Unstarted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Unstarted").field(self.thread()).finish()
    }
}
