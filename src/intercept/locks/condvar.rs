//! Condition variables. A thread that parks never writes to the object, so libc knows only of the
//! waiters that block. A signal wakes one of each kind, as a futex wake does.

use std::ffi::c_int;

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, ETIMEDOUT};
use libc::{pthread_cond_t, pthread_mutex_t};

use super::layout::Layout;
use super::{Limit, Line, Until, if_parking};
use crate::intercept::entry::entry_points;
use crate::sched::wait::OnSignal;

entry_points! {
    wrapping {
        fn pthread_cond_signal(condvar: *mut pthread_cond_t) -> c_int = notify::<1>;
        fn pthread_cond_broadcast(condvar: *mut pthread_cond_t) -> c_int = notify::<{ usize::MAX }>;
    }
}

#[inline(always)]
fn line(condvar: *mut pthread_cond_t) -> Line {
    Line { address: condvar.addr(), kind: "pthread condition variable" }
}

/// # Safety
/// `next` is libc's function, and `condvar` is valid for it.
#[inline(always)]
unsafe fn notify<const MOST: usize>(
    next: unsafe extern "C" fn(*mut pthread_cond_t) -> c_int,
    condvar: *mut pthread_cond_t,
) -> c_int {
    // SAFETY: the caller's promise. libc goes first, because a thread that wakes may free it.
    let status = unsafe { next(condvar) };
    line(condvar).wake(MOST);
    status
}

/// Waits, if the caller can do so by parking. A time with no clock is on the variable's own.
///
/// # Safety
/// The arguments are valid for libc's wait, and `mutex` is of a kind that [`super::mutex`] serves.
#[inline(always)]
pub(crate) unsafe fn wait(
    condvar: *mut pthread_cond_t,
    mutex: *mut pthread_mutex_t,
    until: Until,
) -> Option<c_int> {
    // SAFETY: the caller's promise.
    if_parking(|| unsafe {
        let layout = Layout::for_parking().filter(|it| !it.shared_condvar.is_set(condvar))?;
        let own =
            if layout.monotonic_condvar.is_set(condvar) { CLOCK_MONOTONIC } else { CLOCK_REALTIME };
        let limit = Limit::of(until, own)?;
        let (unlocked, was_woken) = line(condvar).stand(OnSignal::GoOn, |wait_until| {
            let status = libc::pthread_mutex_unlock(mutex);
            while status == 0 && wait_until(limit.deadline()).is_err() && !limit.has_passed() {}
            status
        });
        if unlocked != 0 {
            if was_woken {
                line(condvar).wake(1);
            }
            return Some(unlocked);
        }
        let locked = libc::pthread_mutex_lock(mutex);
        Some(if locked != 0 || was_woken { locked } else { ETIMEDOUT })
    })
}
