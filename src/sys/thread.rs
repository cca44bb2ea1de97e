//! The one place where the crate starts an OS thread.

use std::alloc::System;
use std::ffi::{CStr, c_void};
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;
use std::{io, ptr};

use allocator_api2::boxed::Box;
use nix::errno::Errno;

use super::float::Modes;
pub(crate) use super::os_stack::stack;
use super::{Critical, abort_on_panic, kernel, signals};

/// Work that must be done once, on any OS thread.
pub(crate) type Errand<'a> = &'a mut (dyn FnMut() + Send);

/// Does an errand on an OS thread whose state in the kernel is fit to be inherited.
type Delegate = fn(Errand<'_>) -> Result<(), Errno>;

static DELEGATE: OnceLock<Delegate> = OnceLock::new();

/// What libc takes from the top of an OS thread's stack, for its thread-locals. Zero until known.
static RESERVED: AtomicUsize = AtomicUsize::new(0);

/// From now on, the runtime's own threads are started through `delegate`.
pub(crate) fn set_delegate(delegate: Delegate) {
    DELEGATE.get_or_init(|| delegate);
}

fn delegated<R: Send>(start: impl FnOnce() -> R + Send) -> Result<R, Errno> {
    let start = || signals::while_blocked(|| Modes::DEFAULT.during(start));
    let Some(delegate) = DELEGATE.get() else { return Ok(start()) };
    let (mut start, mut outcome) = (Some(start), None);
    // The delegate uses the host's thread-locals, with which no handler of the caller's may run.
    signals::while_blocked(|| delegate(&mut || outcome = start.take().map(|start| start())))?;
    Ok(outcome.expect("the errand has been done"))
}

/// Starts an OS thread for the runtime's own work. It inherits nothing that a virtual thread has
/// changed for itself. A panic in `body` ends the process.
pub(crate) fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let body = || {
        if RESERVED.load(Relaxed) == 0 {
            let stack = stack();
            let here = (&raw const stack).addr();
            RESERVED.store(if stack.contains(&here) { stack.end - here } else { 0 }, Relaxed);
        }
        body();
    };
    delegated(|| spawn_with(Builder::new().name(name.into()), body))
        .unwrap_or_else(|errno| Err(explain(errno.into())))
}

/// Starts an OS thread for a user's code. It inherits from the caller, as std's would.
pub(crate) fn spawn_with(
    builder: Builder,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    Critical::during(|| builder.spawn(|| run(body))).map_err(explain)
}

/// As [`spawn`], but detached and without std. So it can start while another thread holds the
/// global allocator's lock, or is in a library's constructor.
pub(crate) fn spawn_bare(name: &CStr, body: impl FnOnce() + Send + 'static) -> Result<(), Errno> {
    spawn_sized(name, 2 << 20, body).map(drop)
}

