//! Sending a signal to a virtual thread.
//!
//! A thread that is running gets it from the kernel, on its OS thread. Any other has it noted, is
//! woken, and raises it as it arrives. So a handler always has the thread's stack and thread-locals.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::identity::Visit;
use super::record::Record;
use super::{Flags, KernelState, mask, stay};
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
        None => visit.rouse(),
    }
    Ok(())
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

/// Raises the signals that were left for `me`, which has arrived and has its mask. `wait` says
/// whether a handler ends the wait that it is in.
pub(super) fn deliver(me: &Header, record: &Record, wait: OnSignal) {
    let pending = record.pending.swap(0, SeqCst);
    if pending == 0 {
        return;
    }
    record.sent.fetch_or(pending, Relaxed);
    let blocked = mask::of(me);
    for signal in signals::members(pending) {
        let restarts = signals::handler_restarts(signal).filter(|_| blocked & only(signal) == 0);
        if let (Some(_), OnSignal::End) | (Some(false), OnSignal::EndUnlessRestarting) =
            (restarts, wait)
        {
            me.kernel.set(Flags::SIGNALLED);
        }
        signals::send(me.kernel.os_thread.load(Relaxed), signal);
    }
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
    /// Whether a handler has ended the thread's present wait.
    pub(in crate::sched) fn is_signalled(&self) -> bool {
        self.has(Flags::SIGNALLED)
    }

    /// The same, but it says so once.
    #[inline]
    pub(in crate::sched) fn take_signalled(&self) -> bool {
        self.take(Flags::SIGNALLED)
    }
}
