//! Sleeping and yielding.

use std::ffi::c_int;
use std::time::Duration;

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, TIMER_ABSTIME, clockid_t, timespec};

use super::{Reply, memory};
use crate::sched;
use crate::sched::wait;
use crate::sys::Deadline;

/// `None` if the kernel would refuse `time`.
pub(super) fn deadline(time: &timespec, is_absolute: bool) -> Option<Deadline> {
    let nanoseconds = u32::try_from(time.tv_nsec).ok().filter(|&part| part < 1_000_000_000)?;
    let span = Duration::new(time.tv_sec.try_into().ok()?, nanoseconds);
    Some(if is_absolute { Deadline::PAST.plus(span) } else { Deadline::after(span) })
}

/// No signal cuts it short, so there is never any time left to report.
pub(super) fn sleep(clock: clockid_t, flags: c_int, time: *const timespec) -> Option<Reply> {
    let is_absolute = match (clock, flags) {
        (CLOCK_MONOTONIC | CLOCK_REALTIME, 0) => false,
        (CLOCK_MONOTONIC, TIMER_ABSTIME) => true,
        _ => return None,
    };
    // SAFETY: any bits make a time.
    let deadline = deadline(&unsafe { memory::read(time) }?, is_absolute)?;
    until(deadline)
}

pub(super) fn pause_for(time: Duration) -> Option<Reply> {
    until(Deadline::after(time))
}

fn until(deadline: Deadline) -> Option<Reply> {
    wait::sleep(deadline, false).ok().map(|()| Ok(0))
}

pub(super) fn yield_now() -> Option<Reply> {
    sched::yield_now().then_some(Ok(0))
}
