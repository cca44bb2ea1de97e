//! Waiting for a `pthread_mutex_t` that is neither robust nor concerned with priorities.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, fence};

use libc::{EBUSY, EDEADLK, pthread_mutex_t, timespec};

use super::layout::Layout;
use super::{Attempt, Limit, Line, Until, if_parking};

/// The start of glibc's `struct __pthread_mutex_s`. Static initialisers make it part of the ABI.
#[repr(C)]
struct Fields {
    _lock_and_count: [AtomicI32; 2],
    owner: AtomicI32,
    _users: AtomicI32,
    kind: AtomicI32,
    _spins: AtomicI32,
    /// Part of a robust mutex's link, which in any other is free to hold the id of an owner that
    /// is entering libc's wait for a condition variable.
    leaving: AtomicI32,
}

/// The bits of the kind that say what a second lock by the owner does.
const TYPE: c_int = 3;
const SHARED: c_int = 128;

/// # Safety
/// `mutex` has been initialised, and outlives the result.
unsafe fn fields<'a>(mutex: *mut pthread_mutex_t) -> &'a Fields {
    // SAFETY: the caller's promise.
    unsafe { &*mutex.cast() }
}

#[inline(always)]
fn line(mutex: *mut pthread_mutex_t) -> Line {
    Line { address: mutex.addr(), kind: "pthread mutex" }
}

/// Takes `mutex`, if the caller can wait for it by parking.
///
/// # Safety
/// The arguments are valid for libc's function.
#[inline(always)]
pub(crate) unsafe fn lock(mutex: *mut pthread_mutex_t, until: Until) -> Option<c_int> {
    // SAFETY: the caller's promise.
    if_parking(|| unsafe {
        let status = libc::pthread_mutex_trylock(mutex);
        if status == EBUSY {
            contend(mutex, Limit::of(until, libc::CLOCK_REALTIME)?)
        } else {
            Some(status)
        }
    })
}

/// # Safety
/// As for [`lock`], and the caller can unmount.
#[cold]
unsafe fn contend(mutex: *mut pthread_mutex_t, limit: Limit) -> Option<c_int> {
    // SAFETY: the caller's promise.
    let Fields { owner, kind, leaving, .. } = unsafe { fields(mutex) };
    let kind = kind.load(Relaxed);
    Layout::for_parking().filter(|_| kind & SHARED == 0)?;
    // An attempt does not say who the owner is, but a wait does, and one until before 1970 is left
    // to libc and is over at once.
    // SAFETY: the caller's promise.
    let ask =
        || unsafe { libc::pthread_mutex_timedlock(mutex, &timespec { tv_sec: -1, tv_nsec: 0 }) };
    if kind & TYPE == libc::PTHREAD_MUTEX_ERRORCHECK
        && let status @ (0 | EDEADLK) = ask()
    {
        return Some(status);
    }
    // SAFETY: the caller's promise.
    Some(line(mutex).acquire(limit, || match unsafe { libc::pthread_mutex_trylock(mutex) } {
        // glibc forgets the owner just before it releases the mutex.
        EBUSY => match (leaving.load(SeqCst), owner.load(SeqCst)) {
            (0, _) => Attempt::Busy,
            (leaving, owner) if owner == 0 || owner == !leaving => Attempt::Soon,
            _ => Attempt::Busy,
        },
        status => Attempt::Over(status),
    }))
}

/// To be called after libc's unlock.
#[inline(always)]
pub(crate) fn released(mutex: *mut pthread_mutex_t) {
    line(mutex).wake(1);
}

/// Makes `wait`, a wait inside libc for a condition variable. The release that it begins with
/// passes by [`released`], so a parked thread is woken beforehand, and told to keep trying.
///
/// # Safety
/// The caller holds `mutex`.
#[inline]
pub(crate) unsafe fn around_wait(
    mutex: *mut pthread_mutex_t,
    wait: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    let Fields { owner, leaving, .. } = unsafe { fields(mutex) };
    // It is stored inverted, so that it is not zero even if glibc has elided the lock.
    leaving.store(!owner.load(Relaxed), Relaxed);
    // Pairs with the fence in `Line::stand`.
    fence(SeqCst);
    released(mutex);
    let status = wait();
    leaving.store(0, Relaxed);
    status
}
