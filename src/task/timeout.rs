//! A time limit around blocking code.

use std::error::Error;
use std::time::{Duration, Instant};
use std::{fmt, io};

use crate::sched::clock;
use crate::sched::marks::with_limit;

/// Calls `f` on this thread. After `duration`, the calls inside it behave as if the thread had
/// been [interrupted](crate::thread::Thread::interrupt), and so do the subtasks of its scopes.
///
/// The thread's own interrupt flag is never touched. So nothing is left over afterwards, a real
/// interrupt is never mistaken for the timeout, and `f` cannot clear the timeout. Timeouts nest,
/// and one inside [`uninterruptible`](crate::thread::uninterruptible) still works.
///
/// Calls that ignore interrupts, such as `sleep` and `Mutex::lock`, ignore this too: use their
/// `…_interruptibly` variants. A long computation can ask
/// [`is_interrupted`](crate::thread::is_interrupted).
///
/// # Errors
/// If a call inside `f` was told that the time is up. What `f` then returns is dropped. If nothing
/// was cut short, its value is returned however late it is.
///
/// ```
/// use parkway::net::TcpListener;
/// use parkway::{task, thread};
/// use std::time::Duration;
///
/// let listener = TcpListener::bind("127.0.0.1:0")?;
/// assert!(task::timeout(Duration::from_millis(10), || listener.accept()).is_err());
/// assert!(!thread::is_interrupted());
/// # std::io::Result::Ok(())
/// ```
pub fn timeout<T>(duration: Duration, f: impl FnOnce() -> T) -> Result<T, TimedOut> {
    unless_cut_short(with_limit(clock::after(duration), f))
}

/// As [`timeout()`], until `deadline`.
///
/// # Errors
/// If a call inside `f` was told that the time is up.
pub fn timeout_at<T>(deadline: Instant, f: impl FnOnce() -> T) -> Result<T, TimedOut> {
    unless_cut_short(with_limit(clock::at(deadline), f))
}

fn unless_cut_short<T>((value, cut_short): (T, bool)) -> Result<T, TimedOut> {
    if cut_short { Err(TimedOut) } else { Ok(value) }
}

/// The error of a [`timeout()`] that cut something short. As an [`io::Error`] it has the kind
/// `TimedOut`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimedOut;

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("the time ran out")
    }
}

impl Error for TimedOut {}

impl From<TimedOut> for io::Error {
    fn from(timed_out: TimedOut) -> Self {
        Self::new(io::ErrorKind::TimedOut, timed_out)
    }
}
