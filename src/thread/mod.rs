//! Virtual threads, with the API of [`std::thread`].
//!
//! Everything here also works on an ordinary OS thread, which it then blocks. Beyond std there are
//! [interrupts](Thread::interrupt), [states](State), timed joins, [unstarted](Builder::unstarted)
//! threads and [custom schedulers](Builder::scheduler).
//!
//! ```
//! use parkway::thread;
//! use std::time::Duration;
//!
//! let sleepers: Vec<_> = (0..10_000_u64)
//!     .map(|number| {
//!         thread::spawn(move || {
//!             thread::sleep(Duration::from_millis(10));
//!             number
//!         })
//!     })
//!     .collect();
//! let sum: u64 = sleepers.into_iter().map(|sleeper| sleeper.join().unwrap()).sum();
//! assert_eq!(sum, 49_995_000);
//! ```

mod builder;
mod interrupt;
pub(crate) mod join;
mod scope;

use std::panic::Location;
use std::time::{Duration, Instant};

#[doc(no_inline)]
pub use std::thread::{AccessError, LocalKey, Result, available_parallelism, panicking};

pub use crate::sched::state::State;
pub use crate::sched::wait::Interrupted;
pub use crate::sched::{JoinFuture, JoinHandle, Thread, ThreadId};
pub use builder::{Builder, Unstarted};
pub use interrupt::{clear_interrupt, is_interrupted, sleep_interruptibly, uninterruptible};
pub use join::{Join, join};
pub use scope::{Scope, ScopedJoinHandle, scope};

use crate::runtime;
use crate::sched::{self, Clock, clock, wait};
use crate::sys::Deadline;

/// Starts a virtual thread.
///
/// It belongs to the caller's runtime or scheduler. From an OS thread it goes to the default
/// runtime, which starts at first use.
///
/// # Panics
/// If the thread cannot be made. [`Builder::spawn`] returns that as an error.
#[inline]
#[track_caller]
pub fn spawn<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    spawned(runtime::spawn_plain(Location::caller(), f).map(JoinHandle::new))
}

#[inline]
#[track_caller]
fn spawned<H>(result: std::io::Result<H>) -> H {
    match result {
        Ok(handle) => handle,
        Err(error) => panic!("failed to spawn thread: {error}"),
    }
}

/// A handle to the calling thread, virtual or not.
#[inline]
#[must_use]
pub fn current() -> Thread {
    sched::current::me().handle()
}

/// Lets other threads run. The permit is left as it is, and a pinned thread does not yield.
#[inline]
pub fn yield_now() {
    if !sched::yield_now() {
        std::thread::yield_now();
    }
}

/// Waits for this thread's permit, which [`Thread::unpark`] gives, and takes it.
///
/// It also returns, without the permit, while the thread is [interrupted](Thread::interrupt). As
/// with std's, call it in a loop that checks what it is waiting for.
#[inline]
pub fn park() {
    wait::park(Deadline::NEVER);
}

/// As [`park`], but waits no longer than `dur`.
pub fn park_timeout(dur: Duration) {
    wait::park(clock::after(dur));
}

/// As [`park_timeout`], in milliseconds.
#[deprecated(note = "replaced by `park_timeout`")]
pub fn park_timeout_ms(ms: u32) {
    park_timeout(Duration::from_millis(ms.into()));
}

/// Waits for at least `dur`. Neither an unpark nor an interrupt cuts it short. Zero yields.
pub fn sleep(dur: Duration) {
    wait::sleep(clock::after(dur), false).expect("the sleep is not interruptible");
}

/// The time by which this thread's sleeps and timeouts are measured. That is [`Instant::now`],
/// unless its scheduler supplies a [`Clock`].
#[must_use]
pub fn now() -> Instant {
    Clock::current().map_or_else(Instant::now, |clock| clock.now())
}

/// As [`sleep`], until [`now`] is `deadline`.
pub fn sleep_until(deadline: Instant) {
    wait::sleep(clock::at(deadline), false).expect("the sleep is not interruptible");
}

/// As [`sleep`], in milliseconds.
#[deprecated(note = "replaced by `sleep`")]
pub fn sleep_ms(ms: u32) {
    sleep(Duration::from_millis(ms.into()));
}
