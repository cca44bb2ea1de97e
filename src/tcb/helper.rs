//! The OS threads that this layer starts for a moment.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::{io, ptr};

use super::{at, set_mask, slots};
use crate::sys::abort_on_panic;

/// The stack of a helper, which may run an allocator's destructors.
const HELPER_STACK: usize = 256 << 10;

/// The signals that libc keeps for itself, by which `setuid` reaches every thread.
const LIBC_SIGNALS: u64 = if cfg!(target_env = "gnu") { 0b11 << 31 } else { 0b111 << 31 };

/// Calls `helper` on a new OS thread and `own` on this one, and waits for that thread to exit.
/// `block_size` is what libc takes from its stack.
pub(super) fn beside<T>(
    block_size: usize,
    helper: impl Fn() + Sync,
    own: impl FnOnce() -> T,
) -> io::Result<T> {
    // SAFETY: the thread is joined once, and before `helper` goes.
    unsafe {
        let thread = start(None, block_size + HELPER_STACK, &helper)?;
        let result = abort_on_panic("a check of libc panicked", own);
        libc::pthread_join(thread, ptr::null_mut());
        Ok(result)
    }
}

/// Starts an OS thread that takes none of the program's signals, on a stack of `size` bytes
/// that starts at `bottom` if that is given.
///
/// # Safety
/// `body` outlasts the thread, and `bottom` is a slot that the caller has taken.
pub(super) unsafe fn start<F: Fn() + Sync>(
    bottom: Option<usize>,
    size: usize,
    body: &F,
) -> io::Result<libc::pthread_t> {
    /// It uses no thread-local, since `body` may change the thread pointer.
    extern "C" fn call<F: Fn()>(body: *mut c_void) -> *mut c_void {
        // SAFETY: the promise of `start`'s caller.
        unsafe { (*body.cast::<F>())() };
        ptr::null_mut()
    }
    let mask = set_mask(!LIBC_SIGNALS);
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (attributes, body) = (attributes.as_mut_ptr(), ptr::from_ref(body).cast_mut().cast());
    // SAFETY: the caller's promise, and the attributes are initialised first.
    let status = unsafe {
        libc::pthread_attr_init(attributes);
        let mut status = match bottom {
            Some(bottom) => libc::pthread_attr_setstack(attributes, at(bottom, 0), size),
            None => libc::pthread_attr_setstacksize(attributes, size),
        };
        if status == 0 {
            status = super::host::create_helper(thread.as_mut_ptr(), attributes, call::<F>, body);
        }
        libc::pthread_attr_destroy(attributes);
        status
    };
    set_mask(mask);
    if status != 0 {
        let limits = "it takes an OS thread for a moment; see RLIMIT_NPROC, pids.max and RLIMIT_AS";
        return Err(slots::exhausted(io::Error::from_raw_os_error(status), limits));
    }
    // SAFETY: `pthread_create` has succeeded.
    Ok(unsafe { thread.assume_init() })
}
