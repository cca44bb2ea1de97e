//! The clock that a custom scheduler supplies, and the time as the calling thread has it.
//!
//! A [`Deadline`] says which clock it is on: one on a supplied clock lies beyond
//! [`HORIZON`](Deadline::HORIZON). So code that knows only real time takes it for never, and a wait
//! can have a deadline on each clock at once.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::marks::{self, Exposure};
use super::wait::{Cancel, Signal, Wait, WaitQueue};
use super::{Header, current};
use crate::sys::{Critical, Deadline, Mutex};

/// Time that passes only when it is told to, for a [`Scheduler`](crate::Scheduler) to
/// [supply](crate::Scheduler::clock).
///
/// The sleeps, timeouts and time limits of that scheduler's threads are then measured on it, and
/// they read it with [`thread::now`](crate::thread::now). `Instant::now`, std's own sleeps and the
/// timeouts of sockets stay in real time. Clones are the same clock.
///
/// A [pinned](crate::pinned) thread may be holding up whoever would advance the clock. So while one
/// waits for a deadline, real time counts too, and the clock is advanced by that much afterwards.
///
/// ```
/// use parkway::{Clock, Runnable, Scheduler, thread};
/// use std::sync::{Arc, mpsc};
/// use std::time::Duration;
///
/// struct Simulation(mpsc::Sender<Runnable>, Clock);
///
/// impl Scheduler for Simulation {
///     fn execute(&self, runnable: Runnable) {
///         self.0.send(runnable).expect("the loop below outlasts the thread");
///     }
///
///     fn clock(&self) -> Option<Clock> {
///         Some(self.1.clone())
///     }
/// }
///
/// let ((sender, runnables), clock) = (mpsc::channel(), Clock::new());
/// let builder = thread::Builder::new().scheduler(Arc::new(Simulation(sender, clock.clone())));
/// let sleeper = builder.spawn(|| thread::sleep(Duration::from_secs(3600)))?;
/// while !sleeper.is_finished() {
///     match runnables.try_recv() {
///         Ok(runnable) => runnable.run()?,
///         Err(_) => clock.advance_to(clock.next_deadline().expect("it is asleep")),
///     }
/// }
/// assert_eq!(clock.elapsed().as_secs(), 3600);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Clock(Arc<Shared>);

struct Shared {
    /// What the clock showed when it was made.
    start: Instant,
    /// A [`Deadline`]. It is stored before `alarms` is searched, and a waiter loads it after it has
    /// set its alarm, so one of the two sees the other.
    reading: AtomicU64,
    alarms: Mutex<Alarms>,
}

#[derive(Default)]
struct Alarms {
    /// By deadline, and then in the order they were set. One thread waits in each queue.
    pending: BTreeMap<(Deadline, u64), Arc<WaitQueue<()>>>,
    ever_set: u64,
}

const LINE: usize = 0;

impl Clock {
    /// Makes a clock that stands at the present instant.
    #[must_use]
    pub fn new() -> Self {
        let (reading, alarms) =
            (AtomicU64::new(Deadline::HORIZON.0), Mutex::new(Alarms::default()));
        Self(Arc::new(Shared { start: Instant::now(), reading, alarms }))
    }

    /// What the clock shows.
    #[must_use]
    pub fn now(&self) -> Instant {
        self.0.start + self.elapsed()
    }

    /// How far the clock has been advanced. It stops at about 292 years.
    #[must_use]
    pub fn elapsed(&self) -> Duration {
        self.reading().since(Deadline::HORIZON)
    }

    /// The earliest deadline that a thread is waiting for.
    #[must_use]
    pub fn next_deadline(&self) -> Option<Instant> {
        let (deadline, _) = *self.0.alarms.lock().pending.first_key_value()?.0;
        Some(self.0.start + deadline.since(Deadline::HORIZON))
    }

    /// Lets `span` pass, and wakes the threads whose deadlines that reaches. They are handed to their
    /// scheduler before this returns, by deadline and then in the order they began to wait.
    pub fn advance(&self, span: Duration) {
        let later = |reading: u64| short_of_never(Deadline(reading).plus(span));
        let _ = self.0.reading.fetch_update(SeqCst, SeqCst, |reading| Some(later(reading)));
        self.ring_due_alarms();
    }

    /// As [`advance`](Self::advance), up to `instant`. The clock never goes back.
    pub fn advance_to(&self, instant: Instant) {
        self.reach(self.deadline_at(instant));
    }

    fn reach(&self, reading: Deadline) {
        self.0.reading.fetch_max(short_of_never(reading), SeqCst);
        self.ring_due_alarms();
    }

