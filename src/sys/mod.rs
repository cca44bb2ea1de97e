//! What every layer stands on: atomics that loom can replace, a short lock, an intrusive list,
//! futexes and the clock.

mod backoff;
mod clock;
mod critical;
pub(crate) mod fork;
pub(crate) mod kernel;
pub(crate) mod list;
#[cfg_attr(all(test, parkway_loom), allow(dead_code, reason = "loom's lock takes its place"))]
mod lock;
#[cfg(all(test, parkway_loom))]
mod modelled;
#[cfg(not(all(test, parkway_loom)))]
mod native;
mod prefetch;

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;

pub(crate) use clock::Deadline;
pub(crate) use critical::Critical;
/// The real lock even under loom, whose own cannot be put in a `static`.
pub(crate) use lock::Lock as StaticLock;
#[cfg(all(test, parkway_loom))]
pub(crate) use modelled::*;
pub(crate) use prefetch::prefetch;
#[cfg(not(all(test, parkway_loom)))]
pub(crate) use {lock::*, native::*};

/// Declares a `const fn`, except under loom, whose atomics cannot be made at compile time.
macro_rules! const_fn {
    ($(#[$attribute:meta])* $visibility:vis const fn $($rest:tt)*) => {
        #[cfg(not(all(test, parkway_loom)))]
        $(#[$attribute])* $visibility const fn $($rest)*
        #[cfg(all(test, parkway_loom))]
        $(#[$attribute])* $visibility fn $($rest)*
    };
}
pub(crate) use const_fn;

/// Writes without std's lock on stderr, which a stuck thread may hold. A failure is ignored, there
/// being nowhere to report it.
pub(crate) fn write_stderr(text: &str) {
    // SAFETY: std treats the descriptor as always open too, and this never closes it.
    let mut stderr = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    let _ = stderr.write_all(text.as_bytes());
}

/// Ends the process with a message, where going on or unwinding would be unsound.
#[cold]
pub(crate) fn fatal(message: fmt::Arguments<'_>) -> ! {
    // The process ends whether or not anybody can read this.
    let _ = writeln!(io::stderr(), "parkway: fatal: {message}");
    std::process::abort()
}
