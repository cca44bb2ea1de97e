//! Leaving an OS thread to one thread, which is to change what the kernel keeps for it.
//!
//! The OS thread *retires*: it does no other work from then on, and exits when that thread, or that
//! call of `blocking`, has ended. If it was a carrier's own, the carrier is *vacant* until the
//! monitor has started another. Retiring neither waits nor allocates, so it can be done anywhere.

use std::cell::Cell;
use std::ffi::CStr;
use std::io::Write;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use nix::errno::Errno;

use crate::sched::carrier::Progress;
use crate::sched::inbox::Line;
use crate::sched::state::State;
use crate::sched::wait::{Blocker, Wait};
use crate::sched::worker::Role;
use crate::sched::{Kind, Runnable, Sched, Worker, current, monitor, run_carrier, unmount};
use crate::sys::{self, Backoff, Deadline, Event, fork, os_thread_local};
use crate::tcb;

/// How often a retired OS thread looks whether the children that keep it have gone.
const LINGER: Duration = Duration::from_millis(100);

/// What a retired OS thread remembers, on its host.
#[derive(Clone, Copy)]
pub(in crate::sched) struct Retirement {
    sched: NonNull<Sched>,
    /// Other threads may have forked children here, which the exit of this OS thread could kill.
    had_children: bool,
}

os_thread_local! {
    static RETIREMENT: Cell<Option<Retirement>> = const { Cell::new(None) };
}

impl Retirement {
    fn with<R>(f: impl FnOnce(&Cell<Option<Self>>) -> R) -> R {
        // SAFETY: the callers only read and write the cell.
        unsafe { tcb::on_host(|| RETIREMENT.with(f)) }
    }

    /// `sched` has not stopped, and its monitor now stays until [`finish`](Self::finish).
    fn begin(sched: &Sched) {
        sched.spares.outstanding.fetch_add(1, Relaxed);
        let this = Self { sched: sched.into(), had_children: sys::thread::has_children() };
        Self::with(|cell| cell.set(Some(this)));
    }

    /// The scheduler that this OS thread has retired from, if it has.
    pub(in crate::sched) fn sched() -> Option<Arc<Sched>> {
        let this = Self::with(Cell::get).filter(|_| !fork::forked())?;
        // SAFETY: the monitor keeps the scheduler until `finish`.
        Some(unsafe { this.sched.as_ref() }.carriers[0].sched())
    }

    /// The last step of an OS thread that may have retired.
    pub(in crate::sched) fn finish() {
        let (Some(sched), Some(this)) = (Self::sched(), Self::with(Cell::take)) else { return };
        // There is memory to trim.
        sched.rouse();
        while this.had_children && !sched.has_stopped() && sys::thread::has_children() {
            Event::new().wait(Deadline::after(LINGER));
        }
        sched.spares.outstanding.fetch_sub(1, Release);
    }
}

impl Worker<'_> {
    /// Whether this OS thread is the mounted thread's alone, and ends with it.
    #[inline]
    pub(crate) fn is_retired(&self) -> bool {
        self.role() == Role::Retired
    }

    /// Leaves this OS thread to the mounted thread, which must not unmount afterwards. It does
    /// nothing on a guest, or in the child of a fork. It is not for signal handlers.
    ///
    /// # Errors
    /// `EBUSY` if other threads share this OS thread's thread-locals, and so cannot leave it.
    pub(crate) fn retire(&self) -> Result<(), Errno> {
        let (sched, carrier, role) = (self.sched, self.carrier, self.role());
        if matches!(role, Role::Guest | Role::Retired) || fork::forked() {
            return Ok(());
        } else if self.hosts_others() {
            return Err(Errno::EBUSY);
        }
        Retirement::begin(sched);
        sched.spares.retired.fetch_add(1, Relaxed);
        self.role.set(Role::Retired);
        self.run_out_of_fuel();
        carrier.push(self.queue.take_next());
        carrier.push_front(Line::WokenAnchored, &self.queue.anchored);
        self.publish_progress(0);
        let number = self.progress.spare;
        self.progress.withdraw();
        if role == Role::Carrier {
            // Release hands the ring and the progress to the next OS thread, through the monitor.
            carrier.is_vacant.store(true, Release);
        } else {
            super::vacate(sched, number, self.index as usize);
        }
        sched.monitor.notify();
        Ok(())
    }

    /// Whether any thread but the caller has begun to use the host's thread-locals.
    fn hosts_others(&self) -> bool {
        let own = current::virtual_thread().is_some_and(|me| me.kind == Kind::Sharing);
        self.role() == Role::Carrier && self.carrier.lock().sharing > usize::from(own)
    }
}

