//! C11's mutexes and condition variables. glibc's are pthread ones, but it reaches those by
//! internal calls, which nothing can intercept.

use std::ffi::c_int;

use libc::{pthread_cond_t, pthread_mutex_t, timespec};

// `pthread_cancel` unwinds out of a wait.
unsafe extern "C-unwind" {
    fn pthread_cond_wait(condvar: *mut pthread_cond_t, mutex: *mut pthread_mutex_t) -> c_int;
    fn pthread_cond_timedwait(
        condvar: *mut pthread_cond_t,
        mutex: *mut pthread_mutex_t,
        time: *const timespec,
    ) -> c_int;
}

/// `thrd_success`, `thrd_timedout` or `thrd_error`.
fn result(status: c_int) -> c_int {
    match status {
        0 => 0,
        libc::ETIMEDOUT => 4,
        _ => 2,
    }
}

macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) = $pthread:path;)*) => {$(
        #[cfg_attr(all(target_env = "gnu", not(any(target_feature = "crt-static", parkway_asan, parkway_tsan))), unsafe(no_mangle))]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the two functions ask the same of their callers.
            result(unsafe { $pthread($($argument),*) })
        }
    )*};
}

forward! {
    fn mtx_lock(mutex: *mut pthread_mutex_t) = libc::pthread_mutex_lock;
    fn mtx_timedlock(mutex: *mut pthread_mutex_t, time: *const timespec) = libc::pthread_mutex_timedlock;
    fn mtx_unlock(mutex: *mut pthread_mutex_t) = libc::pthread_mutex_unlock;
    fn cnd_wait(condvar: *mut pthread_cond_t, mutex: *mut pthread_mutex_t) = pthread_cond_wait;
    fn cnd_timedwait(condvar: *mut pthread_cond_t, mutex: *mut pthread_mutex_t, time: *const timespec)
        = pthread_cond_timedwait;
    fn cnd_signal(condvar: *mut pthread_cond_t) = libc::pthread_cond_signal;
    fn cnd_broadcast(condvar: *mut pthread_cond_t) = libc::pthread_cond_broadcast;
}
