//! Configuring a thread before it starts.

use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::{fmt, io};

use super::{JoinHandle, Thread};
use crate::runtime::{self, Destination, Handle, Options};
use crate::sched::{self, Joiner, Kind, Runnable, Scheduler};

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

    /// Whether the thread may go on with another carrier after it has parked or yielded. The
    /// default is as its parent does, or else as the runtime says, and threads roam unless told
    /// not to.
    ///
    /// With `false` the thread is *anchored*: it stays on the carrier that first runs it, and waits
    /// whenever that carrier is blocked. With either value its thread-locals are its own, even if
    /// its parent [shares](Self::share_thread_locals) its carrier's.
    pub fn roaming(mut self, roaming: bool) -> Self {
        self.options.kind = Some(Kind::with_block(roaming));
        self
    }

    /// Gives the thread no thread-locals of its own: it stays on one carrier, and uses that
    /// carrier's. That makes it smaller, and quicker to start and to switch. The threads that it
    /// spawns inherit this, unless they ask for either value of [`roaming`](Self::roaming).
    ///
    /// All that is kept for each thread is shared: `thread_local!`s, `errno`, `std::thread::current`,
    /// the count of panics, and the ownership of re-entrant locks such as stdout's. The `intercept`
    /// feature does not apply, so a wait in std blocks the carrier and every thread that stays there.
    ///
    /// # Safety
    /// The thread, and each that inherits the setting, must not *switch* while any code on its
    /// stack, a library's included, relies on having the thread-locals to itself. So it must not
    /// switch inside `LocalKey::with` or a `scoped-tls` scope, while it holds a reference into a
    /// thread-local, a re-entrant or pthread lock or an entered `tracing` span, or while it
    /// panics, unwinds or handles a C++ exception.
    ///
    /// Inside [`pinned`](crate::pinned) nothing switches. Elsewhere these calls may, **even if they
    /// have nothing to wait for**:
    ///
    /// | Where | Calls that may switch |
    /// |---|---|
    /// | [`thread`](super) | `yield_now`, every `spawn`, `start`, `park`, `sleep` and `join`, and the end of `scope` |
    /// | [`sync`](crate::sync) | every call that locks, waits, acquires, sends, receives, selects or initialises, and its `try_` form; iterating over a receiver; using a `LazyLock` |
    /// | [`net`](crate::net), [`io`](crate::io) | every call that connects, accepts, reads, writes, peeks, waits for a descriptor or looks up a name |
    /// | [`task`](crate::task) | every call that spawns, joins or waits for tasks, the end of a scope, and `timeout` |
    /// | the crate's root | [`blocking`](crate::blocking), [`block_on`](crate::block_on), [`run`](crate::run) and that of a runtime or handle, and shutting down or dropping a `Runtime` |
    ///
    /// An unlock, a notification and an `unpark` never switch.
    pub unsafe fn share_thread_locals(mut self) -> Self {
        self.options.kind = Some(Kind::Sharing);
        self
    }

    /// Has `scheduler` run the thread and its descendants, in place of a runtime.
    pub fn scheduler(mut self, scheduler: Arc<dyn Scheduler>) -> Self {
        (self.options.scheduler, self.options.runtime) = (Some(scheduler), None);
        self
    }

    /// Starts the thread on that runtime, in place of its parent's runtime or scheduler. What is not
    /// set here is then the runtime's default, and is not inherited.
    pub fn runtime(mut self, handle: &Handle) -> Self {
        (self.options.scheduler, self.options.runtime) = (None, Some(handle.sched.clone()));
        self
    }

    /// Starts the thread.
    ///
    /// # Errors
    /// If the stack size is over the limit, the process is out of address space or mappings, the
    /// runtime cannot start or has shut down, or the system refuses an OS thread. The message names
    /// the cause, and other threads are not affected.
    ///
    /// Where a thread cannot be given thread-locals of its own, it is an OS thread. If it is to be
    /// anchored or has a custom scheduler, the spawn fails there with `Unsupported` instead.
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
            .field("kind", &self.options.kind)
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
