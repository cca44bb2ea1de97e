//! C11's threads, in terms of the pthread calls. A `thrd_t` is a `pthread_t`.

use std::ffi::{c_int, c_void};
use std::ptr;

use libc::{pthread_t, timespec};

use crate::intercept::entry::entry_points;
use crate::sys::kernel::Reply;
use crate::tcb::Routine;

entry_points! {
    unwinding {
        // The routine returns an `int`, in the low half of the register that a pointer would be in.
        fn thrd_create(thread: *mut pthread_t, routine: Routine, argument: *mut c_void) -> c_int
            = create;
        fn thrd_join(thread: pthread_t, value: *mut c_int) -> c_int = join;
        fn thrd_detach(thread: pthread_t) -> c_int = detach;
        fn thrd_exit(value: c_int) -> ! = exit;
    }
    parking {
        fn thrd_sleep(time: *const timespec, left: *mut timespec) -> c_int = sleep(time, left);
        fn thrd_yield() -> c_int = Some(Ok(libc::sched_yield() as usize));
    }
}

unsafe extern "C-unwind" {
    fn pthread_join(thread: pthread_t, value: *mut *mut c_void) -> c_int;
    fn pthread_exit(value: *mut c_void) -> !;
}

/// A pthread call's result as `thrd_success`, `thrd_nomem` or `thrd_error`.
fn translate(status: c_int) -> c_int {
    match status {
        0 => 0,
        libc::ENOMEM => 3,
        _ => 2,
    }
}

// In each of the rest, the arguments are valid for the C11 function, and so for the pthread one.

unsafe fn create<Libc>(_: Libc, id: *mut pthread_t, routine: Routine, given: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    translate(unsafe { libc::pthread_create(id, ptr::null(), routine, given) })
}

unsafe fn join<Libc>(_: Libc, thread: pthread_t, place: *mut c_int) -> c_int {
    let mut value = ptr::null_mut();
    // SAFETY: the caller's promise.
    unsafe {
        let status = pthread_join(thread, &mut value);
        if status == 0 && !place.is_null() {
            place.write(value.addr() as c_int);
        }
        translate(status)
    }
}

unsafe fn detach<Libc>(_: Libc, thread: pthread_t) -> c_int {
    // SAFETY: the caller's promise.
    translate(unsafe { libc::pthread_detach(thread) })
}

unsafe fn exit<Libc>(_: Libc, value: c_int) -> ! {
    // SAFETY: the caller's promise.
    unsafe { pthread_exit(ptr::without_provenance_mut(value as usize)) }
}

/// Gives -1 if a signal has cut the sleep short, and -2 for any other failure.
unsafe fn sleep(time: *const timespec, left: *mut timespec) -> Option<Reply> {
    // SAFETY: the caller's promise.
    let status = match unsafe { libc::clock_nanosleep(libc::CLOCK_REALTIME, 0, time, left) } {
        0 => 0,
        libc::EINTR => -1_isize,
        _ => -2,
    };
    Some(Ok(status as usize))
}
