//! Stretches of code that must not be suspended.

use std::panic::Location;

use super::chain::{self, Frame};

/// Runs `f`, and refuses every suspension that would leave it unfinished.
///
/// A continuation that was running when `pinned` was called cannot be suspended until it returns.
/// One that is resumed inside `f` can suspend itself as usual. Calls may nest.
#[inline]
#[track_caller]
pub fn pinned<T>(f: impl FnOnce() -> T) -> T {
    struct Unpin<'a>(&'a Frame);

    impl Drop for Unpin<'_> {
        #[inline]
        fn drop(&mut self) {
            // SAFETY: the parent was the top when the pin was made, and has been running since.
            unsafe { chain::set_top(self.0.parent()) };
        }
    }

    let pin = Frame::pin(chain::top(), Location::caller());
    let _unpin = Unpin(&pin);
    // SAFETY: `_unpin` takes the pin off the chain before it goes, even if `f` unwinds.
    unsafe { chain::set_top(&pin) };
    f()
}
