//! The backtrace of one thread.

use std::fmt;
use std::sync::Arc;

use super::record::Frame;
use super::symbols::Symbols;
use super::text::write_backtrace;
use crate::sched::unwind::{MAX_FRAMES, Unwinder};
use crate::sched::{self, Thread, current};
use crate::sys::fork;

/// The calls that a thread was in, from the innermost outwards. [`Thread::backtrace`] takes one.
///
/// `Display` hides the frames inside parkway and std, as that of a [`Dump`](super::Dump) does. The
/// alternate form, `{:#}`, has every frame. With the `serde` feature it is a list of a dump's frames.
#[derive(Clone)]
pub struct Backtrace(Vec<Arc<Frame>>);

impl Thread {
    /// Where this thread is, if it is the caller or is [`Parked`](crate::thread::State::Parked).
    /// The stack of any other may be changing, so the result is then `None`.
    ///
    /// It looks at no other thread, so unlike a [`dump`](super::dump) it takes no longer when there
    /// are a million. It has the innermost 256 frames of a deeper stack.
    ///
    /// # Panics
    /// In the child of a `fork`, if the parent had started a runtime.
    ///
    /// ```
    /// use parkway::thread::{self, State};
    ///
    /// let idler = thread::spawn(thread::park);
    /// while idler.thread().state() != State::Parked {
    ///     thread::yield_now();
    /// }
    /// println!("{}", idler.thread().backtrace().expect("it is parked"));
    /// ```
    #[must_use]
    #[track_caller]
    pub fn backtrace(&self) -> Option<Backtrace> {
        assert!(!fork::forked(), "{}", fork::MESSAGE);
        // As in `dump`.
        sched::pinned_quietly(|| {
            let returns = if self.header().id == current::thread_id() {
                own_returns()
            } else {
                Unwinder::default().inspect(self, |_| ()).1
            };
            (!returns.is_empty()).then(|| Backtrace(Symbols::default().backtrace(&returns)))
        })
    }
}

/// The caller's return addresses, without those inside the system's unwinder.
#[inline(never)]
fn own_returns() -> Vec<usize> {
    let mut returns = Vec::new();
    backtrace::trace(|frame| {
        if frame.symbol_address().addr() == (own_returns as fn() -> _) as usize {
            returns.clear();
        } else if !frame.ip().is_null() {
            returns.push(frame.ip().addr());
        }
        returns.len() < MAX_FRAMES
    });
    returns
}

impl fmt::Display for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_backtrace(f, &self.0, "", &std::env::current_dir().unwrap_or_default())
    }
}

impl fmt::Debug for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.to_string().lines()).finish()
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Backtrace {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        super::record::shared_frames(&self.0, out)
    }
}
