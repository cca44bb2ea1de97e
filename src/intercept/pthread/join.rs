//! Joining, detaching and cancelling. The caller and the thread may each be of either kind.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::time::Duration;

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, EBUSY, EDEADLK, EINVAL, ETIMEDOUT};
use libc::{clockid_t, pthread_t, timespec};
use nix::time::{ClockId, clock_gettime};

use super::serve;
use crate::intercept::entry::entry_points;
use crate::intercept::gate;
use crate::io::call::{Call, Retry, Stop, Target};
use crate::sched::identity::find;
use crate::sched::state::State;
use crate::sched::wait::{Blocker, Wait};
use crate::sched::{Joiner, Thread, current};
use crate::sys::{Critical, Deadline, fatal, fork};

/// Where a thread's value is to go. It may be null.
type Place = *mut *mut c_void;

entry_points! {
    unwinding {
        fn pthread_join(thread: pthread_t, value: Place) -> c_int = join;
        fn pthread_timedjoin_np(thread: pthread_t, value: Place, end: *const timespec) -> c_int
            = timed_join;
        fn pthread_clockjoin_np(thread: pthread_t, value: Place, clock: clockid_t, end: *const timespec) -> c_int
            = clock_join;
        fn pthread_tryjoin_np(thread: pthread_t, value: Place) -> c_int = try_join;
        fn pthread_detach(thread: pthread_t) -> c_int = detach;
        fn pthread_cancel(thread: pthread_t) -> c_int = cancel;
    }
}

// In each of the next six, `next` is libc's function, and the other arguments are valid for it.

unsafe fn join(
    next: unsafe extern "C-unwind" fn(pthread_t, Place) -> c_int,
    thread: pthread_t,
    value: Place,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { join_by(thread, value, Deadline::NEVER).unwrap_or_else(|| next(thread, value)) }
}

unsafe fn timed_join(
    next: unsafe extern "C-unwind" fn(pthread_t, Place, *const timespec) -> c_int,
    thread: pthread_t,
    value: Place,
    end: *const timespec,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        join_until(thread, value, CLOCK_REALTIME, end).unwrap_or_else(|| next(thread, value, end))
    }
}

unsafe fn clock_join(
    next: unsafe extern "C-unwind" fn(pthread_t, Place, clockid_t, *const timespec) -> c_int,
    thread: pthread_t,
    value: Place,
    clock: clockid_t,
    end: *const timespec,
) -> c_int {
    if ![CLOCK_REALTIME, CLOCK_MONOTONIC].contains(&clock) {
        return EINVAL;
    }
    // SAFETY: the caller's promise.
    unsafe {
        join_until(thread, value, clock, end).unwrap_or_else(|| next(thread, value, clock, end))
    }
}

unsafe fn try_join(
    next: unsafe extern "C-unwind" fn(pthread_t, Place) -> c_int,
    thread: pthread_t,
    value: Place,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        match find(thread).map(|found| found.state()) {
            Some(State::Terminated) => libc::pthread_join(thread, value),
            Some(_) => EBUSY,
            None => next(thread, value),
        }
    }
}

unsafe fn detach(
    next: unsafe extern "C-unwind" fn(pthread_t) -> c_int,
    thread: pthread_t,
) -> c_int {
    // SAFETY: the caller's promise.
    match unsafe { find(thread) } {
        // In the child of a fork the thread is gone, and the runtime may be in any state.
        Some(_) if fork::forked() => 0,
        Some(found) => serve(move || Joiner::withdraw(&found).map_or(EINVAL, |_| 0)),
        // SAFETY: the caller's promise.
        None => unsafe { next(thread) },
    }
}

