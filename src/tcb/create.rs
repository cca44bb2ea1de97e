//! Making a block's user a thread that std knows, and the `pthread_create` that this needs.
//!
//! std names a thread, and passes it a test's captured output, only in the routine that it gives to
//! `pthread_create`. So that routine is taken on its way there, and is called on a block instead.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::os::unix::thread::JoinHandleExt;
use std::sync::Mutex;
use std::{ptr, thread};

use libc::{pthread_attr_t, pthread_t};

use super::{Routine, create_os_thread, on_host, thread_pointer};
use crate::sys::interpose::weak;

/// The stack size that tells std's call from one that an allocator makes meanwhile.
const MARK: usize = (1 << 20) + 4242;

#[derive(Clone, Copy)]
enum Capture {
    Off,
    Awaited,
    Taken(Routine, usize),
}

thread_local! {
    static CAPTURE: Cell<Capture> = const { Cell::new(Capture::Off) };
}

/// Passes `run` a closure that calls `body`, for it to call first thing on a new thread. If that
/// has a block, std takes it for a thread of its own, called `name`. `body` must not unwind.
pub(crate) fn as_std_thread<F>(
    name: Option<String>,
    body: F,
    run: impl FnOnce(&mut (dyn FnMut() + Send)),
) where
    F: FnOnce() + Send,
{
    // SAFETY: reading the thread pointer suits any caller.
    let is_on_block = || unsafe { on_host(thread_pointer) } != thread_pointer();
    let body = Mutex::new(Some(body));
    let take = || body.lock().ok()?.take();
    let through_std = || is_on_block().then(take).flatten().map(|body| body());
    let builder = name.into_iter().fold(thread::Builder::new(), thread::Builder::name);

    CAPTURE.set(Capture::Awaited);
    // SAFETY: an OS thread is joined below. A routine that is taken is only called within `run`.
    let spawned = unsafe { builder.stack_size(MARK).spawn_unchecked(through_std) };
    let mut start = match (CAPTURE.replace(Capture::Off), spawned) {
        (Capture::Taken(routine, argument), Ok(handle)) => {
            handle.into_pthread_t();
            Some((routine, argument))
        }
        // The program has another `pthread_create`.
        (_, spawned) => spawned.map(|handle| handle.join()).map_or(None, |_| None),
    };
    run(&mut || match start.take() {
        Some((routine, argument)) if is_on_block() => {
            routine(ptr::with_exposed_provenance_mut(argument));
        }
        _ => take().into_iter().for_each(|body| body()),
    });
}

/// Takes the routine of the thread that [`as_std_thread`] has asked std for, if this is that one.
///
/// # Safety
/// The arguments are valid for `pthread_create`.
pub(crate) unsafe fn capture(
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> bool {
    let mut size = 0;
    if matches!(CAPTURE.get(), Capture::Awaited) && !attributes.is_null() {
        // SAFETY: the caller's promise.
        unsafe { libc::pthread_attr_getstacksize(attributes, &mut size) };
    }
    if size == MARK {
        CAPTURE.set(Capture::Taken(routine, argument.expose_provenance()));
    }
    size == MARK
}

/// # Safety
/// As for `pthread_create`.
#[allow(dead_code, reason = "`intercept` has its own, and a dynamic musl needs none")]
pub(super) unsafe fn create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the caller owes this function what it owes libc's.
    unsafe {
        if capture(attributes, routine, argument) {
            return 0;
        }
        create_os_thread(thread, attributes, routine, argument)
    }
}

// A dynamic program with `intercept` has that feature's definition, and musl's is in `musl`.
weak! {
    #[cfg(all(target_env = "gnu", any(target_feature = "crt-static", not(feature = "intercept"))))]
    fn pthread_create(
        thread: *mut pthread_t,
        attributes: *const pthread_attr_t,
        routine: Routine,
        argument: *mut c_void,
    ) -> c_int = create(thread, attributes, routine, argument);
}
