//! A dump on a signal. The handler only wakes an OS thread, which takes the dump.

use std::ffi::c_int;
use std::sync::LazyLock;
use std::{io, ptr};

use libc::{SIG_DFL, SIG_IGN, sighandler_t};

use crate::sys::{self, Deadline, Event, Mutex, fork};

/// Those that cannot be caught, and those that report a fault, which a handler must not return to.
const UNSUITABLE: [c_int; 9] = {
    use libc::*;
    [SIGKILL, SIGSTOP, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGABRT]
};

/// Forced before the handler is installed. Loom's `Event` cannot be made at compile time.
static REQUESTED: LazyLock<Event> = LazyLock::new(Event::new);

/// Whether the event has its waiter.
static STARTED: Mutex<bool> = Mutex::new(false);

extern "C" fn request(_: c_int) {
    REQUESTED.notify();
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
    let mut started = STARTED.lock();
    let refusal =
        |kind, why| Err(io::Error::new(kind, format!("cannot dump on signal {signal}: {why}")));
    let ours = request as extern "C" fn(c_int) as sighandler_t;
    // SAFETY: zeros are a valid `sigaction`, and the call only fills it in.
    let (exists, mut action) = unsafe {
        let mut action = std::mem::zeroed();
        (libc::sigaction(signal, ptr::null(), &mut action) == 0, action)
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
        let requested = LazyLock::force(&REQUESTED);
        sys::thread::spawn("parkway-dump", || {
            while requested.wait(Deadline::NEVER) {
                sys::write_stderr(&super::dump().to_string());
            }
        })?;
        *started = true;
    }
    action.sa_sigaction = ours;
    action.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
    // SAFETY: the handler is async-signal-safe: it makes one atomic swap and one raw system call.
    match unsafe { libc::sigaction(signal, &action, ptr::null_mut()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
