//! The one place where the crate starts an OS thread.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{Builder, JoinHandle};
use std::{io, ptr};

use nix::errno::Errno;

use super::{Backoff, Critical, abort_on_panic};

/// Starts an OS thread for the runtime's own work. A panic in `body` ends the process.
pub(crate) fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    spawn_with(Builder::new().name(name.into()), body)
}

/// As [`spawn`], for a thread that needs more than a name.
pub(crate) fn spawn_with(
    builder: Builder,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    Critical::during(|| builder.spawn(|| run(body))).map_err(explain)
}

/// Starts a detached thread without std, and so without calling the global allocator. It is for
/// threads that must start while a parked thread holds the allocator's lock.
pub(crate) fn spawn_bare<F>(name: &'static CStr, body: F) -> Result<(), Errno>
where
    F: FnOnce() + Send + 'static,
{
    /// Stays on the spawner's stack until the flag is set.
    type Start<F> = (Option<F>, &'static CStr, AtomicBool);

    extern "C" fn begin<F: FnOnce()>(start: *mut c_void) -> *mut c_void {
        let start = start.cast::<Start<F>>();
        // SAFETY: the spawner leaves `start` to this thread until the flag is set.
        let body = unsafe {
            libc::prctl(libc::PR_SET_NAME, (*start).1.as_ptr());
            let body = (*start).0.take();
            (*start).2.store(true, Release);
            body
        };
        run(body.expect("the spawner has put it there"));
        ptr::null_mut()
    }

    let mut start: Start<F> = (Some(body), name, AtomicBool::new(false));
    let (start, mut thread) = (&raw mut start, MaybeUninit::uninit());
    let mut backoff = Backoff::default();
    // SAFETY: `begin` gets the argument that it expects, which lasts until it has set the flag.
    unsafe {
        match libc::pthread_create(thread.as_mut_ptr(), ptr::null(), begin::<F>, start.cast()) {
            0 => libc::pthread_detach(thread.assume_init()),
            refusal => return Err(Errno::from_raw(refusal)),
        };
        while !(*start).2.load(Acquire) {
            backoff.snooze();
        }
    }
    Ok(())
}

fn run(body: impl FnOnce()) {
    abort_on_panic("one of the runtime's own threads panicked", body);
}

/// Names the limits behind the system's refusal of a thread.
pub(crate) fn explain(cause: io::Error) -> io::Error {
    let limits = "check the limits on threads (RLIMIT_NPROC, pids.max) and on memory";
    io::Error::new(cause.kind(), format!("cannot start an OS thread: {cause}; {limits}"))
}

/// The kernel's id of the calling OS thread.
pub(crate) fn id() -> i32 {
    // SAFETY: the call has no precondition.
    unsafe { super::kernel::syscall(libc::SYS_gettid, [0; 6]) as i32 }
}

/// The addresses of the calling OS thread's stack, or none if libc is out of memory.
pub(crate) fn stack() -> Range<usize> {
    let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only if the first call has filled them.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    start.addr()..start.addr() + size
}
