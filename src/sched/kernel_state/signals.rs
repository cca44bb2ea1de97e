//! Sending a signal to a virtual thread.
//!
//! A thread that is running gets it from the kernel, on its OS thread. Any other has it noted, is
//! woken, and raises it as it arrives. So a handler always has the thread's stack and thread-locals.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, fence};

use super::identity::{self, Visit};
use super::record::Record;
use super::{Flags, KernelState, mask, rousing, stay};
use crate::sched::Header;
use crate::sched::current::Me;
use crate::sched::wait::OnSignal;
use crate::sys::signals::{self, FIRST_QUEUED, OWN_DOING, only};

/// Sends `signal`, which the kernel does not queue, to the virtual thread `id`.
pub(crate) fn send(id: i32, signal: c_int) -> Result<(), c_int> {
    let visit = Visit::to(id)?;
    if signal == 0 {
        return Ok(());
    }
    // Either this finds the thread, or the thread finds the signal. If both do, one takes it.
    let (record, bit) = (visit.record, only(signal));
    record.pending.fetch_or(bit, SeqCst);
    match visit.locate(Flags::VISITED) {
        Some(os_thread) if record.pending.fetch_and(!bit, SeqCst) & bit != 0 => {
            record.sent.fetch_or(bit, Relaxed);
            signals::send(os_thread, signal);
        }
        Some(_) => {}
        None => rousing::rouse_soon(visit, id),
    }
    Ok(())
}

/// The id of the thread that stands for the process's main thread, or zero.
static MAIN: AtomicI32 = AtomicI32::new(0);

/// Calls `f` as that thread, unless another is already.
pub(crate) fn as_main<R>(f: impl FnOnce() -> R) -> R {
    let claim = |&id: &i32| MAIN.compare_exchange(0, id, Relaxed, Relaxed).is_ok();
    let claimed = identity::own_id().filter(claim);
    let result = f();
    claimed.inspect(|_| MAIN.store(0, Relaxed));
    result
}

/// For the handler of a signal that an idle worker has taken. The kernel would have preferred the
/// main thread, and ended the call that it waits in. Returns whether the signal has gone there.
#[cfg(feature = "intercept")]
pub(crate) fn pass_to_main(signal: c_int) -> bool {
    use crate::sched::{current, worker::Role};

    let accepts = |main: Visit| {
        !main.thread().kernel.has(Flags::MASK) || main.record.mask.load(Relaxed) & only(signal) == 0
    };
    let main = MAIN.load(Relaxed);
    main != 0
        && signal < FIRST_QUEUED
        && only(signal) & (OWN_DOING | signals::FAULTS | only(libc::SIGABRT)) == 0
        && current::with_worker(|worker| worker.switch.is_at_base() && worker.role() != Role::Guest) == Some(true)
        // A handler for one time only is gone by now.
        && signals::handler_restarts(signal).is_some()
        && Visit::to(main).is_ok_and(accepts)
        && send(main, signal).is_ok()
}

/// Call this before the caller sends `signal`, from 1 to 64, to its own OS thread. If the thread has
/// blocked it, it stays pending for the thread.
pub(crate) fn before_raise(me: &Me, signal: c_int) -> Result<(), c_int> {
    if signals::mask() & only(signal) == 0 {
        return Ok(());
    } else if signal >= FIRST_QUEUED {
        return stay::bind(me);
    }
    me.enrolled()?.sent.fetch_or(only(signal), Relaxed);
    me.kernel.set(Flags::VISITED);
    Ok(())
}

/// Raises the signals that were left for `me`, which has arrived and has its mask. But if `wait`
/// is one that a handler ends, this ends it first and leaves them for `raise_held`, as the kernel
/// does with its own calls. So a handler may jump out of the call.
pub(super) fn deliver(me: &Header, record: &Record, wait: OnSignal) {
    // Only the first visitor fences for the thread, which has just said where it is.
    fence(SeqCst);
    let pending = record.pending.load(SeqCst);
    if pending == 0 || me.kernel.is_signalled() {
        return;
    }
    if wait != OnSignal::GoOn
        && let handlers = signals::members(pending & !mask::of(me))
        && let Some(restarts) = handlers.filter_map(signals::handler_restarts).min()
    {
        if restarts && wait == OnSignal::EndUnlessRestarting {
            me.kernel.set(Flags::RESTARTS);
        }
        me.kernel.set(Flags::SIGNALLED);
        return;
    }
    // One at a time, since a handler may not return.
    for signal in signals::members(pending) {
        if record.pending.fetch_and(!only(signal), SeqCst) & only(signal) != 0 {
            record.sent.fetch_or(only(signal), Relaxed);
            signals::send(me.kernel.os_thread.load(Relaxed), signal);
        }
    }
}

/// Whoever makes a wait that a handler ends calls this once it has cleared up. Returns whether the
/// call is to be made again, if it came to nothing.
#[cfg(feature = "intercept")]
#[inline(always)]
pub(crate) fn raise_held(me: &Header) -> bool {
    #[cold]
    fn raise(me: &Header) -> bool {
        let restarts = me.kernel.take(Flags::RESTARTS);
        me.kernel.take(Flags::SIGNALLED);
        me.record().inspect(|record| deliver(me, record, OnSignal::GoOn));
        restarts
    }

    me.kernel.is_signalled() && raise(me)
}

/// Takes back from the OS thread what is pending there for `me`, which is leaving it. The return
/// from that call also delivers any other signal that is on its way.
pub(super) fn take_back(me: &Header, record: &Record) {
    let sent = record.sent.swap(0, Relaxed);
    if sent == 0 && !me.kernel.has(Flags::MASK) {
        return;
    }
    let mut own = (sent | OWN_DOING) & mask::of(me);
    if sent | own != 0 {
        while let Some(signal) = signals::take_pending(own) {
            own &= !only(signal);
            record.pending.fetch_or(only(signal), SeqCst);
        }
    }
}

impl KernelState {
    /// Whether a signal is waiting for the thread's present call to end.
    #[inline(always)]
    pub(in crate::sched) fn is_signalled(&self) -> bool {
        self.has(Flags::SIGNALLED)
    }
}