/// C code seldom checks this call's result, and would then wait for ever to join the thread.
unsafe fn cancel(
    next: unsafe extern "C-unwind" fn(pthread_t) -> c_int,
    thread: pthread_t,
) -> c_int {
    // SAFETY: the caller's promise.
    match unsafe { find(thread) } {
        Some(found) if found.state() == State::Terminated => 0,
        Some(found) => found.header().with_name(|name| {
            fatal(format_args!(
                "`pthread_cancel` cannot cancel the virtual thread '{}'; to get an OS thread, start \
                 it inside `parkway::pinned` or set PARKWAY_VIRTUAL_PTHREADS=0",
                name.unwrap_or("<unnamed>").escape_debug()
            ))
        }),
        // SAFETY: the caller's promise.
        None => unsafe { next(thread) },
    }
}

/// # Safety
/// The arguments are valid for `pthread_clockjoin_np`.
unsafe fn join_until(
    thread: pthread_t,
    value: Place,
    clock: clockid_t,
    end: *const timespec,
) -> Option<c_int> {
    // SAFETY: the caller's promise.
    let Some(&timespec { tv_sec, tv_nsec }) = (unsafe { end.as_ref() }) else {
        // SAFETY: as above.
        return unsafe { join_by(thread, value, Deadline::NEVER) };
    };
    let Ok(nanoseconds @ 0..1_000_000_000) = u32::try_from(tv_nsec) else { return Some(EINVAL) };
    let end = Duration::new(tv_sec.try_into().unwrap_or(0), nanoseconds);
    let now = clock_gettime(ClockId::from_raw(clock)).map_or(Duration::ZERO, Duration::from);
    // SAFETY: as above.
    unsafe { join_by(thread, value, Deadline::after(end.saturating_sub(now))) }
}

/// `None` leaves the call to libc: the thread is an OS thread, and the caller cannot unmount.
///
/// # Safety
/// The arguments are valid for `pthread_join`.
unsafe fn join_by(thread: pthread_t, value: Place, deadline: Deadline) -> Option<c_int> {
    // SAFETY: the caller's promise.
    unsafe {
        match find(thread) {
            Some(_) if fork::forked() => Some(libc::ESRCH),
            Some(found) => Some(serve(|| join_virtual(found, value.as_mut(), deadline))),
            None => gate::may_unmount().then(|| serve(|| join_os(thread, value, deadline))),
        }
    }
}

fn join_virtual(thread: Thread, place: Option<&mut *mut c_void>, deadline: Deadline) -> c_int {
    /// `PTHREAD_CANCELED`, for a thread that its custom scheduler has abandoned.
    const ABANDONED: usize = usize::MAX;

    if current::thread_id() == thread.header().id {
        return EDEADLK;
    }
    let Some(joiner) = Joiner::withdraw(&thread) else { return EINVAL };
    let joined = match deadline {
        Deadline::NEVER => Ok(joiner.join()),
        _ => joiner.try_join(deadline, false).map_err(Joiner::deposit),
    };
    let Ok(outcome) = joined else { return ETIMEDOUT };
    if let Some(place) = place {
        *place = ptr::with_exposed_provenance_mut(outcome.unwrap_or(ABANDONED));
    }
    0
}

/// The kernel tells of an OS thread's end through a futex, which only an OS thread can wait on, or
/// through a descriptor, which would be one of the program's. So this pauses between attempts.
///
/// # Safety
/// The arguments are valid for `pthread_join`.
unsafe fn join_os(thread: pthread_t, value: Place, deadline: Deadline) -> c_int {
    struct NoEvent(Wait<'static>);

    impl Target for NoEvent {
        fn limits(&self) -> std::io::Result<Wait<'static>> {
            Ok(self.0)
        }

        fn wait(&mut self, _: &Wait<'_>) -> Option<Result<(), Stop>> {
            None
        }
    }

    // Unlike `pthread_tryjoin_np`, this fails for a thread that is detached, or is the caller.
    let past = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the caller's promise.
    let attempt =
        || Critical::during(|| unsafe { libc::pthread_timedjoin_np(thread, value, &past) });
    Call::new(NoEvent(Wait::new(Blocker::Other("an OS thread")).until(deadline)))
        .run(|_| Some(attempt()).filter(|&status| status != ETIMEDOUT).ok_or(Retry::AfterPause))
        .unwrap_or(ETIMEDOUT)
}
