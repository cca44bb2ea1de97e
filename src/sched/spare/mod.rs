//! The OS threads that work for a carrier besides the one that it started with.
//!
//! | File | Job |
//! |---|---|
//! | this one | A spare: its sending, its work and its exit. |
//! | `roster` | Which spares a runtime has, and their limit. |
//! | `courtesy` | Running first the threads that gave way, and may hold a lock. |
//! | `retire` | Leaving an OS thread to one thread, and going on with a new one. |
//! | `errand` | Starting OS threads on behalf of one that has retired. |
//!
//! A spare is an ordinary worker on a stalled carrier's run queue, timers and poller. It runs no
//! anchored thread, so it is free to exit. The [monitor](super::monitor) sends it, and names it in
//! the carrier's [`Stall`]. It leaves when it is no longer named there: the carrier has moved again,
//! or the spare has stalled too and another has been sent. So however many OS threads are blocked,
//! one for each carrier waits for work.
//!
//! Sending a spare takes no descriptor, and none of the locks that a stalled thread may be holding:
//! the global allocator's, a stream's, or the one under which the loader runs constructors.

mod courtesy;
mod errand;
mod retire;
mod roster;
#[cfg(all(test, not(parkway_loom)))]
mod tests;

use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use nix::errno::Errno;

use super::carrier::Progress;
use super::event_loop::EventLoop;
use super::worker::Role;
use super::{Sched, Worker};
use crate::stack::overflow::SignalStack;
use crate::sys::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sys::{self, Backoff, Deadline, atomic};

pub(super) use courtesy::GaveWay;
pub(crate) use errand::inheriting;
pub(super) use errand::{delegate, starter};
pub(super) use retire::{Retirement, retire, retire_pool_thread, run_for_life};
use roster::{IDLE, Refusal, VACANT, WORKING};
pub(crate) use roster::{MAX_SPARES, Spares};

/// How long an idle spare waits to be needed again.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

/// A spare that is no longer needed goes on for as long as its threads block this often.
const OVERTIME: Duration = Duration::from_millis(1);

/// Only a worker's loop runs on its own stack, with what that calls: wakers, destructors and signal
/// handlers.
const STACK_SIZE: usize = 512 << 10;

/// Whether a carrier has stalled, and which spare works for it. The monitor sets it, and the
/// carrier clears it at its next switch.
#[derive(Default)]
pub(super) struct Stall(CachePadded<atomic::AtomicUsize>);

impl Stall {
    const MOVING: usize = 0;
    const STALLED: usize = 1;
    /// Plus the spare's number.
    const SERVED: usize = 2;

    #[inline(always)]
    pub(super) fn is_set(&self) -> bool {
        self.0.load(Relaxed) != Self::MOVING
    }

    pub(super) fn set(&self) {
        self.replace(Self::MOVING, Self::STALLED);
    }

    pub(super) fn spare(&self) -> Option<usize> {
        self.0.load(Acquire).checked_sub(Self::SERVED)
    }

    /// Fails if the carrier has moved meanwhile.
    pub(super) fn hand_to(&self, spare: usize) -> bool {
        let name = |old| (old != Self::MOVING).then_some(Self::SERVED + spare);
        self.0.fetch_update(AcqRel, Relaxed, name).is_ok()
    }

    fn replace(&self, old: usize, new: usize) {
        // After a failure, somebody else has put newer news there.
        let _ = self.0.compare_exchange(old, new, AcqRel, Relaxed);
    }
}

impl Worker<'_> {
    /// Answers the monitor's recall. A carrier's own OS thread also sends its spare away.
    #[inline]
    pub(super) fn end_stall(&self) {
        self.progress.recalled.store(false, Relaxed);
        if self.carrier.stall.is_set() && self.role() == Role::Carrier {
            if self.carrier.stall.0.swap(Stall::MOVING, AcqRel) >= Stall::SERVED {
                self.carrier.poller.wake();
            }
            self.sched.rouse();
        }
    }
}