    fn ring_due_alarms(&self) {
        let next_due = || {
            let mut alarms = self.0.alarms.lock();
            let first = alarms.pending.first_entry()?;
            (first.key().0 <= self.reading()).then(|| first.remove())
        };
        while let Some(alarm) = next_due() {
            alarm.lock().notify_one(LINE);
        }
    }

    fn reading(&self) -> Deadline {
        Deadline(self.0.reading.load(SeqCst))
    }

    fn deadline_at(&self, instant: Instant) -> Deadline {
        Deadline::HORIZON.plus(instant.saturating_duration_since(self.0.start))
    }

    /// The clock of the calling thread's scheduler.
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        current::virtual_thread()?.clock().cloned()
    }

    /// Makes the caller, `me`, wait until `done`, and sees to the deadline and the limit that are on
    /// this clock. `in_real_time` is the wait that any other thread would make.
    #[cold]
    pub(super) fn wait(
        &self,
        me: &Header,
        wait: &Wait<'_>,
        done: &dyn Fn() -> bool,
        in_real_time: impl FnOnce(&Wait<'_>, &dyn Fn() -> bool) -> Result<(), Cancel>,
    ) -> Result<(), Cancel> {
        let limit = if wait.interruptible { Exposure::here().limit } else { Deadline::NEVER };
        let Some(end) = [wait.deadline, limit].into_iter().filter(is_supplied).min() else {
            return in_real_time(wait, done);
        };
        let (start, is_done) = (self.reading(), Cell::new(false));
        let is_limited = end != wait.deadline || is_supplied(&limit) && limit <= start;
        let is_over = || {
            is_done.set(done());
            is_done.get() || end <= self.reading()
        };
        let outcome = if me.can_unmount() {
            self.with_alarm(end, || in_real_time(wait, &is_over))
        } else {
            let began = Deadline::now();
            let part = wait.part(began.plus(end.since(start)));
            let outcome = self.with_alarm(end, || in_real_time(&part, &is_over));
            self.reach(end.min(start.plus(Deadline::now().since(began))));
            outcome
        };
        match outcome {
            Ok(()) if is_done.get() => Ok(()),
            Err(Cancel::Interrupted) => Err(Cancel::Interrupted),
            _ if is_limited && marks::out_of_time() => Err(Cancel::Interrupted),
            _ => Err(Cancel::TimedOut),
        }
    }

    /// Calls `f`, during which the caller is woken if the clock reaches `deadline`.
    fn with_alarm<R>(&self, deadline: Deadline, f: impl FnOnce() -> R) -> R {
        // The caller is in the middle of a wait, so the allocator must not make it park.
        let alarm = Critical::during(|| Arc::new(WaitQueue::new(())));
        let while_set = || {
            let mut alarms = self.0.alarms.lock();
            let key = (deadline, alarms.ever_set);
            alarms.ever_set += 1;
            alarms.pending.insert(key, alarm.clone());
            drop(alarms);
            let result = f();
            self.0.alarms.lock().pending.remove(&key);
            result
        };
        Signal::with(|signal| alarm.lock().enqueue(LINE, &mut (), signal, while_set).0)
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::new()
    }
}

/// A clock is equal to its clones.
impl PartialEq for Clock {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Clock {}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Clock").field("elapsed", &self.elapsed()).finish_non_exhaustive()
    }
}

fn short_of_never(reading: Deadline) -> u64 {
    reading.0.min(Deadline::NEVER.0 - 1)
}

fn is_supplied(deadline: &Deadline) -> bool {
    (Deadline::HORIZON..Deadline::NEVER).contains(deadline)
}

/// `timeout` from now, on the caller's clock.
#[inline]
pub(crate) fn after(timeout: Duration) -> Deadline {
    match Clock::current() {
        Some(clock) if !timeout.is_zero() => clock.reading().plus(timeout),
        _ => Deadline::after(timeout),
    }
}

/// `instant`, on the caller's clock.
pub(crate) fn at(instant: Instant) -> Deadline {
    match Clock::current() {
        Some(clock) if clock.now() < instant => clock.deadline_at(instant),
        Some(_) => Deadline::PAST,
        None => Deadline::at(instant),
    }
}

/// The time to compare `deadline` with, for a thread whose scheduler supplies `clock`.
pub(crate) fn now_beside(deadline: Deadline, clock: Option<&Clock>) -> Deadline {
    clock.filter(|_| is_supplied(&deadline)).map_or_else(Deadline::now, Clock::reading)
}
