//! libc's own locks, whose waits inside libc pass by the entry point for futexes.
//!
//! Each object stays libc's, and so do its rules. A thread that can unmount makes only libc's
//! attempts that do not wait, and between them it parks in the futex table, under the object's
//! address. Every other caller waits inside libc. A release is libc's too, and then wakes whoever is
//! parked. So static initialisers, OS threads and a new layout in glibc need no care. Nobody parks
//! on an object that is shared between processes, since its release may happen in another.
//!
//! | File | Job |
//! |---|---|
//! | `layout` | The few bits of the objects that are read, found as the program loads. |
//! | `mutex`, `condvar` | Their waits. The entry points are in `interpose`, which has them anyway. |
//! | `rwlock`, `semaphore`, `once` | The same, with the entry points. |
//! | `barrier` | The exception: libc has no attempt at one, so a private barrier is this crate's. |
//! | `c11` | `<threads.h>`, which inside libc would pass by all of these. |

mod barrier;
mod c11;
pub(crate) mod condvar;
mod layout;
pub(crate) mod mutex;
// Without unwinding, a C++ exception that leaves `std::call_once` could not pass the entry point.
#[cfg(panic = "unwind")]
mod once;
mod rwlock;
mod semaphore;

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, ETIMEDOUT, clockid_t, timespec};
use nix::time::ClockId;

use super::futex::table::{self, ANY, Waiter};
use super::{gate, relay, sleep};
use crate::sched::wait::{Blocker, Cancel, OnSignal, Signal, Wait};
use crate::sys::Deadline;
use crate::sys::kernel::Reply;

/// The time that a call was given, if any, and its clock, if any.
type Until = Option<(Option<clockid_t>, *const timespec)>;

/// When a wait gives up.
#[derive(Clone, Copy)]
enum Limit {
    Never,
    Monotonic(Deadline),
    /// The time since 1970.
    RealTime(Duration),
}

impl Limit {
    /// `None` for what is left to libc: a time that it refuses, or one before the clock's start.
    ///
    /// # Safety
    /// `time` is null or can be read.
    unsafe fn at(clock: clockid_t, time: *const timespec) -> Option<Self> {
        // SAFETY: the caller's promise.
        let time = sleep::deadline(unsafe { time.as_ref() }?, true)?;
        match clock {
            CLOCK_MONOTONIC => Some(Self::Monotonic(time)),
            CLOCK_REALTIME => Some(Self::RealTime(time.since(Deadline::PAST))),
            _ => None,
        }
    }

    /// The same, for a time that may be absent, and that is on `own` unless it has a clock.
    ///
    /// # Safety
    /// As for [`at`](Self::at).
    unsafe fn of(until: Until, own: clockid_t) -> Option<Self> {
        // SAFETY: the caller's promise.
        until.map_or(Some(Self::Never), |(clock, time)| unsafe {
            Self::at(clock.unwrap_or(own), time)
        })
    }

    /// Holds until somebody sets the real-time clock.
    fn deadline(self) -> Deadline {
        match self {
            Self::Never => Deadline::NEVER,
            Self::Monotonic(deadline) => deadline,
            Self::RealTime(time) => {
                let now = ClockId::CLOCK_REALTIME.now().map_or(Duration::ZERO, Duration::from);
                Deadline::after(time.saturating_sub(now))
            }
        }
    }

    fn has_passed(self) -> bool {
        !matches!(self, Self::Never) && self.deadline() <= Deadline::now()
    }
}

/// What an attempt came to.
enum Attempt {
    /// libc's answer: zero or an error number.
    Over(c_int),
    /// The next release will wake a waiter.
    Busy,
    /// A release is about to happen inside libc, and will wake nobody.
    Soon,
}

impl Attempt {
    fn of(status: c_int) -> Self {
        if status == libc::EBUSY { Self::Busy } else { Self::Over(status) }
    }
}

