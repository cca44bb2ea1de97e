//! What every layer stands on: atomics that loom can replace, a short lock, an intrusive list,
//! futexes and the clock.

mod backoff;
mod clock;
mod critical;
mod fatal;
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

pub(crate) use clock::Deadline;
pub(crate) use critical::Critical;
pub(crate) use fatal::{fatal, write_stderr};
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
