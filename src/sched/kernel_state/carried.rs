//! State that goes with a thread from one OS thread to the next, and on to its children.

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::Duration;

use super::identity::{self, Visit};
use super::record::{Record, SignalStack};
use super::{Flags, mask, signals, stay};
use crate::sched::current::{self, Me};
use crate::sched::wait::OnSignal;
use crate::sched::{Header, Runnable, Sched, Worker};
use crate::send_continuation::Resumer;
use crate::sys::float::Modes;
use crate::sys::kernel::{self, Reply};
use crate::sys::{self, Critical};

/// The places of a thread's own value, and of its OS thread's.
const OWN: usize = 0;
const OUTER: usize = 1;

/// Gives the worker's OS thread the state of `me`, which has just arrived on it.
#[cold]
pub(in crate::sched) fn arrive(worker: &Worker<'_>, me: &Header, wait: OnSignal) {
    let _critical = Critical::enter();
    stay::bind_if_wanted(me);
    worker.wear_mask_of(me);
    load(me, wait);
}

fn load(me: &Header, wait: OnSignal) {
    let Some(record) = me.record() else { return };
    if me.kernel.has(Flags::SIGNAL_STACK) {
        swap_signal_stack(&record.signal_stacks[OWN], &record.signal_stacks[OUTER]);
    }
    if me.kernel.has(Flags::FLOAT) {
        record.float[OUTER].store(Modes::get().0, Relaxed);
        Modes(record.float[OWN].load(Relaxed)).set();
    }
    if me.kernel.has(Flags::CLOCK) {
        record.cpu_from.store(cpu_time(0), Relaxed);
    }
    signals::deliver(me, record, wait);
}

/// Takes the state of `me` off its OS thread, which it has said that it is leaving. Returns `false`,
/// and does not, if the thread must stay after all.
#[cold]
pub(in crate::sched) fn depart(me: &Header, can_stay: bool) -> bool {
    let _critical = Critical::enter();
    let record = me.record().inspect(|record| record.outwait_visitors());
    if can_stay {
        stay::bind_if_wanted(me);
        if me.kernel.stays() {
            return false;
        }
    } else if me.kernel.has(Flags::WANTED) {
        stay::retire();
    }
    if let Some(record) = record {
        mask::read_back(me, record);
        signals::take_back(me, record);
        unload(me, record);
    }
    true
}

/// Raises what was left for `me` while it seemed to be leaving, which it is not.
pub(in crate::sched) fn stay_after_all(me: &Header, wait: OnSignal) {
    if let Some(record) = me.record() {
        signals::deliver(me, record, wait);
    }
}

/// All but the mask, which stays on until the next thread needs another.
pub(super) fn unload(me: &Header, record: &Record) {
    if me.kernel.has(Flags::SIGNAL_STACK) {
        swap_signal_stack(&record.signal_stacks[OUTER], &record.signal_stacks[OWN]);
    }
    if me.kernel.has(Flags::FLOAT) {
        record.float[OWN].store(Modes::get().0, Relaxed);
        Modes(record.float[OUTER].load(Relaxed)).set();
    }
    if let from @ 1.. = record.cpu_from.load(Relaxed) {
        record.cpu.fetch_add(cpu_time(0).saturating_sub(from), Relaxed);
        record.cpu_from.store(0, Relaxed);
    }
}

/// Calls `f`, in which the caller's code runs on no OS thread or on another, from the caller's own.
pub(in crate::sched) fn away<R>(me: &Header, f: impl FnOnce() -> R) -> R {
    let os_thread = me.kernel.os_thread.load(Relaxed);
    if me.kernel.publish(0) {
        depart(me, false);
    }
    let result = f();
    if me.kernel.publish(os_thread) {
        current::with_worker(|worker| arrive(worker, me, OnSignal::GoOn));
    }
    result
}

/// Calls `f` as `me`, on an OS thread of the blocking pool that has its thread-locals.
pub(in crate::sched) fn on_pool(me: &Header, f: impl FnOnce()) {
    let outer = sys::signals::set_mask(mask::of(me));
    me.kernel.take(Flags::DEPARTING);
    if me.kernel.publish(sys::thread::id()) {
        stay::bind_if_wanted(me);
        load(me, OnSignal::GoOn);
    }
    f();
    if me.kernel.publish(0) {
        // A visitor may have changed this OS thread, which the thread must then keep.
        me.record().inspect(|record| record.outwait_visitors());
        stay::bind_if_wanted(me);
        depart(me, false);
    }
    if me.kernel.stays() {
        stay::retire();
    }
    sys::signals::set_mask(outer);
}

/// Gives a new thread, which `sched` is to count, the caller's signal mask and floating-point modes.
#[cold]
pub(crate) fn pass_on(child: &Runnable, sched: &Sched) -> io::Result<()> {
    let (mask, modes) = (mask::for_child(sched), Modes::get());
    if !child.header().has_block() || mask.is_none() && modes == Modes::DEFAULT {
        return Ok(());
    }
    // SAFETY: the runnable makes the caller the child's owner.
    let record = unsafe { identity::enrol(child.as_raw()) }.ok_or(io::ErrorKind::OutOfMemory)?;
    if let Some(mask) = mask {
        mask::give(child.header(), record, sched, mask);
    }
    if modes != Modes::DEFAULT {
        record.float[OWN].store(modes.0, Relaxed);
        child.header().kernel.set(Flags::FLOAT);
    }
    Ok(())
}

