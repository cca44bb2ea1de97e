//! Keeping the right to join a thread in the thread itself, for C, which has only a `pthread_t`.

#![cfg(feature = "intercept")]

use std::mem;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{Joiner, Thread};

/// What a start routine returns: the address in a `void *`.
pub(crate) type Value = usize;

impl Joiner<Value> {
    /// Leaves the joiner with its thread, which lasts until somebody has taken it from there.
    pub(crate) fn deposit(self) {
        // A taker may join the thread, and drop the joiner's reference, before the store returns.
        let thread = self.thread().clone();
        mem::forget(self);
        // Release pairs with the acquire in `withdraw`.
        thread.header().is_joinable.store(true, Release);
    }

    /// `None` if the thread is detached, or somebody else is joining it.
    pub(crate) fn withdraw(thread: &Thread) -> Option<Self> {
        // SAFETY: the flag stands for a joiner of this type, with its reference, and goes to one caller.
        let joiner = || unsafe { Self::new(Thread::from_raw(thread.as_raw())) };
        thread.header().is_joinable.swap(false, Acquire).then(joiner)
    }
}
