//! A dump on a signal. The handler only posts a semaphore, for which an OS thread waits.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError};
use std::{io, ptr, thread};

use libc::{SIG_DFL, SIG_IGN, sem_t, sighandler_t};

use crate::sched;
use crate::sys::{self, fork};

/// Those that cannot be caught, and those that report a fault, which a handler must not return to.
const UNSUITABLE: [c_int; 9] = {
    use libc::*;
    [SIGKILL, SIGSTOP, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGABRT]
};

struct Semaphore(UnsafeCell<MaybeUninit<sem_t>>);

// SAFETY: it is reached only through libc's functions, which are made for that.
unsafe impl Sync for Semaphore {}

impl Semaphore {
    fn as_ptr(&self) -> *mut sem_t {
        self.0.get().cast()
    }
}

static REQUESTS: Semaphore = Semaphore(UnsafeCell::new(MaybeUninit::uninit()));

/// Whether the semaphore is initialised, and has its waiter.
static STARTED: Mutex<bool> = Mutex::new(false);

extern "C" fn request(_: c_int) {
    // SAFETY: the semaphore is ready before this is installed. The call is async-signal-safe, and
    // sets `errno` only if two billion requests are waiting.
    unsafe { libc::sem_post(REQUESTS.as_ptr()) };
}

/// Writes a [`dump`](super::dump) to stderr whenever the process gets `signal`, and carries on.
///
/// `SIGQUIT`, which is 3 and is sent by <kbd>Ctrl</kbd>+<kbd>\\</kbd>, is the custom. This starts one
/// OS thread, which sleeps between dumps. Signals that come during a dump cause one more.
///
/// # Errors
/// `InvalidInput` if `signal` is no signal, cannot be caught, or reports a fault. `AlreadyExists`
/// if it has another handler. Also if the OS thread cannot be started.
///
/// ```
/// parkway::dump_on_signal(libc::SIGQUIT)?;
/// # std::io::Result::Ok(())
/// ```
pub fn dump_on_signal(signal: i32) -> io::Result<()> {
    fork::check()?;
    sched::pinned_quietly(|| {
        let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
        let refusal =
            |kind, why| Err(io::Error::new(kind, format!("cannot dump on signal {signal}: {why}")));
        let ours = request as extern "C" fn(c_int) as sighandler_t;
        // SAFETY: zeros are a valid `sigaction`, and the call only fills it in.
        let (mut action, exists) = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            let exists: bool = libc::sigaction(signal, ptr::null(), &mut action) == 0;
            (action, exists)
        };
        if !exists {
            return refusal(io::ErrorKind::InvalidInput, "a program has no such signal");
        } else if UNSUITABLE.contains(&signal) {
            return refusal(io::ErrorKind::InvalidInput, "it cannot be caught, or reports a fault");
        } else if ![SIG_DFL, SIG_IGN, ours].contains(&action.sa_sigaction) {
            return refusal(io::ErrorKind::AlreadyExists, "it has another handler");
        }
        if !*started {
            #[cfg(not(target_feature = "crt-static"))]
            crate::stack::overflow::stay_loaded();
            // SAFETY: nobody uses the semaphore until `STARTED` is set, or the thread runs.
            unsafe { libc::sem_init(REQUESTS.as_ptr(), 0, 0) };
            thread::Builder::new().name("parkway-dump".into()).spawn(serve)?;
            *started = true;
        }
        action.sa_sigaction = ours;
        action.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
        // SAFETY: the handler is async-signal-safe.
        match unsafe { libc::sigaction(signal, &action, ptr::null_mut()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    })
}

fn serve() {
    loop {
        // SAFETY: the semaphore was initialised before this thread was started.
        let requested: bool = unsafe { libc::sem_wait(REQUESTS.as_ptr()) } == 0;
        if requested {
            // SAFETY: as above.
            while unsafe { libc::sem_trywait(REQUESTS.as_ptr()) } == 0 {}
            sys::write_stderr(&super::dump().to_string());
        }
    }
}