/// What a spare is sent for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    /// To be named in the carrier's stall, in place of a worker that computes.
    Relieve,
    /// The same for one that is blocked, perhaps on a lock whose holder is in the queue.
    Rescue,
    /// To take threads from the queue for as long as they block.
    Help,
}

/// Sends a spare to a stalled carrier. Returns its number if one has gone. Only the monitor calls it.
pub(super) fn send(sched: &Arc<Sched>, carrier: usize, task: Task, now: Deadline) -> Option<usize> {
    let spares = &sched.spares;
    let number = match spares.take(now) {
        Ok(number) => number?,
        // Threads that wait behind a computation only wait their turn.
        Err(None) if task == Task::Relieve => return None,
        Err(errno) => {
            report(sched, carrier, errno);
            return None;
        }
    };
    let slot = spares.slot(number);
    if task != Task::Help && !sched.carriers[carrier].stall.hand_to(number) {
        spares.put_back(number);
        return None;
    }
    spares.working.fetch_add(1, Relaxed);
    slot.is_rescue.store(task == Task::Rescue, Relaxed);
    if slot.duty.swap(WORKING + carrier, AcqRel) == IDLE {
        slot.called.notify();
        return Some(number);
    }
    slot.progress.os_thread.store(0, Relaxed);
    spares.alive.fetch_add(1, Relaxed);
    let started = start(sched, c"parkway-spare", move |sched, protected| match protected {
        Ok(()) => run(sched, number, carrier),
        Err(errno) => give_up(sched, number, carrier, errno),
    });
    started.inspect_err(|&errno| give_up(sched, number, carrier, errno)).ok().map(|()| number)
}

/// Starts an OS thread that the scheduler's shutdown waits for. `body` is told whether it has a
/// signal stack, on which to report an overflow.
fn start(
    sched: &Arc<Sched>,
    name: &CStr,
    body: impl FnOnce(&Sched, Result<(), Errno>) + Send + 'static,
) -> Result<(), Errno> {
    let own = sched.clone();
    sched.spares.outstanding.fetch_add(1, Relaxed);
    let started = sys::thread::spawn_sized(name, STACK_SIZE, move || {
        // SAFETY: it is dropped below, and a worker's loop needs a small part of this stack.
        match unsafe { SignalStack::within_own() }.map(SignalStack::install) {
            Ok(_signal_stack) => body(&own, Ok(())),
            Err(error) => body(&own, Err(Errno::try_from(error).unwrap_or(Errno::ENOMEM))),
        }
        Retirement::finish();
        own.spares.outstanding.fetch_sub(1, Release);
    });
    started.map(drop).inspect_err(|_| _ = sched.spares.outstanding.fetch_sub(1, Relaxed))
}

fn give_up(sched: &Sched, number: usize, carrier: usize, errno: Errno) {
    report(sched, carrier, Some(errno));
    vacate(sched, number, carrier);
}

/// Takes a spare that is at work off the roster. Its OS thread must not touch the slot again.
fn vacate(sched: &Sched, number: usize, carrier: usize) {
    let spares = &sched.spares;
    sched.carriers[carrier].stall.replace(Stall::SERVED + number, Stall::STALLED);
    spares.working.fetch_sub(1, Relaxed);
    spares.alive.fetch_sub(1, Relaxed);
    spares.slot(number).duty.store(VACANT, Release);
    spares.put_back(number);
}

/// `errno` is the system's reason for refusing an OS thread, or `None` at the limit.
fn report(sched: &Sched, carrier: usize, errno: Option<Errno>) {
    if sched.spares.note_refusal(Refusal { carrier, errno }) {
        sched.housekeeper.notify();
    }
}

