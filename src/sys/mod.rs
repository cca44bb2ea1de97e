//! What every layer stands on: atomics that loom can replace, a short lock, futexes and the clock.

use std::fmt;
use std::io::{self, Write};

/// Ends the process with a message, where going on or unwinding would be unsound.
#[cold]
pub(crate) fn fatal(message: fmt::Arguments<'_>) -> ! {
    // The process ends whether or not anybody can read this.
    let _ = writeln!(io::stderr(), "parkway: fatal: {message}");
    std::process::abort()
}