/// Call this before the caller changes its floating-point modes. It must not if this says no, for
/// want of memory.
pub(crate) fn before_float_change() -> bool {
    let Some(me) = identity::caller() else {
        // SAFETY: the resumer could make the same change at any point.
        return Resumer::get().is_none_or(|resumer| unsafe { resumer.run(before_float_change) });
    };
    let Ok(record) = me.enrolled() else { return false };
    if me.kernel.set(Flags::FLOAT) {
        record.float[OUTER].store(Modes::get().0, Relaxed);
    }
    true
}

/// Installs `new`, and keeps the one that it replaces in `old`.
fn swap_signal_stack(new: &SignalStack, old: &SignalStack) {
    let (new, mut before) = (new.each_ref().map(|word| word.load(Relaxed)), [0; 3]);
    // SAFETY: three words are a `stack_t`, and the kernel gave this one for the same thread or the
    // same OS thread. It is the user's until it has been replaced.
    let _ = unsafe {
        kernel::call(libc::SYS_sigaltstack, [&raw const new as usize, &raw mut before as usize])
    };
    keep(old, before);
}

fn keep(place: &SignalStack, [start, flags, size]: [u64; 3]) {
    // The flags are an `int`, and one of them only tells where the caller was.
    let flags = u64::from(flags as u32 & !(libc::SS_ONSTACK as u32));
    place.iter().zip([start, flags, size]).for_each(|(word, value)| word.store(value, Relaxed));
}

/// `sigaltstack` for the caller. Until it has its own, it is shown its OS thread's, so that std and
/// libraries make none. To put that one back means to have none of its own again.
///
/// # Safety
/// The arguments are valid for that call.
pub(crate) unsafe fn signal_stack(me: &Me, new: *const [u64; 3], old: *mut [u64; 3]) -> Reply {
    let (record, has_own) = (me.enrolled()?, me.kernel.has(Flags::SIGNAL_STACK));
    let mut before = [0; 3];
    // SAFETY: the caller's promise.
    unsafe {
        let shown = record.shown_stack.load(Relaxed);
        let puts_back = new.as_ref().is_some_and(|new| new[0] == shown && shown != 0);
        let outer = record.signal_stacks[OUTER].each_ref().map(|word| word.load(Relaxed));
        let put_back = if has_own { &raw const outer } else { std::ptr::null() };
        let new = if puts_back { put_back } else { new };
        kernel::call(libc::SYS_sigaltstack, [new as usize, &raw mut before as usize])?;
        if !has_own {
            record.shown_stack.store(before[0], Relaxed);
            keep(&record.signal_stacks[OUTER], before);
        }
        if puts_back {
            me.kernel.take(Flags::SIGNAL_STACK);
        } else if !new.is_null() {
            me.kernel.set(Flags::SIGNAL_STACK);
        }
        if !old.is_null() {
            old.write(before);
        }
    }
    Ok(0)
}

fn cpu_time(os_thread: i32) -> u64 {
    sys::thread::cpu_time_of(os_thread).as_nanos() as u64
}

/// Adds to the clock of a thread that has never asked for it a run which the monitor has noticed,
/// and which began when the calling OS thread's CPU time was `since`.
///
/// # Safety
/// The caller is the thread's owner, and the pointer covers the whole allocation.
#[cold]
pub(in crate::sched) unsafe fn charge_long_run(thread: NonNull<Header>, since: u64) {
    /// Anything less is the tail of a call that blocked.
    const LEAST: u64 = 200_000;
    // SAFETY: the caller's promise.
    unsafe {
        if thread.as_ref().has_block()
            && !thread.as_ref().kernel.has(Flags::CLOCK)
            && let run @ LEAST.. = cpu_time(0).saturating_sub(since)
            && let Some(record) = identity::enrol(thread)
        {
            record.cpu.fetch_add(run, Relaxed);
        }
    }
}

/// The CPU time of the virtual thread `id`. It is exact from when it is first asked for. Until then
/// only long runs are counted.
pub(crate) fn cpu_time_of(id: i32) -> Result<Duration, c_int> {
    let visit = Visit::to(id)?;
    let record = visit.record;
    let running = if identity::is_caller(id) && visit.thread().kernel.has_arrived() {
        let long_run = |worker: &Worker<'_>| {
            let is_noticed = worker.progress.recalled.load(Acquire);
            if is_noticed { worker.progress.cpu_when_still.load(Relaxed) } else { 0 }
        };
        if visit.thread().kernel.set(Flags::CLOCK) {
            record.cpu_from.store(current::with_worker(long_run).unwrap_or(0), Relaxed);
        }
        Some(0)
    } else {
        visit.locate(Flags::CLOCK)
    };
    let present = running.map_or(0, |os_thread| {
        let now = cpu_time(os_thread);
        let from = record.cpu_from.compare_exchange(0, now, SeqCst, SeqCst).err();
        now.saturating_sub(from.unwrap_or(now))
    });
    // A run that is just being added may be missed, and a clock must not go back.
    let total = record.cpu.load(Relaxed) + present;
    Ok(Duration::from_nanos(total.max(record.cpu_shown.fetch_max(total, Relaxed))))
}
