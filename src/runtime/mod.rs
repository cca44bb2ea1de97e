//! The runtime: carriers, and how threads are shared out among them.
//!
//! | File | Job |
//! |---|---|
//! | `carrier`, `lane` | What other OS threads can reach of a carrier: its queues, timers and poller. |
//! | `worker` | The carrier's loop. |
//! | `rest`, `idle` | Falling asleep, and who watches for work meanwhile. |
//! | `balance` | Placing new threads, and stealing. |
//! | `relief`, `spare` | Standing in for a blocked carrier. |
//! | `spawn`, `context`, `custom` | Where a new thread goes. |
//! | `shared`, `monitor` | Starting and stopping, and the background chores. |
//! | `metrics`, `watchdog`, `census` | Seeing what is going on. |

mod balance;
pub(crate) mod blocking;
mod builder;
mod carrier;
pub(crate) mod census;
mod context;
mod custom;
mod idle;
mod lane;
#[cfg(all(test, parkway_loom))]
mod loom_tests;
mod metrics;
mod monitor;
mod relief;
mod reporter;
mod rest;
mod roaming;
mod settings;
mod shared;
mod spare;
mod spawn;
mod watchdog;
mod worker;

use std::error::Error;
use std::panic::{self, Location, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread as os};

pub use blocking::blocking;
pub use builder::RuntimeBuilder;
pub(crate) use context::{Context, with_poller};
pub use metrics::Metrics;
pub(crate) use spawn::{Destination, Options, prepare, spawn};

use crate::sched::Joiner;
use crate::sys::{Deadline, fork};
use crate::thread::{JoinHandle, Thread};
use shared::Shared;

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
    shared: Arc<Shared>,
    /// Exits last. `None` once the runtime has been left to stop by itself.
    monitor: Option<os::JoinHandle<()>>,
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
        // SAFETY: the join neither unwinds nor returns before the thread has ended, since a runtime
        // abandons none.
        let joiner: Joiner<T> = unsafe { self.start(f) };
        joiner.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    /// Starts a virtual thread on this runtime, from any thread.
    ///
    /// # Panics
    /// If the thread cannot be made. To get that as an error, or to name the thread, use a
    /// [`Builder`](crate::thread::Builder) inside [`run`](Self::run).
    #[track_caller]
    pub fn spawn<F, T>(&self, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: nothing is borrowed.
        JoinHandle::new(unsafe { self.start(f) })
    }

    /// # Safety
    /// As for [`spawn()`].
    #[track_caller]
    unsafe fn start<T: Send>(&self, f: impl FnOnce() -> T + Send) -> Joiner<T> {
        let options = Options { runtime: Some(self.shared.clone()), ..Options::default() };
        // SAFETY: the caller's promise.
        match unsafe { spawn(options, Location::caller(), f) } {
            Ok(joiner) => joiner,
            Err(error) => panic!("failed to spawn thread: {error}"),
        }
    }

    /// Counts the runtime's threads, stacks and OS threads. For the default runtime, see
    /// [`Metrics::current`].
    #[must_use]
    pub fn metrics(&self) -> Metrics {
        Metrics::of(&self.shared)
    }

    /// Interrupts every thread, including those spawned from now on, and waits for them to end.
    ///
    /// If the caller is one of them, it waits for all the others.
    ///
    /// # Errors
    /// If some have not ended within `timeout`. They go on running, and the runtime stops by itself
    /// after the last.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Result<(), ShutdownError> {
        let deadline = Deadline::after(timeout);
        self.shared.close();
        let mut interrupted = std::collections::HashSet::new();
        loop {
            for thread in self.shared.threads() {
                if interrupted.insert(thread.id()) {
                    thread.interrupt();
                }
            }
            if context::is_inside(&self.shared) && self.shared.has_one_thread() {
                return Ok(());
            }
            if self.shared.wait_until_stopped(deadline.min(Deadline::after(SWEEP))) {
                return Ok(());
            }
            if Deadline::now() >= deadline {
                let threads: Vec<Thread> = self.shared.threads();
                // With none in sight, the last has just ended or is moving between carriers.
                if !threads.is_empty() {
                    self.monitor = None;
                    return Err(ShutdownError { threads });
                }
            }
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let Some(monitor) = self.monitor.take() else { return };
        if fork::forked() {
            // The child has none of the runtime's OS threads.
            return std::mem::forget(monitor);
        }
        self.shared.close();
        if !context::is_inside(&self.shared) {
            self.shared.wait_until_stopped(Deadline::NEVER);
            monitor.join().expect("the monitor does not panic");
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("carriers", &self.shared.carriers.len())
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
