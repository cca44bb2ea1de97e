//! `pthread_once`. A thread parks while another runs the routine, and then makes libc's call, which
//! returns at once or, if the routine was unwound, runs it again.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicI32, fence};

use super::layout::Layout;
use super::{Attempt, Limit, Line, if_parking};
use crate::intercept::entry::entry_points;

type Routine = unsafe extern "C-unwind" fn();

/// The low bits of glibc's word. The rest count forks.
const RUNNING: c_int = 1;
const DONE: c_int = 2;

entry_points! {
    unwinding {
        fn pthread_once(once: *mut c_int, routine: Routine) -> c_int = run;
        fn call_once(once: *mut c_int, routine: Routine) -> () = run;
    }
}

/// # Safety
/// `next` is libc's function, and the other arguments are valid for it.
#[inline(always)]
unsafe fn run<R: Default>(
    next: unsafe extern "C-unwind" fn(*mut c_int, Routine) -> R,
    once: *mut c_int,
    routine: Routine,
) -> R {
    struct Leaving(Line);

    impl Drop for Leaving {
        fn drop(&mut self) {
            // glibc has written the word with a plain store. This pairs with `Line::stand`.
            fence(SeqCst);
            self.0.wake(usize::MAX);
        }
    }

    // SAFETY: the caller's promise. glibc's accesses are atomic too.
    let word = unsafe { AtomicI32::from_ptr(once) };
    // Acquire pairs with glibc's store after the routine.
    if word.load(Acquire) == DONE {
        return R::default();
    }
    let line = Line { address: once.addr(), kind: "pthread_once" };
    let is_running = || word.load(Acquire) & RUNNING != 0;
    if is_running() {
        let attempt = || if is_running() { Attempt::Busy } else { Attempt::Over(0) };
        if_parking(|| Layout::for_parking().map(|_| line.acquire(Limit::Never, attempt)));
    }
    let _leaving = Leaving(line);
    // SAFETY: the caller's promise.
    unsafe { next(once, routine) }
}