/// The threads that are parked on one object.
#[derive(Clone, Copy)]
struct Line {
    address: usize,
    /// What a dump calls the object.
    kind: &'static str,
}

impl Line {
    /// Makes attempts until one is over, and parks between them. The caller can unmount.
    fn acquire(self, limit: Limit, attempt: impl FnMut() -> Attempt) -> c_int {
        self.acquire_unless(OnSignal::GoOn, limit, attempt)
    }

    /// The same, for a call that a signal handler may end with `EINTR`.
    fn acquire_unless(
        self,
        on_signal: OnSignal,
        limit: Limit,
        mut attempt: impl FnMut() -> Attempt,
    ) -> c_int {
        /// How long to give a release that is about to happen.
        const MOMENT: Duration = Duration::from_micros(200);

        if let Attempt::Over(status) = attempt() {
            return status;
        }
        loop {
            let (status, was_woken) = self.stand(on_signal, |wait_until| {
                let deadline = match attempt() {
                    Attempt::Over(status) => return Some(status),
                    _ if limit.has_passed() => return Some(ETIMEDOUT),
                    Attempt::Busy => limit.deadline(),
                    Attempt::Soon => Deadline::after(MOMENT),
                };
                (wait_until(deadline) == Err(Cancel::Interrupted)).then_some(libc::EINTR)
            });
            if let Some(status) = status {
                // A wake that this thread has not used may be all that the next one gets.
                if was_woken || status != 0 {
                    self.wake(1);
                }
                return status;
            }
            if let Attempt::Over(0) = attempt() {
                return 0;
            }
        }
    }

    /// Calls `f` while the caller is in the line, and also returns whether a wake chose it. `f`
    /// gets a function that parks until such a wake, or a deadline.
    fn stand<R>(
        self,
        on_signal: OnSignal,
        f: impl FnOnce(&dyn Fn(Deadline) -> Result<(), Cancel>) -> R,
    ) -> (R, bool) {
        let Self { address, kind } = self;
        let (bucket, mut waiter) =
            (table::bucket(address), Waiter { address, bits: ANY, watch: None });
        let wait = Wait::new(Blocker::Lock { kind, address, holder: None }).on_signal(on_signal);
        bucket.parked.fetch_add(1, Relaxed);
        // Pairs with the load in `wake`: a release sees the count, or `f` sees the release.
        fence(SeqCst);
        let outcome = Signal::with(|signal| {
            let park = |deadline| signal.wait(&wait.until(deadline));
            bucket.waiters.lock().enqueue(0, &mut waiter, signal, || f(&park))
        });
        bucket.parked.fetch_sub(1, Relaxed);
        outcome
    }

    /// Any caller may do this, after libc's release. It does not touch the object, which whoever
    /// got it next may have freed.
    ///
    /// There is no fence. Each of glibc's releases is a releasing read-modify-write, and neither
    /// architecture lets a `SeqCst` load pass one.
    #[inline(always)]
    fn wake(self, most: usize) {
        if relay::has_started() && table::bucket(self.address).parked.load(SeqCst) != 0 {
            table::wake_parked(self.address, most, ANY);
        }
    }
}

/// Runs the runtime's side of a call whose result is its error number, if the caller can unmount.
#[inline(always)]
fn if_parking(call: impl FnOnce() -> Option<c_int>) -> Option<c_int> {
    #[inline(never)]
    #[allow(improper_ctypes_definitions, reason = "the ABI is there to end a panic")]
    extern "C" fn serve<F: FnOnce() -> Option<c_int>>(call: F) -> Option<c_int> {
        let reply = gate::may_unmount().then(|| gate::serve(|| call().map(as_reply)));
        reply.flatten()?.ok().map(|status| status as c_int)
    }

    if gate::is_virtual() { serve(call) } else { None }
}

/// An error number that is returned, and not put in `errno`.
fn as_reply(status: c_int) -> Reply {
    Ok(status as usize)
}