/// Gives the calling thread an OS thread to itself, before it changes anything there.
///
/// That is the one it is on, unless others depend on it: threads that share its thread-locals, or
/// children that would die with it. Then the caller moves to a new one, if it can unmount.
///
/// # Errors
/// As for [`Worker::retire`], if the caller cannot move.
pub(crate) fn retire() -> Result<(), Errno> {
    let is_needed = |worker: &Worker<'_>| {
        matches!(worker.role(), Role::Carrier | Role::Spare)
            && !fork::forked()
            && (worker.hosts_others() || sys::thread::has_children())
    };
    if let Some(me) = current::virtual_thread().filter(|me| me.has_block() && me.can_unmount())
        && current::with_worker(is_needed) == Some(true)
    {
        move_away(&me);
    }
    current::with_worker(|worker| worker.retire()).unwrap_or_else(retire_pool_thread)
}

/// Returns on a new OS thread that has retired already, or on the same if the system refuses one.
fn move_away(me: &current::Me) {
    let (sched, thread) = (me.sched().expect("a running thread has a home"), me.handle());
    let started = super::start(&sched, c"parkway-own", move |sched, _protected| {
        let (state, mut backoff) = (&thread.header().state, Backoff::default());
        while !state.is_offloaded() {
            backoff.snooze();
        }
        state.stop_waiting(State::Unparked);
        // SAFETY: an offloaded thread belongs to the OS thread that it has sent for.
        let runnable = unsafe { Runnable::from_raw(thread.as_raw()) };
        drop(thread);
        Retirement::begin(sched);
        run_for_life(runnable);
    });
    if started.is_ok() {
        let wait = Wait::new(Blocker::Other("an OS thread of its own"));
        // SAFETY: the caller is `me` and can unmount, and the new OS thread will come for it.
        unsafe { unmount::leave_for_pool(me.as_raw(), &wait) };
    }
}

/// Runs a thread that will not unmount again, on the calling OS thread, which has retired.
pub(in crate::sched) fn run_for_life(runnable: Runnable) {
    let thread = runnable.header();
    let Some((sched, index)) = Retirement::sched().zip(thread.last_carrier()) else {
        return runnable.submit_slowly();
    };
    sched.spares.retired.fetch_add(1, Relaxed);
    super::serve((&sched, index), Role::Retired, &Progress::default(), |event_loop, _| {
        event_loop.run_one(runnable);
    });
}

/// Has the pool's OS thread, on which the caller is in `blocking`, exit after that call.
///
/// # Errors
/// If the scheduler has no monitor yet, and the system refuses it one.
pub(in crate::sched) fn retire_pool_thread() -> Result<(), Errno> {
    let sched = current::virtual_thread().filter(|_| !fork::forked()).and_then(|me| me.sched());
    if let Some(sched) = sched.filter(|_| Retirement::sched().is_none()) {
        monitor::start_if_missing(&sched)?;
        Retirement::begin(&sched);
    }
    Ok(())
}

/// Starts an OS thread for each carrier that has none. Only the monitor calls it.
pub(super) fn fill_vacancies(sched: &Arc<Sched>, now: Deadline) {
    for (index, carrier) in sched.carriers.iter().enumerate() {
        if !carrier.is_vacant.load(Acquire) || !sched.spares.may_start(now) {
            continue;
        }
        carrier.is_vacant.store(false, Relaxed);
        let refused = move |sched: &Sched, errno| {
            super::report(sched, index, Some(errno));
            sched.carriers[index].is_vacant.store(true, Release);
            sched.monitor.notify();
        };
        let mut name = [0; 16];
        write!(&mut name[..], "parkway-{index}").expect("there is room");
        let name = CStr::from_bytes_until_nul(&name).expect("there is room to spare");
        let started = super::start(sched, name, move |sched, protected| match protected {
            Ok(()) => run_carrier(sched, index),
            Err(errno) => refused(sched, errno),
        });
        started.unwrap_or_else(|errno| refused(sched, errno));
    }
}
