//! Waking a thread for a signal, without touching the runtime.
//!
//! A signal handler may call `pthread_kill`, and it may have interrupted its OS thread in the middle
//! of a switch, or with a run queue's lock. So the sender only lists the thread, and a monitor wakes it.

use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::identity::Visit;
use super::record::Record;
use crate::sched::Thread;
use crate::sched::state::{State, Wake};
use crate::sys;

/// Ends the list. Any other link is the id of a block.
const END: i32 = -1;

/// The latest to be listed. Whoever takes from the list takes all of it.
static LATEST: AtomicI32 = AtomicI32::new(END);

/// Ends a visit to the thread `id`, which was [located](Visit::locate) nowhere, and has it arrive soon.
pub(super) fn rouse_soon(visit: Visit, id: i32) {
    let thread = visit.thread();
    if thread.scheduler().is_some() {
        // Its scheduler's code must not run on a monitor.
        return visit.rouse();
    }
    // In any other state it is on its way. In these it has run, so its home is set for good.
    if matches!(thread.state.get(), State::Parking | State::Parked) {
        list(id, visit.record);
        thread.home().expect("it has run").sched().monitor.notify();
    }
}

fn list(id: i32, record: &Record) {
    let link = &record.listed_before;
    // A thread that is listed already needs no second wake. This writes the link even so, to
    // release the signal to the swap in `rouse_listed`.
    let claim = |before| Some(if before == 0 { END } else { before });
    if link.fetch_update(AcqRel, Acquire, claim) == Ok(0) {
        let _always = LATEST.fetch_update(Release, Relaxed, |latest| {
            link.swap(latest, Relaxed);
            Some(id)
        });
    }
}

/// Wakes the threads that are listed. It is for a monitor, so it neither waits nor frees a thread.
pub(in crate::sched) fn rouse_listed() {
    let mut next = if LATEST.load(Relaxed) == END { END } else { LATEST.swap(END, Acquire) };
    while let id @ 1.. = next {
        next = Record::find(id).expect("it is listed").listed_before.swap(0, AcqRel);
        // The block may have gone to another thread since.
        let is_ours = |visit: &Visit| visit.thread().scheduler().is_none();
        let Some(visit) = Visit::to(id).ok().filter(is_ours) else { continue };
        // A park that began before the first visit may be one that overlooks a stray notice.
        if visit.thread().state.get() == State::Parking {
            rouse_soon(visit, id);
            sys::thread::yield_now();
        } else {
            // SAFETY: the thread does not end during the visit, and the handle is not dropped.
            ManuallyDrop::new(unsafe { Thread::from_raw(visit.thread) }).wake(Wake::Notice);
        }
    }
}
