//! The loop around park: look, park, and look again.

use std::ptr::NonNull;

use super::{Blocker, Cancel, Interrupted, Signal, Wait};
use crate::sys::Deadline;
use crate::vthread::state::{Hears, Wake};
use crate::vthread::{self, Control, current};

/// What a wait that timed out at once is charged, so that a polling loop gives way.
const POLL_COST: u32 = 16;

/// Waits until `done` says so. Whoever makes that true must then wake the thread.
///
/// # Safety
/// The caller is `me`.
#[inline]
pub(super) unsafe fn block(
    me: NonNull<Control>,
    wait: &Wait<'_>,
    permit: bool,
    done: impl Fn() -> bool,
) -> Result<(), Cancel> {
    // SAFETY: a running thread is alive.
    let thread: &Control = unsafe { me.as_ref() };
    let hears = Hears { permit, interrupt: wait.interruptible && thread.shields.get() == 0 };
    let look = || {
        if done() {
            Some(Ok(()))
        } else if hears.interrupt && thread.state.has(Wake::Interrupt) {
            Some(Err(Cancel::Interrupted))
        } else {
            None
        }
    };
    if wait.deadline != Deadline::NEVER || !thread.can_unmount() {
        // SAFETY: the caller's promise.
        return unsafe { block_otherwise(me, hears, wait, &look) };
    }
    loop {
        if let Some(result) = look() {
            return result;
        }
        // SAFETY: the caller is `me`, and can unmount.
        unsafe { vthread::park(me, hears, wait) };
    }
}

/// The waits that have a deadline, or that block the OS thread.
///
/// # Safety
/// The caller is `me`.
#[inline(never)]
unsafe fn block_otherwise(
    me: NonNull<Control>,
    hears: Hears,
    wait: &Wait<'_>,
    look: &dyn Fn() -> Option<Result<(), Cancel>>,
) -> Result<(), Cancel> {
    // SAFETY: a running thread is alive.
    let thread: &Control = unsafe { me.as_ref() };
    let mut in_time: bool = wait.deadline != Deadline::PAST;
    if !in_time || !thread.can_unmount() {
        loop {
            if let Some(result) = look().or((!in_time).then_some(Err(Cancel::TimedOut))) {
                return result;
            }
            in_time = vthread::park_pinned(thread, hears, wait);
        }
    }
    if let Some(result) = look() {
        return result;
    }
    // SAFETY: the caller is `me`, and can unmount. The alarm is notified or cancelled before it
    // goes, since nothing here unwinds.
    unsafe {
        let (alarms, alarm) = (thread.home().alarms(), Signal::new(me));
        let key: u32 = alarms.set(&alarm, wait.deadline);
        loop {
            vthread::park(me, hears, wait);
            let rang: bool = alarm.is_notified();
            if let Some(result) = look().or(rang.then_some(Err(Cancel::TimedOut))) {
                if !rang {
                    alarms.cancel(&alarm, key);
                }
                return result;
            }
        }
    }
}

/// Keeps a loop that retries a cancelled wait from starving its carrier.
#[cold]
pub(super) fn after_cancel(cancel: Cancel) -> Cancel {
    match cancel {
        Cancel::Interrupted => drop(vthread::yield_now()),
        Cancel::TimedOut => vthread::give_way(POLL_COST),
    }
    cancel
}

/// Fails, after a yield, if the calling thread has an interrupt that is not shielded.
#[inline]
pub(crate) fn check_interrupt() -> Result<(), Interrupted> {
    if current::me().feels_interrupt() {
        after_cancel(Cancel::Interrupted);
        return Err(Interrupted::new());
    }
    Ok(())
}

/// Waits for the user's permit, and takes it.
#[inline]
pub(crate) fn park(deadline: Deadline) {
    let (me, wait) =
        (current::me(), Wait::new(Blocker::Permit).until(deadline).interruptible(true));
    // SAFETY: `me` is the caller.
    if let Err(cancel) = unsafe { block(me.as_raw(), &wait, true, || me.state.take(Wake::Permit)) }
    {
        after_cancel(cancel);
    }
}

pub(crate) fn sleep(deadline: Deadline, interruptible: bool) -> Result<(), Interrupted> {
    let (me, wait) = (current::me(), Wait::new(Blocker::Sleep).until(deadline));
    // SAFETY: `me` is the caller.
    let result = unsafe { block(me.as_raw(), &wait.interruptible(interruptible), false, || false) };
    let interrupted: bool = result == Err(Cancel::Interrupted);
    if interrupted || deadline == Deadline::PAST {
        vthread::yield_now();
    }
    if interrupted { Err(Interrupted::new()) } else { Ok(()) }
}
