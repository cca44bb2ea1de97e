//! What every layer stands on: atomics that loom can replace, locks, an intrusive list, futexes,
//! the clock, OS threads, and the crate's warnings and last words.

mod at_exit;
mod backoff;
mod clock;
mod critical;
mod event;
mod fatal;
pub(crate) mod float;
pub(crate) mod fork;
mod hint;
pub(crate) mod interpose;
pub(crate) mod kernel;
pub(crate) mod list;
#[cfg_attr(all(test, parkway_loom), allow(dead_code, reason = "loom's lock takes its place"))]
mod lock;
#[cfg(all(test, parkway_loom))]
mod modelled;
mod mutex;
#[cfg(not(all(test, parkway_loom)))]
mod native;
mod os_stack;
pub(crate) mod robust;
pub(crate) mod signals;
pub(crate) mod thread;
#[cfg(all(target_env = "gnu", target_arch = "x86_64", not(target_feature = "crt-static")))]
mod versions;
mod warn;

pub(crate) use at_exit::AtExit;
pub(crate) use clock::Deadline;
pub(crate) use critical::Critical;
pub(crate) use fatal::{fatal, write_stderr};
pub(crate) use hint::{prefetch, rarely, scrambled};
/// The real lock even under loom, whose own cannot be put in a `static`.
pub(crate) use lock::Lock as StaticLock;
#[cfg(all(test, parkway_loom))]
pub(crate) use modelled::*;
pub(crate) use {event::Event, mutex::Mutex, warn::has_logger, warn::warn};
#[cfg(not(all(test, parkway_loom)))]
pub(crate) use {lock::*, native::*};

/// Calls `f`, and ends the process with `message` if it panics.
#[inline(always)]
pub(crate) fn abort_on_panic<R>(message: &str, f: impl FnOnce() -> R) -> R {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(f)) {
        Ok(result) => result,
        Err(_payload) => fatal(format_args!("{message}")),
    }
}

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