/// The whole life of spare number `number`.
fn run(sched: &Sched, number: usize, mut carrier: usize) {
    let (spares, slot) = (&sched.spares, sched.spares.slot(number));
    spares.started.fetch_add(1, Relaxed);
    while stand_in(sched, number, carrier) {
        spares.working.fetch_sub(1, Relaxed);
        slot.duty.store(IDLE, Release);
        spares.put_back(number);
        let mut expiry = Deadline::after(KEEP_ALIVE);
        while slot.duty.load(Acquire) == IDLE && !sched.has_stopped() {
            if !slot.called.wait(expiry) {
                if !sys::thread::has_children() {
                    break;
                }
                expiry = Deadline::after(KEEP_ALIVE);
            }
        }
        match slot.duty.compare_exchange(IDLE, VACANT, AcqRel, Acquire) {
            Ok(_) => {
                spares.alive.fetch_sub(1, Relaxed);
                return;
            }
            Err(duty) => carrier = duty - WORKING,
        }
    }
}

/// Works for a carrier for as long as its stall names this spare, and then for some overtime.
/// Returns whether the OS thread is still a spare.
pub(super) fn stand_in(sched: &Sched, number: usize, carrier: usize) -> bool {
    let (slot, stall) = (sched.spares.slot(number), &sched.carriers[carrier].stall);
    serve((sched, carrier), Role::Spare, &slot.progress, |event_loop, worker| {
        if slot.is_rescue.load(Relaxed) {
            // A thread that has not started holds no lock.
            worker.queue.favour_started();
            worker.favour_those_that_gave_way();
        }
        event_loop.run(|| stall.spare() == Some(number) && !sched.has_stopped());
        work_overtime(event_loop, worker);
    })
}

/// Makes the calling OS thread a worker during `work`, and passes on what that leaves behind.
/// Returns `false` if the worker has retired, and the OS thread must
/// [finish](Retirement::finish) and exit.
pub(super) fn serve(
    (sched, carrier): (&Sched, usize),
    role: Role,
    progress: &Progress,
    work: impl FnOnce(&mut EventLoop<'_>, &Worker<'_>),
) -> bool {
    let (unfinished, role) = Worker::with((sched, carrier), role, progress, |worker| {
        work(&mut EventLoop::new(worker), worker);
        (worker.queue.take_next(), worker.role())
    });
    if role == Role::Retired {
        sched.spares.retired.fetch_sub(1, Relaxed);
    }
    if let Some(runnable) = unfinished {
        runnable.submit_slowly();
    }
    if role != Role::Carrier {
        sched.recheck_if_closed();
    }
    role != Role::Retired
}

/// Keeps taking threads while they keep blocking. Otherwise each blocking call would cost its
/// carrier the time that the monitor takes to notice.
fn work_overtime(event_loop: &mut EventLoop<'_>, worker: &Worker<'_>) {
    let mut now = Deadline::now();
    let mut counted = None;
    let mut review = now.plus(OVERTIME);
    while !worker.is_retired() {
        let before = *counted.get_or_insert_with(sys::thread::times_blocked);
        let Some(end) = event_loop.round(now) else { return };
        now = end;
        if now >= review && !worker.is_retired() {
            let count = sys::thread::times_blocked();
            if count == before {
                return;
            }
            (counted, review) = (Some(count), now.plus(OVERTIME));
        }
    }
}

/// Makes the wakes, and starts the OS threads, that others have asked the monitor for.
pub(super) fn serve_requests(sched: &Arc<Sched>, now: Deadline) {
    super::kernel_state::rouse_listed();
    errand::serve(sched);
    retire::fill_vacancies(sched, now);
}

/// Waits for every OS thread that was started here. The scheduler has stopped, so none has a thread
/// to run.
pub(super) fn dismiss(sched: &Arc<Sched>) {
    sched.spares.slots().for_each(|slot| slot.called.notify());
    let mut backoff = Backoff::default();
    // Acquire pairs with the last step of each.
    while sched.spares.outstanding.load(Acquire) != 0 {
        errand::serve(sched);
        backoff.snooze();
    }
}
