//! Sleeping and yielding.

use std::ffi::{c_int, c_uint};
use std::time::Duration;

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, TIMER_ABSTIME, clockid_t, timespec};

use super::memory;
use crate::sched;
use crate::sched::wait::{Blocker, OnSignal, Wait, sleep_as};
use crate::sys::Deadline;
use crate::sys::kernel::Reply;

/// `None` if the kernel would refuse `time`.
pub(super) fn deadline(time: &timespec, is_absolute: bool) -> Option<Deadline> {
    let nanoseconds = u32::try_from(time.tv_nsec).ok().filter(|&part| part < 1_000_000_000)?;
    let span = Duration::new(time.tv_sec.try_into().ok()?, nanoseconds);
    Some(if is_absolute { Deadline::PAST.plus(span) } else { Deadline::after(span) })
}

/// # Safety
/// The arguments are valid for `clock_nanosleep`.
pub(super) unsafe fn sleep(
    clock: clockid_t,
    flags: c_int,
    time: *const timespec,
    left: *mut timespec,
) -> Option<Reply> {
    let is_absolute = match (clock, flags) {
        (CLOCK_MONOTONIC | CLOCK_REALTIME, 0) => false,
        (CLOCK_MONOTONIC, TIMER_ABSTIME) => true,
        _ => return None,
    };
    // SAFETY: any bits make a time.
    let deadline = deadline(&unsafe { memory::read(time) }?, is_absolute)?;
    let Some(rest) = until(deadline) else { return Some(Ok(0)) };
    if !is_absolute && !left.is_null() {
        // SAFETY: the caller's promise.
        unsafe {
            *left = timespec { tv_sec: rest.as_secs() as _, tv_nsec: rest.subsec_nanos().into() }
        };
    }
    Some(Err(libc::EINTR))
}

/// `sleep`, which gives the whole seconds that are left.
pub(super) fn for_seconds(seconds: c_uint) -> Reply {
    Ok(until(Deadline::after(Duration::from_secs(seconds.into())))
        .map_or(0, |rest| rest.as_secs() as usize))
}

pub(super) fn for_micros(micros: c_uint) -> Reply {
    until(Deadline::after(Duration::from_micros(micros.into()))).map_or(Ok(0), |_| Err(libc::EINTR))
}

/// Gives the time that is left if a signal handler ends the sleep.
fn until(deadline: Deadline) -> Option<Duration> {
    let wait = Wait::new(Blocker::Sleep).until(deadline).on_signal(OnSignal::End);
    sleep_as(&wait).err().map(|_| deadline.since(Deadline::now()))
}

pub(super) fn yield_now() -> Option<Reply> {
    sched::yield_now().then_some(Ok(0))
}
