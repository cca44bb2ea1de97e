//! Waiting for an OS thread to end, through a pidfd where the kernel gives one.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd};

use libc::pthread_t;

use crate::intercept::Reply;
use crate::intercept::entry::entry_points;
use crate::intercept::join::{open_process, reap};

entry_points! {
    parking {
        fn pthread_join(thread: pthread_t, value: *mut *mut c_void) -> c_int
            = join(thread, value);
    }
}

/// Asks for one thread's descriptor. Kernels before 6.9 refuse.
const PIDFD_THREAD: c_int = libc::O_EXCL;

/// This takes no thread of the blocking pool, which long joins would use up.
///
/// # Safety
/// The arguments are valid for `pthread_join`.
unsafe fn join(thread: pthread_t, value: *mut *mut c_void) -> Option<Reply> {
    // SAFETY: the caller's promise.
    unsafe {
        if thread == libc::pthread_self() {
            return None;
        }
        let mut status = libc::EBUSY;
        let mut attempt = || {
            status = libc::pthread_tryjoin_np(thread, value);
            Ok(usize::from(status != libc::EBUSY))
        };
        // The id of a thread's clock is the complement of its own, above three bits of flags.
        let mut clock: libc::clockid_t = 0;
        let id = (libc::pthread_getcpuclockid(thread, &mut clock) == 0).then_some(!(clock >> 3));
        // The main thread's end is announced only with that of the process.
        let id = id.filter(|&id| id != libc::getpid());
        let opened = id.and_then(|id| open_process(id, PIDFD_THREAD));
        // If the thread is still there now, then its id was its own a moment ago.
        if attempt() == Ok(0) {
            reap("an OS thread", opened.as_ref().map(OwnedFd::as_raw_fd), attempt).ok()?;
        }
        Some(Ok(status as usize))
    }
}
