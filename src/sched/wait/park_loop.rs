//! The loop around park: look, park, and look again.

use std::ptr::{self, NonNull};

use super::{Blocker, Cancel, Interrupted, OnSignal, Signal, Wait};
use crate::continuation::chain;
use crate::sched::marks::{self, Exposure};
use crate::sched::state::{Hears, State, Wake};
use crate::sched::{self, Header, current, pin, unmount};
use crate::sys::Deadline;

/// What a wait that timed out at once is charged, so that a polling loop gives way.
const POLL_COST: u32 = 16;

/// Waits until `done` says so. Whoever makes that true must then wake the thread.
///
/// # Safety
/// The caller is `me`.
#[inline(always)]
pub(super) unsafe fn wait_until(
    me: NonNull<Header>,
    wait: &Wait<'_>,
    permit: bool,
    done: impl Fn() -> bool,
) -> Result<(), Cancel> {
    // SAFETY: a running thread is alive.
    let thread = unsafe { me.as_ref() };
    if !is_plain(thread, wait) {
        // SAFETY: the caller's promise.
        return unsafe { wait_otherwise(me, wait, permit, &done) };
    }
    let hears = Hears { permit, interrupt: wait.interruptible };
    loop {
        if let Some(result) = look(thread, hears, wait, &done) {
            return result;
        }
        // SAFETY: the caller is `me`, and can unmount.
        unsafe { unmount::park(me, hears, wait) };
    }
}

/// Whether the caller, `thread`, can unmount for this wait and needs no timer.
#[inline(always)]
pub(super) fn is_plain(thread: &Header, wait: &Wait<'_>) -> bool {
    wait.deadline == Deadline::NEVER && thread.is_at_root() && !thread.kernel.stays()
}

#[inline(always)]
fn look(
    thread: &Header,
    hears: Hears,
    wait: &Wait<'_>,
    done: impl Fn() -> bool,
) -> Option<Result<(), Cancel>> {
    let is_signalled = wait.on_signal != OnSignal::GoOn && thread.kernel.is_signalled();
    if done() {
        Some(Ok(()))
    } else if is_signalled || hears.interrupt && thread.state.has(Wake::Interrupt) {
        Some(Err(Cancel::Interrupted))
    } else {
        None
    }
}

/// The waits that have a deadline, that block the OS thread, or that have to consult the chain.
///
/// # Safety
/// The caller is `me`.
#[inline(never)]
unsafe fn wait_otherwise(
    me: NonNull<Header>,
    wait: &Wait<'_>,
    permit: bool,
    done: &dyn Fn() -> bool,
) -> Result<(), Cancel> {
    // SAFETY: a running thread is alive.
    let thread = unsafe { me.as_ref() };
    if thread.state.is_offloaded() {
        // The closure of a `blocking` call waits. Meanwhile the thread shows this wait instead.
        thread.state.stop_waiting(State::Running);
        let (waiting, top) = (thread.waiting.get(), thread.top.get());
        // SAFETY: the caller's promise.
        let result = unsafe { wait_otherwise(me, wait, permit, done) };
        thread.waiting.set(waiting);
        thread.top.set(top);
        thread.state.finish_offload();
        return result;
    }
    // SAFETY: the caller's promise.
    let in_real_time = |wait: &Wait<'_>, done: &dyn Fn() -> bool| unsafe {
        wait_in_real_time(me, wait, permit, done)
    };
    match thread.clock() {
        Some(clock) => clock.wait(thread, wait, done, in_real_time),
        None => in_real_time(wait, done),
    }
}

