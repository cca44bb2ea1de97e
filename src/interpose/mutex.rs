//! pthread mutexes whose owner is known outside the process: to the kernel, or to other processes.
//!
//! A block's id means nothing there, and the kernel does not know its list of robust mutexes. So a
//! virtual thread takes such a mutex as its OS thread, and stays on that while it is the owner. If
//! it ends as the owner, the OS thread ends with it, and the next owner is told.
//!
//! Any other mutex costs one test on the way to libc. With `intercept`, its waiters park.

use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute_copy;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering::Relaxed};

use libc::{EINVAL, ENOTRECOVERABLE, EOWNERDEAD, EPERM, clockid_t, timespec};

#[cfg(feature = "intercept")]
use crate::intercept::locks;
use crate::sched::{current, stay};
use crate::sys::fatal;
use crate::sys::interpose::{at_load, look_up, weak};
use crate::tcb;

type Mutex = *mut libc::pthread_mutex_t;
type Condvar = *mut libc::pthread_cond_t;
type Time = *const timespec;
/// When a wait ends. With no clock, it is by the object's own.
type Until = Option<(Option<clockid_t>, Time)>;

/// Defines each name as `$serve($given…, call)`, where `call` makes the same call of libc's function.
///
/// An allocator takes mutexes before any constructor has run, when `dlsym` would call it back, and a
/// static program has no `dlsym`. So each address starts as that of libc's internal name, if the
/// linker finds one.
macro_rules! calls {
    ($($(#[$only:meta])? fn $name:ident($($argument:ident: $type:ty),*) = $serve:ident($($given:expr),*);)*) => {
        #[repr(C)]
        struct Libc {
            $($name: AtomicPtr<c_void>,)*
        }

        std::arch::global_asm!(
            ".pushsection .data.{libc}, \"aw\"",
            ".p2align 3; .globl {libc}; .hidden {libc}; {libc}:",
            $(concat!(".weak __", stringify!($name), "; .quad __", stringify!($name)),)*
            ".popsection",
            // A weak reference takes nothing from a static libc, but these bring the rest with them.
            ".globl mtx_trylock, mtx_timedlock, cnd_wait",
            libc = sym LIBC,
        );

        at_load!({ $(find(&LIBC.$name, concat!(stringify!($name), "\0"));)* });

        weak! {$(
            $(#[$only])?
            fn $name($($argument: $type),*) -> c_int = $serve($($given,)* move || {
                let next = next(&LIBC.$name, concat!(stringify!($name), "\0"));
                transmute_copy::<_, unsafe extern "C-unwind" fn($($type),*) -> c_int>(&next)($($argument),*)
            });
        )*}
    };
}

calls! {
    fn pthread_mutex_lock(mutex: Mutex) = lock(mutex, None);
    fn pthread_mutex_timedlock(mutex: Mutex, time: Time) = lock(mutex, Some((None, time)));
    #[cfg(target_env = "gnu")]
    fn pthread_mutex_clocklock(mutex: Mutex, clock: clockid_t, time: Time) = lock(mutex, Some((Some(clock), time)));
    fn pthread_mutex_trylock(mutex: Mutex) = try_lock(mutex);
    fn pthread_mutex_unlock(mutex: Mutex) = unlock(mutex);
    // musl's calls the next.
    #[cfg(target_env = "gnu")]
    fn pthread_cond_wait(condvar: Condvar, mutex: Mutex) = wait(condvar, mutex, None);
    fn pthread_cond_timedwait(condvar: Condvar, mutex: Mutex, time: Time) = wait(condvar, mutex, Some((None, time)));
    #[cfg(target_env = "gnu")]
    fn pthread_cond_clockwait(condvar: Condvar, mutex: Mutex, clock: clockid_t, time: Time)
        = wait(condvar, mutex, Some((Some(clock), time)));
}

/// Nothing else in a static musl brings this one in.
#[cfg(all(target_env = "musl", target_feature = "crt-static"))]
mod with_musl {
    unsafe extern "C" {
        fn __pthread_mutex_lock();
    }

    #[used]
    static LOCK: unsafe extern "C" fn() = __pthread_mutex_lock;
}

unsafe extern "C" {
    #[link_name = concat!("parkway_next_mutex_calls", env!("PARKWAY_SYMBOL_SUFFIX"))]
    safe static LIBC: Libc;
}

/// `name` ends with a zero.
#[cold]
fn find(place: &AtomicPtr<c_void>, name: &str) -> Option<*mut c_void> {
    let name = CStr::from_bytes_with_nul(name.as_bytes()).ok()?;
    look_up(libc::RTLD_NEXT, name).inspect(|&address| place.store(address, Relaxed))
}

#[inline(always)]
fn next(place: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    #[cold]
    #[inline(never)]
    fn require(place: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
        let bare = name.trim_end_matches('\0');
        find(place, name).unwrap_or_else(|| fatal(format_args!("libc has no {bare}")))
    }

    let known = place.load(Relaxed);
    if known.is_null() { require(place, name) } else { known }
}

/// Whether `mutex` is robust, inherits or protects a priority, or is shared and checks its owner.
///
/// # Safety
/// It has been initialised, perhaps by another process.
#[inline(always)]
unsafe fn is_known_outside(mutex: Mutex) -> bool {
    /// Static initialisers fix the place of the mutex's kind, and shared memory its bits.
    const KIND: usize = if cfg!(target_env = "gnu") { 16 } else { 0 };
    const KERNELS: c_int = if cfg!(target_env = "gnu") { 16 | 32 | 64 } else { 4 | 8 };
    const SHARED: c_int = 128;

    // SAFETY: the caller's promise.
    let kind = unsafe { AtomicI32::from_ptr(mutex.byte_add(KIND).cast()) }.load(Relaxed);
    kind & (KERNELS | SHARED) != 0 && (kind & KERNELS != 0 || checks_its_owner(kind))
}

/// Cold, so that a private mutex pays for one test.
#[cold]
fn checks_its_owner(kind: c_int) -> bool {
    matches!(kind & 3, libc::PTHREAD_MUTEX_RECURSIVE | libc::PTHREAD_MUTEX_ERRORCHECK)
}

/// Makes libc's `call` as the caller's OS thread. `owes` says from its result how many reasons to
/// stay the thread has gained, of -1, 0 and 1.
#[cold]
fn as_os_thread(call: impl FnOnce() -> c_int, owes: fn(c_int) -> i32) -> c_int {
    if current::virtual_thread().is_none() {
        return call();
    }
    stay::enter();
    // SAFETY: libc's calls do not unmount, and the host is in none of them.
    let status = unsafe { tcb::on_host(call) };
    (owes(status)..1).for_each(|_| stay::leave());
    status
}

/// # Safety
/// `mutex` has been initialised, and `call` is libc's function, here and below.
#[inline(always)]
unsafe fn try_lock(mutex: Mutex, call: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    if unsafe { is_known_outside(mutex) } {
        return as_os_thread(call, |status| matches!(status, 0 | EOWNERDEAD).into());
    }
    call()
}

#[inline(always)]
#[cfg_attr(not(feature = "intercept"), allow(unused_variables))]
unsafe fn lock(mutex: Mutex, until: Until, call: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(feature = "intercept")]
        if !is_known_outside(mutex)
            && let Some(status) = locks::mutex::lock(mutex, until)
        {
            return status;
        }
        try_lock(mutex, call)
    }
}

#[inline(always)]
unsafe fn unlock(mutex: Mutex, call: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    if unsafe { is_known_outside(mutex) } {
        return as_os_thread(call, |status| if matches!(status, EPERM | EINVAL) { 0 } else { -1 });
    }
    let status = call();
    #[cfg(feature = "intercept")]
    locks::mutex::released(mutex);
    status
}

#[inline(always)]
#[cfg_attr(not(feature = "intercept"), allow(unused_variables))]
unsafe fn wait(
    condvar: Condvar,
    mutex: Mutex,
    until: Until,
    call: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    if unsafe { is_known_outside(mutex) } {
        return as_os_thread(call, |status| if status == ENOTRECOVERABLE { -1 } else { 0 });
    }
    #[cfg(feature = "intercept")]
    // SAFETY: the caller's promise.
    let call = || unsafe {
        locks::condvar::wait(condvar, mutex, until)
            .unwrap_or_else(|| locks::mutex::around_wait(mutex, call))
    };
    call()
}