/// As [`spawn_bare`], with a stack that has room for `stack_size` bytes, and a handle.
pub(crate) fn spawn_sized<F>(name: &CStr, stack_size: usize, body: F) -> Result<OsThread, Errno>
where
    F: FnOnce() + Send + 'static,
{
    /// In memory from `malloc`, which `pthread_create` calls anyway.
    type Start<F> = (F, [u8; 16]);

    extern "C" fn begin<F: FnOnce()>(start: *mut c_void) -> *mut c_void {
        // SAFETY: the spawner has given up the box. The name ends in a zero byte.
        let body = unsafe {
            let (body, name) = Box::into_inner(Box::from_raw_in(start.cast::<Start<F>>(), System));
            let arguments = [libc::PR_SET_NAME as usize, name.as_ptr() as usize, 0, 0, 0, 0];
            kernel::syscall(libc::SYS_prctl, arguments);
            body
        };
        run(body);
        ptr::null_mut()
    }

    let mut bytes = [0; 16];
    bytes[..15].iter_mut().zip(name.to_bytes()).for_each(|(to, from)| *to = *from);
    let create = move || {
        let _critical = Critical::enter();
        let start: Start<F> = (body, bytes);
        let start = Box::into_raw(Box::try_new_in(start, System).map_err(|_| Errno::ENOMEM)?);
        let (mut thread, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let attributes = attributes.as_mut_ptr();
        // SAFETY: the attributes are initialised first. `begin` gets the box that it expects, or else
        // that is taken back.
        unsafe {
            libc::pthread_attr_init(attributes);
            if let reserved @ 1.. = RESERVED.load(Relaxed) {
                libc::pthread_attr_setstacksize(attributes, stack_size + reserved);
            }
            let status =
                libc::pthread_create(thread.as_mut_ptr(), attributes, begin::<F>, start.cast());
            libc::pthread_attr_destroy(attributes);
            if status != 0 {
                drop(Box::from_raw_in(start, System));
                return Err(Errno::from_raw(status));
            }
            Ok(OsThread(thread.assume_init() as usize))
        }
    };
    delegated(create)?
}

/// The `pthread_t` of a thread that [`spawn_sized`] has started. Dropping it detaches the thread.
pub(crate) struct OsThread(usize);

impl OsThread {
    pub(crate) fn join(self) {
        let thread = ManuallyDrop::new(self).0 as libc::pthread_t;
        // SAFETY: the thread has been neither joined nor detached.
        Critical::during(|| unsafe { libc::pthread_join(thread, ptr::null_mut()) });
    }
}

impl Drop for OsThread {
    fn drop(&mut self) {
        // SAFETY: as in `join`.
        Critical::during(|| unsafe { libc::pthread_detach(self.0 as libc::pthread_t) });
    }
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
    unsafe { kernel::syscall(libc::SYS_gettid, [0; 6]) as i32 }
}

/// The same without a system call, for a caller that is on its host and is no child of a fork.
pub(crate) fn cached_id() -> i32 {
    thread_local!(static ID: i32 = id());
    ID.with(|id| *id)
}

/// Gives the OS thread's core away, even where `sched_yield` is intercepted.
pub(crate) fn yield_now() {
    // SAFETY: the call has no precondition.
    unsafe { kernel::syscall(libc::SYS_sched_yield, [0; 6]) };
}

/// The clock of a thread's CPU time: the kernel's `MAKE_THREAD_CPUCLOCK(id, CPUCLOCK_SCHED)`.
pub(crate) fn clock_of(id: i32) -> libc::clockid_t {
    !id << 3 | 6
}

/// The CPU time of the OS thread with this id, or for zero the caller. Zero if there is no such thread.
pub(crate) fn cpu_time_of(os_thread: i32) -> Duration {
    let (clock, mut time) = (clock_of(os_thread), libc::timespec { tv_sec: 0, tv_nsec: 0 });
    let arguments = [clock as usize, &raw mut time as usize, 0, 0, 0, 0];
    // SAFETY: the kernel only writes `time`.
    unsafe { kernel::syscall(libc::SYS_clock_gettime, arguments) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// How often the calling OS thread has waited in the kernel.
pub(crate) fn times_blocked() -> i64 {
    // SAFETY: zeros are a valid `rusage`, and the kernel only writes that.
    unsafe {
        let mut used: libc::rusage = mem::zeroed();
        let arguments = [libc::RUSAGE_THREAD as usize, &raw mut used as usize, 0, 0, 0, 0];
        kernel::syscall(libc::SYS_getrusage, arguments);
        used.ru_nvcsw
    }
}

/// Whether a process that the calling OS thread has forked is still alive. If so the OS
/// thread should not exit: the child may have asked, by `PR_SET_PDEATHSIG`, to be killed then.
pub(crate) fn has_children() -> bool {
    // Without `WEXITED` the kernel passes over children that have ended.
    let flags = libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT | libc::__WNOTHREAD | libc::__WALL;
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    let arguments = [libc::P_ALL as usize, 0, info.as_mut_ptr() as usize, flags as usize, 0, 0];
    // SAFETY: the kernel only writes `info`, and these flags leave every child as it is.
    unsafe { kernel::syscall(libc::SYS_waitid, arguments) == 0 }
}
