//! A thread's CPU time, and timers that name a thread.

use std::ffi::c_int;
use std::time::Duration;

use libc::{CLOCK_THREAD_CPUTIME_ID, clockid_t, pid_t, rusage, timespec};

use crate::sched::identity;
use crate::sched::kernel_state::carried;
use crate::sys::interpose::weak;
use crate::sys::kernel::{self, Reply, conclude};
use crate::tcb;

weak! {
    // libc's reads the other clocks without a system call.
    fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int [static "__clock_gettime"] |next|
        = match next {
            Some(next) if clock >= 0 && clock != CLOCK_THREAD_CPUTIME_ID => next(clock, time),
            _ => conclude(read(clock, time)) as c_int,
        };

    fn clock_getres(clock: clockid_t, step: *mut timespec) -> c_int |next| = match next {
        Some(next) if clock >= 0 => next(clock, step),
        _ => conclude(resolution(clock, step)) as c_int,
    };

    #[cfg(not(target_feature = "crt-static"))]
    fn timer_create(clock: clockid_t, event: *mut libc::sigevent, timer: *mut libc::timer_t) -> c_int |next|
        = match next {
            Some(next) => create_timer(clock, event, |clock, event| next(clock, event, timer)),
            None => conclude(Err(libc::ENOSYS)) as c_int,
        };
}

/// The id of the virtual thread whose clock this is, if it is one's.
fn owner(clock: clockid_t) -> Option<pid_t> {
    /// Set in the id of a thread's clock, below the complement of the thread's own.
    const OF_THREAD: clockid_t = 4;
    match !(clock >> 3) {
        _ if clock == CLOCK_THREAD_CPUTIME_ID => identity::own_id(),
        _ if clock >= 0 || clock & OF_THREAD == 0 => None,
        0 => identity::own_id(),
        id => tcb::is_block_id(id).then_some(id),
    }
}

/// # Safety
/// `time` is valid for `clock_gettime`.
#[cold]
pub(super) unsafe fn read(clock: clockid_t, time: *mut timespec) -> Reply {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(id) = owner(clock).filter(|_| !time.is_null()) else {
            return kernel::call(libc::SYS_clock_gettime, [clock as usize, time as usize]);
        };
        let used = carried::cpu_time_of(id).or(Err(libc::EINVAL))?;
        time.write(timespec { tv_sec: used.as_secs() as _, tv_nsec: used.subsec_nanos().into() });
    }
    Ok(0)
}

/// # Safety
/// `step` is valid for `clock_getres`.
pub(super) unsafe fn resolution(mut clock: clockid_t, step: *mut timespec) -> Reply {
    if let Some(id) = owner(clock) {
        identity::Visit::to(id).or(Err(libc::EINVAL))?;
        clock = CLOCK_THREAD_CPUTIME_ID;
    }
    // SAFETY: the caller's promise.
    unsafe { kernel::call(libc::SYS_clock_getres, [clock as usize, step as usize]) }
}

/// A virtual thread's CPU time all counts as the user's. The other figures are its OS thread's.
///
/// # Safety
/// `usage` is valid for `getrusage`.
pub(super) unsafe fn usage(who: c_int, usage: *mut rusage) -> Reply {
    let time = |span: Duration| libc::timeval {
        tv_sec: span.as_secs() as _,
        tv_usec: span.subsec_micros().into(),
    };
    // SAFETY: the caller's promise.
    unsafe {
        kernel::call(libc::SYS_getrusage, [who as usize, usage as usize])?;
        if let Some(id) = (who == libc::RUSAGE_THREAD).then(identity::own_id).flatten() {
            (*usage).ru_utime = time(carried::cpu_time_of(id)?);
            (*usage).ru_stime = time(Duration::ZERO);
        }
    }
    Ok(0)
}

/// A timer that counts a virtual thread's time, or signals it, needs that thread's OS thread.
///
/// # Safety
/// `event` is null or can be read.
#[cfg(not(target_feature = "crt-static"))]
unsafe fn create_timer(
    mut clock: clockid_t,
    event: *mut libc::sigevent,
    create: impl FnOnce(clockid_t, *mut libc::sigevent) -> c_int,
) -> c_int {
    let bind = |id| super::system_call::change(id, |os_thread| Ok(os_thread as usize));
    // SAFETY: the caller's promise.
    let mut event = unsafe { event.as_ref() }.copied();
    let mut prepare = || {
        if let Some(id) = owner(clock) {
            clock = crate::sys::thread::clock_of(bind(id)? as pid_t);
        }
        if let Some(event) =
            event.as_mut().filter(|event| event.sigev_notify == libc::SIGEV_THREAD_ID)
        {
            event.sigev_notify_thread_id = bind(event.sigev_notify_thread_id)? as pid_t;
        }
        Ok(0)
    };
    match prepare() {
        Ok(_) => create(clock, event.as_mut().map_or(std::ptr::null_mut(), std::ptr::from_mut)),
        error => conclude(error) as c_int,
    }
}
