//! `fork` and `pthread_create`, which pass on state of the OS thread that a block does not have.

use std::ffi::{c_int, c_void};

use super::library::Library;
use super::{Libc, on_host, probe, register, thread_pointer};
use crate::sys::fatal;

/// From now on, a block that calls `fork` becomes the host of the child's one thread.
pub(super) fn watch_forks() {
    extern "C" fn in_child() {
        let (block, host) = (thread_pointer(), register::host());
        if block != host {
            // SAFETY: this is the child's one thread, and it is on a block.
            unsafe {
                probe::checked().become_host(block, host);
                register::forget_host();
            }
        }
    }
    // SAFETY: the handler is a safe function that lives as long as this library.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// A thread's start routine.
pub(crate) type Routine = extern "C" fn(*mut c_void) -> *mut c_void;

/// The C library's own `pthread_create`, called on the host. It always starts an OS thread.
///
/// musl lists a new thread next to its creator, and a block is not on that list. glibc registers a
/// new thread's rseq area, which makes `sched_getcpu` quick, only if its creator's is registered.
///
/// # Safety
/// As for `pthread_create`.
pub(crate) unsafe extern "C" fn create_os_thread(
    thread: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    super::Lineage::pass_on(routine, argument, |routine, argument| {
        // SAFETY: the caller's promise.
        unsafe { create_helper(thread, attributes, routine, argument) }
    })
}

/// As [`create_os_thread`], for one that runs no user's code and so needs no lineage. Passing that
/// on calls `malloc`, after which no two donors' blocks would be alike.
///
/// # Safety
/// As for `pthread_create`.
pub(super) unsafe fn create_helper(
    thread: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    let Some(create) = Libc::own_create() else {
        fatal(format_args!("cannot find libc's own pthread_create"))
    };
    // SAFETY: the caller's promise. The call does not unmount, and the host is not inside it.
    unsafe { on_host(|| create(thread, attributes, routine, argument)) }
}
