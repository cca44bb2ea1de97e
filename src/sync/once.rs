//! Running something exactly once.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr;

use super::wait_mode::{switch_point, uncancelled};
use crate::sched::wait::{Blocker, HOLDER_SHIFT, Wait, WaitQueue, thread_id};
use crate::sys::atomic::AtomicU64;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::const_fn;

// Any other value is the id of the thread that runs the closure, shifted by `HOLDER_SHIFT`.
const NEW: u64 = 0;
const POISONED: u64 = 1;
const COMPLETE: u64 = 2;

const LINE: usize = 0;

/// Runs one closure, however many threads ask: the counterpart of [`std::sync::Once`].
///
/// The closure may park. If it panics, the `Once` is poisoned.
///
/// ```
/// use parkway::sync::Once;
///
/// let (once, mut runs) = (Once::new(), 0);
/// once.call_once(|| runs += 1);
/// once.call_once(|| runs += 1);
/// assert_eq!(runs, 1);
/// ```
pub struct Once {
    /// Changes only while the queue is locked, which orders all but `is_completed`.
    state: AtomicU64,
    queue: WaitQueue<()>,
}

impl UnwindSafe for Once {}
impl RefUnwindSafe for Once {}

/// A new [`Once`].
#[cfg(not(all(test, parkway_loom)))]
#[deprecated(note = "use `Once::new()`")]
#[allow(clippy::declare_interior_mutable_const, reason = "std has it")]
pub const ONCE_INIT: Once = Once::new();

/// What [`Once::call_once_force`] tells its closure.
#[derive(Debug)]
pub struct OnceState {
    poisoned: bool,
}

impl OnceState {
    /// Whether an earlier closure panicked.
    #[inline]
    pub fn is_poisoned(&self) -> bool {
        self.poisoned
    }
}

#[derive(Clone, Copy, PartialEq)]
enum OnPoison {
    Panic,
    Ignore,
}

impl Once {
    const_fn! {
        /// Makes a `Once` that has not run.
        #[must_use]
        #[inline]
        #[allow(clippy::new_without_default, reason = "as in std")]
        pub const fn new() -> Self {
            Self { state: AtomicU64::new(NEW), queue: WaitQueue::new(()) }
        }
    }

    /// Runs `f` unless a closure has completed, first waiting for one that is running. Whatever
    /// the completed closure wrote is visible afterwards.
    ///
    /// # Panics
    /// If the `Once` is poisoned, or if `f` uses this `Once` again.
    #[inline]
    #[track_caller]
    pub fn call_once<F: FnOnce()>(&self, f: F) {
        self.call(OnPoison::Panic, |_| f());
    }

    /// Like [`call_once`](Self::call_once), but also runs `f` if the `Once` is poisoned, and
    /// cures it if `f` returns.
    #[inline]
    #[track_caller]
    pub fn call_once_force<F: FnOnce(&OnceState)>(&self, f: F) {
        self.call(OnPoison::Ignore, f);
    }

    /// Whether a closure has completed.
    #[inline]
    pub fn is_completed(&self) -> bool {
        // Acquire pairs with the release at the end of a run.
        self.state.load(Acquire) == COMPLETE
    }

    /// Waits until a closure has completed.
    ///
    /// # Panics
    /// If the `Once` is or becomes poisoned.
    #[track_caller]
    pub fn wait(&self) {
        self.wait_for_turn(OnPoison::Panic, false);
    }

    /// Like [`wait`](Self::wait), but goes on waiting if the `Once` is poisoned.
    #[track_caller]
    pub fn wait_force(&self) {
        self.wait_for_turn(OnPoison::Ignore, false);
    }

    #[inline]
    #[track_caller]
    fn call(&self, on_poison: OnPoison, f: impl FnOnce(&OnceState)) {
        if !self.is_completed()
            && let Some(state) = self.wait_for_turn(on_poison, true)
        {
            let mut run = Run { once: self, outcome: POISONED };
            f(&state);
            run.outcome = COMPLETE;
        }
    }

    /// Returns `None` once complete. If `willing`, it may instead make this thread the runner.
    #[cold]
    #[track_caller]
    fn wait_for_turn(&self, on_poison: OnPoison, willing: bool) -> Option<OnceState> {
        switch_point();
        let me = thread_id() << HOLDER_SHIFT;
        let address = ptr::from_ref(self).addr();
        let wait = Wait::new(Blocker::Lock { kind: "Once", address, holder: Some(&self.state) });
        let fault = loop {
            if self.is_completed() {
                return None;
            }
            let queue = self.queue.lock();
            match self.state.load(Relaxed) {
                COMPLETE => return None,
                POISONED if on_poison == OnPoison::Panic => break "has been poisoned by a panic",
                state @ (NEW | POISONED) if willing => {
                    self.state.store(me, Relaxed);
                    return Some(OnceState { poisoned: state == POISONED });
                }
                runner if runner == me => break "is waited for by its own initializer",
                _ => uncancelled(queue.wait(LINE, &mut (), &wait)),
            }
        };
        panic!("this Once {fault}")
    }
}

/// Publishes how a closure ended, also when it unwinds.
struct Run<'a> {
    once: &'a Once,
    outcome: u64,
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        let mut queue = self.once.queue.lock();
        // Release pairs with the acquire in `is_completed`.
        self.once.state.store(self.outcome, Release);
        queue.notify_all(LINE);
    }
}

opaque_debug!(Once);
