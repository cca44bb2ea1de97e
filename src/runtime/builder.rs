//! Configuring a runtime.

use std::io;
use std::time::Duration;

use super::settings::Settings;
use super::{Handle, Runtime, global, startup};
use crate::sched::Kind;

/// Configures a [`Runtime`]. What is not set here comes from the environment, or else the default.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RuntimeBuilder {
    pub(super) carriers: Option<usize>,
    pub(super) stack_size: Option<usize>,
    pub(super) kind: Option<Kind>,
    pub(super) virtual_pthreads: bool,
    pub(super) max_blocking_threads: Option<usize>,
    pub(super) max_spares: Option<usize>,
    pub(super) watchdog: Option<Option<Duration>>,
}

impl RuntimeBuilder {
    /// How many OS threads run virtual threads, from 1 to 4,096. Each takes three descriptors.
    ///
    /// The default is `PARKWAY_CARRIERS`, or else [`std::thread::available_parallelism`].
    pub fn carriers(mut self, count: usize) -> Self {
        self.carriers = Some(count);
        self
    }

    /// The least size of a thread's stack in bytes, up to 1 GiB. No stack is smaller than 64 KiB.
    ///
    /// The default is `PARKWAY_STACK_SIZE`, such as `65536`, `64k` or `1.5MiB`, or else 2 MiB.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.stack_size = Some(bytes);
        self
    }

    /// Whether threads [roam](crate::thread::Builder::roaming) unless they ask otherwise.
    ///
    /// The default is `PARKWAY_ROAMING`, such as `true`, `0` or `off`, or else that they do. Either
    /// value undoes [`share_thread_locals`](Self::share_thread_locals).
    pub fn roaming(mut self, roaming: bool) -> Self {
        self.kind = Some(Kind::with_block(roaming));
        self
    }

    /// Makes threads [use their carrier's thread-locals](crate::thread::Builder::share_thread_locals)
    /// unless they ask otherwise.
    ///
    /// # Safety
    /// Every thread of the runtime that does not ask otherwise, a library's too, must keep the
    /// contract of [`thread::Builder::share_thread_locals`](crate::thread::Builder::share_thread_locals).
    pub unsafe fn share_thread_locals(mut self) -> Self {
        self.kind = Some(Kind::Sharing);
        self
    }

    /// Whether `std::thread::spawn`, and every other call of `pthread_create`, starts a virtual thread
    /// when one of the runtime's threads makes it. It is off unless set, and on beneath
    /// [`run`](crate::run). This needs the `intercept` feature: without it, `build` warns.
    ///
    /// Dropping the runtime then waits for those threads too, a library's workers among them. Inside
    /// [`pinned`](crate::pinned) or [`blocking`](crate::blocking) the call still starts an OS thread.
    ///
    /// `PARKWAY_VIRTUAL_PTHREADS` overrides this for the whole process: `1` makes the calls of OS
    /// threads virtual as well, and `0` makes none virtual.
    pub fn virtual_pthreads(mut self, on: bool) -> Self {
        self.virtual_pthreads = on;
        self
    }

    /// The most OS threads that [`blocking`](crate::blocking) uses at once. The default is 512.
    pub fn max_blocking_threads(mut self, most: usize) -> Self {
        self.max_blocking_threads = Some(most);
        self
    }

    /// The most *spares* at once: OS threads that carry on while a thread blocks its own, or computes.
    /// They start as they are needed. At the limit there is a warning, and the threads of a blocked
    /// carrier wait until a call returns. Zero means that there are none.
    ///
    /// The default is `PARKWAY_MAX_SPARES`, or else 10,000.
    pub fn max_spares(mut self, most: usize) -> Self {
        self.max_spares = Some(most);
        self
    }

    /// How long a thread may keep a carrier, without parking or yielding, before it is reported.
    /// `None` turns the watchdog off. The threshold must be at least 1 ms.
    ///
    /// The report is a warning through [`log`], once for each such stretch. With no logger set it
    /// goes to stderr, but only after at least three seconds, and only if other threads are waiting.
    ///
    /// The default is `PARKWAY_WATCHDOG`, such as `100ms`, `1.5s` or `off`, or else 500 ms.
    pub fn watchdog(mut self, threshold: Option<Duration>) -> Self {
        self.watchdog = Some(threshold);
        self
    }

    /// Starts the carriers.
    ///
    /// # Errors
    /// `InvalidInput` if a setting or variable makes no sense, or the system's refusal of a
    /// thread or descriptor.
    pub fn build(self) -> io::Result<Runtime> {
        let settings = Settings::resolve(&self)?;
        let (sched, housekeeper) = crate::sched::spare::inheriting(|| startup::start(settings))?;
        Ok(Runtime { handle: Handle { sched }, housekeeper: Some(housekeeper) })
    }

    /// Starts the default runtime with these settings. That is the one which [`run`](crate::run)
    /// uses, as does a spawn from outside any runtime. It never stops.
    ///
    /// ```
    /// parkway::Runtime::builder().carriers(3).build_global()?;
    /// assert_eq!(parkway::run(|| parkway::Handle::current().metrics().carriers), 3);
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// # Errors
    /// `AlreadyExists` if the default runtime has started, and otherwise as for [`build`](Self::build).
    pub fn build_global(self) -> io::Result<()> {
        global::set_up_default(&self)
    }
}
