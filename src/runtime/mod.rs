//! Runtimes: configuring a scheduler, starting and stopping its OS threads, and watching it.
//!
//! | File | Job |
//! |---|---|
//! | `builder`, `settings` | What a runtime is asked to be. |
//! | `startup`, `housekeeper` | Starting its OS threads; trimming memory, and clearing up at the end. |
//! | `global` | The two schedulers that nobody builds: the default runtime and the background one. |
//! | `entry`, `handle` | The ways in: `run` around `main`, and a reference to a runtime. |
//! | `spawn`, `blocking` | What a new thread is and where it goes, and calls that cannot park. |
//! | `pthreads` | Which calls of `pthread_create` start a virtual thread. |
//! | `metrics`, `watchdog` | Seeing what is going on. |

pub(crate) mod blocking;
mod builder;
mod bursts;
mod entry;
mod global;
mod handle;
mod housekeeper;
mod metrics;
pub(crate) mod pthreads;
mod settings;
mod spawn;
mod startup;
mod watchdog;

use std::collections::HashSet;
use std::error::Error;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread as os};

pub use blocking::blocking;
pub use builder::RuntimeBuilder;
pub use entry::run;
pub(crate) use global::with_poller;
pub use handle::Handle;
pub use metrics::Metrics;
pub(crate) use spawn::{Destination, Options, prepare, spawn, spawn_plain};

use crate::sched::{JoinHandle, Phase, Thread};
use crate::sys::{Deadline, fork};

/// How often a shutdown with a deadline looks for new threads to interrupt.
const SWEEP: Duration = Duration::from_millis(20);

/// A set of carriers, with their timers, pollers and blocking pool.
///
/// Most programs need none: [`thread::spawn`](crate::thread::spawn) starts a default runtime at
/// first use. A thread spawned by a virtual thread belongs to the same runtime.
///
/// Dropping a runtime waits for all its threads. If one of those threads drops it, the drop returns
/// at once and the runtime stops after the last has ended.
///
/// ```
/// use parkway::{Runtime, thread};
///
/// let runtime = Runtime::builder().carriers(2).stack_size(64 << 10).build()?;
/// let words = ["plain", "blocking", "code"];
/// let letters: usize = runtime.run(|| {
///     let counts = words.map(|word| thread::spawn(move || word.len()));
///     counts.into_iter().map(|count| count.join().unwrap()).sum()
/// });
/// assert_eq!(letters, 17);
/// # std::io::Result::Ok(())
/// ```
pub struct Runtime {
    handle: Handle,
    /// Exits last. `None` once the runtime has been left to stop by itself.
    housekeeper: Option<os::JoinHandle<()>>,
}

impl UnwindSafe for Runtime {}
impl RefUnwindSafe for Runtime {}

impl Runtime {
    /// Starts to configure a runtime.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// Calls `f` on a new virtual thread, waits for it, and returns its value. `f` may borrow.
    ///
    /// # Panics
    /// If `f` does, or if the thread cannot be made.
    #[track_caller]
    pub fn run<F, T>(&self, f: F) -> T
    where
        F: FnOnce() -> T + Send,
        T: Send,
    {
        self.handle.run(f)
    }

    /// Starts a virtual thread on this runtime, from any thread.
    ///
    /// # Panics
    /// If the thread cannot be made. To get that as an error, or to name the thread, use
    /// [`Builder::runtime`](crate::thread::Builder::runtime).
    #[track_caller]
    pub fn spawn<F, T>(&self, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.handle.spawn(f)
    }

    /// A way to reach this runtime that can be cloned, and sent to other threads.
    #[must_use]
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Counts the runtime's threads, stacks and OS threads. For the default runtime, see
    /// [`Metrics::current`].
    #[must_use]
    pub fn metrics(&self) -> Metrics {
        self.handle.metrics()
    }

    /// Interrupts every thread, including those spawned from now on, and waits for them to end.
    ///
    /// If the caller is one of them, it waits for all the others. Once they have ended, it waits
    /// for the runtime to give back its OS threads and memory, but not beyond `timeout`.
    ///
    /// # Errors
    /// If some have not ended within `timeout`. They go on running, and the runtime stops by itself
    /// after the last.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Result<(), ShutdownError> {
        let deadline = Deadline::after(timeout);
        self.handle.sched.close();
        let mut interrupted = HashSet::new();
        loop {
            for thread in self.handle.sched.threads() {
                if interrupted.insert(thread.id()) {
                    thread.interrupt();
                }
            }
            if self.is_callers() && self.handle.sched.counts().alive <= 1 {
                return Ok(());
            }
            if self.handle.sched.wait_for(Phase::Stopped, deadline.min(Deadline::after(SWEEP))) {
                self.finish(deadline);
                return Ok(());
            }
            if Deadline::now() >= deadline {
                let threads = self.handle.sched.threads();
                // With none in sight, the last has just ended or is moving between carriers.
                if !threads.is_empty() {
                    self.housekeeper = None;
                    return Err(ShutdownError { threads });
                }
            }
        }
    }

    /// Whether the runtime cannot stop until the caller has gone on.
    fn is_callers(&self) -> bool {
        global::callers_sched().is_some_and(|sched| Arc::ptr_eq(&sched, &self.handle.sched))
    }

    /// Waits for the housekeeper to exit, or else leaves it to finish by itself.
    fn finish(&mut self, deadline: Deadline) {
        if let Some(housekeeper) = self.housekeeper.take()
            && self.handle.sched.wait_for(Phase::Finished, deadline)
        {
            housekeeper.join().expect("a panic there ends the process");
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if fork::forked() {
            // The child has none of the runtime's OS threads.
            return std::mem::forget(self.housekeeper.take());
        }
        self.handle.sched.close();
        if !self.is_callers() {
            self.finish(Deadline::NEVER);
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("carriers", &self.handle.sched.carriers.len())
            .finish_non_exhaustive()
    }
}

/// The error of [`Runtime::shutdown_timeout`]: some threads did not end in time.
#[derive(Debug)]
pub struct ShutdownError {
    threads: Vec<Thread>,
}

impl ShutdownError {
    /// The threads that were still alive at the deadline, by id. One that had not yet begun may be
    /// missing, if it was between two carriers at that moment.
    #[must_use]
    pub fn threads(&self) -> &[Thread] {
        &self.threads
    }
}

impl fmt::Display for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of the runtime's threads did not end in time", self.threads.len())
    }
}

impl Error for ShutdownError {}