/// # Safety
/// The caller is `me`.
#[inline]
unsafe fn wait_in_real_time(
    me: NonNull<Header>,
    wait: &Wait<'_>,
    permit: bool,
    done: &dyn Fn() -> bool,
) -> Result<(), Cancel> {
    // SAFETY: a running thread is alive.
    let thread = unsafe { me.as_ref() };
    if thread.is_at_root() {
        // SAFETY: the caller's promise.
        return unsafe {
            wait_with_deadline(me, Hears { permit, interrupt: wait.interruptible }, wait, done)
        };
    }
    let exposure = if wait.interruptible { Exposure::here() } else { Exposure::NONE };
    // A wait that starts after its limit sets no timer and does not park.
    let late = exposure.limit != Deadline::NEVER && exposure.limit <= Deadline::now();
    let limit = if late { Deadline::PAST } else { exposure.limit };
    let limited = late || limit < wait.deadline;
    let wait = wait.until(wait.deadline.min(limit));
    thread.top.set(chain::top());
    // SAFETY: the caller's promise.
    let result =
        unsafe { wait_with_deadline(me, Hears { permit, interrupt: exposure.flag }, &wait, done) };
    thread.top.set(ptr::null());
    match result {
        Err(Cancel::TimedOut) if limited && marks::out_of_time() => Err(Cancel::Interrupted),
        result => result,
    }
}

/// # Safety
/// The caller is `me`.
#[inline]
unsafe fn wait_with_deadline(
    me: NonNull<Header>,
    hears: Hears,
    wait: &Wait<'_>,
    done: &dyn Fn() -> bool,
) -> Result<(), Cancel> {
    // SAFETY: a running thread is alive.
    let thread = unsafe { me.as_ref() };
    let look = || look(thread, hears, wait, done);
    let mut in_time = wait.deadline != Deadline::PAST;
    if !in_time || !thread.can_unmount() {
        loop {
            if let Some(result) = look().or((!in_time).then_some(Err(Cancel::TimedOut))) {
                return result;
            }
            in_time = pin::park_pinned(thread, hears, wait);
        }
    }
    if let Some(result) = look() {
        return result;
    }
    // SAFETY: the caller is `me`, and can unmount. The alarm is notified or cancelled before it
    // goes, since nothing here unwinds.
    unsafe {
        let alarm = Signal::new(Some(me));
        // The carrier is of the thread's own scheduler, so it lasts as long as the thread does.
        let carrier = current::with_worker(|worker| ptr::from_ref(worker.carrier));
        let carrier = &*carrier.expect("a thread that can unmount is on a worker");
        let key = (wait.deadline != Deadline::NEVER).then(|| {
            let (key, is_earliest) = carrier.timers.set(&alarm, wait.deadline);
            if is_earliest {
                carrier.wake_sleeper();
            }
            key
        });
        loop {
            unmount::park(me, hears, wait);
            let rang = alarm.is_notified();
            if let Some(result) = look().or(rang.then_some(Err(Cancel::TimedOut))) {
                if let Some(key) = key.filter(|_| !rang) {
                    carrier.timers.cancel(&alarm, key);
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
        Cancel::Interrupted => drop(sched::yield_now()),
        Cancel::TimedOut => sched::give_way(POLL_COST),
    }
    cancel
}

/// Fails, after a yield, if the calling thread has an interrupt that is not shielded, or is out
/// of time.
#[inline]
pub(crate) fn check_interrupt() -> Result<(), Interrupted> {
    let me = current::me();
    let flagged = me.state.has(Wake::Interrupt);
    if flagged || !me.is_at_root() { check_marks(flagged) } else { Ok(()) }
}

#[inline(never)]
fn check_marks(flagged: bool) -> Result<(), Interrupted> {
    if flagged && Exposure::here().flag || marks::out_of_time() {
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
    let result = unsafe { wait_until(me.as_raw(), &wait, true, || me.state.take(Wake::Permit)) };
    if let Err(cancel) = result {
        after_cancel(cancel);
    }
}

pub(crate) fn sleep(deadline: Deadline, interruptible: bool) -> Result<(), Interrupted> {
    sleep_as(&Wait::new(Blocker::Sleep).until(deadline).interruptible(interruptible))
}

/// Waits for nothing but the end of `wait`.
pub(crate) fn sleep_as(wait: &Wait<'_>) -> Result<(), Interrupted> {
    // SAFETY: that is the caller.
    let result = unsafe { wait_until(current::me().as_raw(), wait, false, || false) };
    let interrupted = result == Err(Cancel::Interrupted);
    if interrupted || wait.deadline == Deadline::PAST {
        sched::yield_now();
    }
    if interrupted { Err(Interrupted::new()) } else { Ok(()) }
}
