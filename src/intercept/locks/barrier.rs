//! Barriers. A private one is laid out here and waits on a futex, which serves every kind of
//! caller. One that is shared between processes is libc's.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use libc::{PTHREAD_PROCESS_PRIVATE, pthread_barrier_t, pthread_barrierattr_t};

use super::layout::Layout;
use crate::intercept::entry::entry_points;
use crate::intercept::futex;

type Object = *mut pthread_barrier_t;

entry_points! {
    wrapping {
        fn pthread_barrier_init(object: Object, attributes: *const pthread_barrierattr_t, count: c_uint) -> c_int
            = init;
        fn pthread_barrier_wait(object: Object) -> c_int = wait;
        fn pthread_barrier_destroy(object: Object) -> c_int = destroy;
    }
}

/// Where glibc counts arrivals, which it never lets come near this.
const OURS: u32 = u32::MAX - 0x5057;
/// In `inside`: a thread is waiting to destroy the barrier.
const DESTROYING: u32 = 1 << 31;

#[repr(C)]
struct Barrier {
    tag: AtomicU32,
    count: u32,
    /// Each `count` of them make a round.
    arrivals: AtomicU64,
    /// How many rounds are complete.
    rounds: AtomicU32,
    /// How many threads may still touch the barrier.
    inside: AtomicU32,
}

const _: () = assert!(size_of::<Barrier>() <= size_of::<pthread_barrier_t>());

impl Barrier {
    /// # Safety
    /// `object` has been initialised. The result lasts until it is destroyed.
    unsafe fn of(object: Object) -> Option<*const Self> {
        // SAFETY: both layouts start with a word that is only accessed atomically.
        let tag = unsafe { AtomicU32::from_ptr(object.cast()) }.load(Relaxed);
        (tag == OURS).then_some(object.cast_const().cast())
    }

    /// Returns whether the caller was the last of its round.
    fn pass(&self) -> bool {
        // Orders what each thread did before it arrived, `inside` included, before the last arrival.
        let (arrival, count) = (self.arrivals.fetch_add(1, AcqRel), u64::from(self.count));
        if (arrival + 1) % count == 0 {
            // A later round may be counted first, but then this one is full too.
            self.rounds.fetch_add(1, Release);
            futex::wake_all(&self.rounds);
            return true;
        }
        loop {
            let rounds = self.rounds.load(Acquire);
            if rounds.wrapping_sub((arrival / count) as u32) as i32 > 0 {
                return false;
            }
            futex::wait(&self.rounds, rounds);
        }
    }
}

/// # Safety
/// `next` is libc's function, and the other arguments are valid for it.
unsafe fn init(
    next: unsafe extern "C" fn(Object, *const pthread_barrierattr_t, c_uint) -> c_int,
    object: Object,
    attributes: *const pthread_barrierattr_t,
    count: c_uint,
) -> c_int {
    let mut sharing = PTHREAD_PROCESS_PRIVATE;
    // SAFETY: the caller's promise. The object has room for a `Barrier`, and is aligned as a word.
    unsafe {
        if !attributes.is_null() {
            libc::pthread_barrierattr_getpshared(attributes, &mut sharing);
        }
        let status = next(object, attributes, count);
        if status == 0 && sharing == PTHREAD_PROCESS_PRIVATE && Layout::is_known() {
            let (arrivals, rounds, inside) = Default::default();
            object.cast::<Barrier>().write(Barrier {
                tag: OURS.into(),
                count,
                arrivals,
                rounds,
                inside,
            });
        }
        status
    }
}

/// # Safety
/// As for [`init`].
unsafe fn wait(next: unsafe extern "C" fn(Object) -> c_int, object: Object) -> c_int {
    // SAFETY: the caller's promise. The barrier is not destroyed while `inside` counts the caller.
    unsafe {
        let Some(barrier) = Barrier::of(object) else { return next(object) };
        let inside = &raw const (*barrier).inside;
        (*inside).fetch_add(1, Relaxed);
        let is_last = (*barrier).pass();
        // Release pairs with the loads in `destroy`.
        if (*inside).fetch_sub(1, Release) == DESTROYING + 1 {
            futex::wake_all(inside);
        }
        if is_last { libc::PTHREAD_BARRIER_SERIAL_THREAD } else { 0 }
    }
}

/// Any thread that has passed may destroy the barrier, while the others are still leaving.
///
/// # Safety
/// As for [`init`].
unsafe fn destroy(next: unsafe extern "C" fn(Object) -> c_int, object: Object) -> c_int {
    // SAFETY: the caller's promise.
    let Some(barrier) = (unsafe { Barrier::of(object) }) else { return unsafe { next(object) } };
    // SAFETY: the caller's promise.
    let inside = unsafe { &(*barrier).inside };
    let mut value = inside.fetch_or(DESTROYING, Acquire) | DESTROYING;
    while value != DESTROYING {
        futex::wait(inside, value);
        value = inside.load(Acquire);
    }
    0
}
