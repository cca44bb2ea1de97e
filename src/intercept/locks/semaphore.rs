//! Semaphores. A signal handler may post one: its wake goes through the relay.

use std::ffi::c_int;

use libc::{CLOCK_REALTIME, clockid_t, sem_t, timespec};

use super::layout::Layout;
use super::{Attempt, Limit, Line};
use crate::intercept::entry::entry_points;
use crate::sched::wait::OnSignal;
use crate::sys::kernel::Reply;

entry_points! {
    parking {
        fn sem_wait(semaphore: *mut sem_t) -> c_int
            = wait(semaphore, Limit::Never);
        fn sem_timedwait(semaphore: *mut sem_t, time: *const timespec) -> c_int
            = wait(semaphore, Limit::at(CLOCK_REALTIME, time)?);
        fn sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, time: *const timespec) -> c_int
            = wait(semaphore, Limit::at(clock, time)?);
    }
    wrapping {
        fn sem_post(semaphore: *mut sem_t) -> c_int = post;
    }
}

#[inline(always)]
fn line(semaphore: *mut sem_t) -> Line {
    Line { address: semaphore.addr(), kind: "semaphore" }
}

/// # Safety
/// `semaphore` has been initialised, and the caller can unmount.
unsafe fn wait(semaphore: *mut sem_t, limit: Limit) -> Option<Reply> {
    // SAFETY: the caller's promise.
    let is_taken = || unsafe { libc::sem_trywait(semaphore) } == 0;
    if is_taken() {
        return Some(Ok(0));
    }
    // SAFETY: the caller's promise.
    Layout::for_parking().filter(|it| unsafe { !it.shared_semaphore.is_set(semaphore) })?;
    let attempt = || if is_taken() { Attempt::Over(0) } else { Attempt::Busy };
    // The kernel restarts only a wait that has no timeout.
    let is_timed = !matches!(limit, Limit::Never);
    let on_signal = if is_timed { OnSignal::End } else { OnSignal::EndUnlessRestarting };
    let status = line(semaphore).acquire_unless(on_signal, limit, attempt);
    Some(if status == 0 { Ok(0) } else { Err(status) })
}

/// # Safety
/// `next` is libc's function, and `semaphore` is valid for it.
#[inline(always)]
unsafe fn post(next: unsafe extern "C" fn(*mut sem_t) -> c_int, semaphore: *mut sem_t) -> c_int {
    // SAFETY: the caller's promise.
    let status = unsafe { next(semaphore) };
    line(semaphore).wake(1);
    status
}
