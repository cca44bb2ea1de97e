//! Stretches of code that must not be suspended.

use std::panic::Location;

use super::chain;

/// Runs `f`, and refuses every suspension that would leave it unfinished.
///
/// A continuation that was running when `pinned` was called cannot be suspended until it returns.
/// One that is resumed inside `f` can suspend itself as usual. Calls may nest.
#[inline]
#[track_caller]
pub fn pinned<T>(f: impl FnOnce() -> T) -> T {
    chain::pin(Location::caller(), f)
}
