//! Reader-writer locks. A release wakes every parked reader and one parked writer.

use std::ffi::c_int;

use libc::{CLOCK_REALTIME, EBUSY, EDEADLK, clockid_t, pthread_rwlock_t, timespec};

use super::layout::Layout;
use super::{Attempt, Limit, Line, as_reply};
use crate::intercept::entry::entry_points;
use crate::sys::kernel::Reply;

type Lock = *mut pthread_rwlock_t;

entry_points! {
    parking {
        fn pthread_rwlock_rdlock(lock: Lock) -> c_int
            = read(lock, Limit::Never);
        fn pthread_rwlock_timedrdlock(lock: Lock, time: *const timespec) -> c_int
            = read(lock, Limit::at(CLOCK_REALTIME, time)?);
        fn pthread_rwlock_clockrdlock(lock: Lock, clock: clockid_t, time: *const timespec) -> c_int
            = read(lock, Limit::at(clock, time)?);
        fn pthread_rwlock_wrlock(lock: Lock) -> c_int
            = write(lock, Limit::Never);
        fn pthread_rwlock_timedwrlock(lock: Lock, time: *const timespec) -> c_int
            = write(lock, Limit::at(CLOCK_REALTIME, time)?);
        fn pthread_rwlock_clockwrlock(lock: Lock, clock: clockid_t, time: *const timespec) -> c_int
            = write(lock, Limit::at(clock, time)?);
    }
    wrapping {
        fn pthread_rwlock_unlock(lock: Lock) -> c_int = unlock;
    }
}

#[inline(always)]
fn readers(lock: Lock) -> Line {
    Line { address: lock.addr(), kind: "pthread rwlock" }
}

/// A line of their own, so that a wake need not search one kind of waiter for the other.
#[inline(always)]
fn writers(lock: Lock) -> Line {
    Line { address: lock.addr() + 1, ..readers(lock) }
}

/// # Safety
/// `lock` has been initialised, and the caller can unmount.
unsafe fn read(lock: Lock, limit: Limit) -> Option<Reply> {
    // SAFETY: the caller's promise.
    unsafe { take(lock, readers(lock), limit, libc::pthread_rwlock_tryrdlock) }
}

/// # Safety
/// As for [`read`].
unsafe fn write(lock: Lock, limit: Limit) -> Option<Reply> {
    // SAFETY: the caller's promise.
    unsafe { take(lock, writers(lock), limit, libc::pthread_rwlock_trywrlock) }
}

/// # Safety
/// As for [`read`].
unsafe fn take(
    lock: Lock,
    line: Line,
    limit: Limit,
    attempt: unsafe extern "C" fn(Lock) -> c_int,
) -> Option<Reply> {
    // SAFETY: the caller's promise.
    unsafe {
        let status = attempt(lock);
        if status != EBUSY {
            return Some(as_reply(status));
        }
        // Only a writer that waits inside libc holds new readers back, and if it then gives up
        // there is no release to wake them.
        Layout::for_parking()
            .filter(|it| !it.shared_rwlock.is_set(lock) && !it.writers_first.is_set(lock))?;
        // An attempt does not say whether the caller is the writer, but a wait does, and one until
        // before 1970 is left to libc and is over at once.
        match pthread_rwlock_timedrdlock(lock, &timespec { tv_sec: -1, tv_nsec: 0 }) {
            EDEADLK => return Some(as_reply(EDEADLK)),
            0 => drop(libc::pthread_rwlock_unlock(lock)),
            _ => {}
        }
        Some(as_reply(line.acquire(limit, || Attempt::of(attempt(lock)))))
    }
}

unsafe extern "C" {
    fn pthread_rwlock_timedrdlock(lock: Lock, time: *const timespec) -> c_int;
}

/// # Safety
/// `next` is libc's function, and `lock` is valid for it.
#[inline(always)]
unsafe fn unlock(next: unsafe extern "C" fn(Lock) -> c_int, lock: Lock) -> c_int {
    // SAFETY: the caller's promise.
    let status = unsafe { next(lock) };
    writers(lock).wake(1);
    readers(lock).wake(usize::MAX);
    status
}
