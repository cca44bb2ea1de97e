//! `pthread_create`.

use std::ffi::{c_int, c_void};
use std::io;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{pthread_attr_t, pthread_t};

use super::attributes::Attributes;
use super::routine;
use crate::intercept::entry::entry_points;
use crate::runtime::{self, Options};
use crate::sched::{self, Kind};
use crate::sys;
use crate::tcb::{self, Routine};

entry_points! {
    wrapping {
        fn pthread_create(thread: *mut pthread_t, attributes: *const pthread_attr_t, routine: Routine, argument: *mut c_void) -> c_int
            = create;
    }
}

/// # Safety
/// The arguments are valid for `pthread_create`.
unsafe fn create<Libc>(
    _needs_the_host: Libc,
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        if tcb::create::capture(attributes, routine, argument) {
            return 0;
        }
        if runtime::pthreads::are_virtual()
            && let Some(attributes) = Attributes::read(attributes)
            && let Some(status) = super::serve(|| start(thread, &attributes, routine, argument))
        {
            return status;
        }
        tcb::create_os_thread(thread, attributes, routine, argument)
    }
}

/// `None` where no block can be made, and so every thread is an OS thread.
///
/// # Safety
/// As for [`create`].
unsafe fn start(
    id: *mut pthread_t,
    attributes: &Attributes,
    routine: Routine,
    argument: *mut c_void,
) -> Option<c_int> {
    let options =
        Options { stack_size: Some(attributes.stack_size), is_pthread: true, ..Options::default() };
    let (spec, destination) = match runtime::prepare(options, Location::caller()) {
        Ok((spec, _)) if spec.kind == Kind::Os => return None,
        Ok(prepared) => prepared,
        Err(error) => return Some(refuse(&error)),
    };
    let argument = argument.expose_provenance();
    // SAFETY: the caller's promise. The thread may read its id, and detach itself, as it starts.
    unsafe {
        let (runnable, joiner) = sched::create(spec, move || routine::call(routine, argument));
        let thread = joiner.thread().clone();
        runnable.keep_block();
        id.write(thread.pthread());
        if attributes.is_detached {
            drop(joiner)
        } else {
            joiner.deposit()
        }
        let Err(error) = destination.start(runnable) else { return Some(0) };
        drop(sched::Joiner::withdraw(&thread));
        Some(refuse(&error))
    }
}

/// An error number cannot give the cause, so the first refusal does that in a warning.
#[cold]
fn refuse(error: &io::Error) -> c_int {
    static WARNED: AtomicBool = AtomicBool::new(false);
    if !WARNED.swap(true, Relaxed) {
        sys::warn(format!("`pthread_create` cannot start a virtual thread: {error}"));
    }
    libc::EAGAIN
}
