//! A one-shot notification that lives on the waiter's stack.

use std::cell::Cell;
use std::ptr::NonNull;

use super::park_loop::{after_cancel, wait_until};
use super::{Cancel, Wait, Wakeups};
use crate::sched::{Header, Priority, current};
use crate::sys::atomic::AtomicU8;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::{self, Backoff};

const WAITING: u8 = 0;
/// The notifier is waking the thread, which must stay until that is over. This spares the notifier
/// a reference to the thread, and so two read-modify-writes.
const NOTIFYING: u8 = 1;
const NOTIFIED: u8 = 2;

/// Tells one thread that one wait is over. It is not `Sync`, so only that thread can wait on it.
pub(crate) struct Signal {
    /// `None` for an OS thread that has yet to be adopted, and so is not waiting yet.
    pub(super) thread: Cell<Option<NonNull<Header>>>,
    state: AtomicU8,
}

impl Signal {
    /// # Safety
    /// `thread` is the caller, and outlives the signal.
    #[inline]
    pub(super) unsafe fn new(thread: Option<NonNull<Header>>) -> Self {
        Self { thread: Cell::new(thread), state: AtomicU8::new(WAITING) }
    }

    /// Calls `f`, which must run no user's code, with a signal for the calling thread.
    #[inline]
    pub(crate) fn with<R>(f: impl FnOnce(&Self) -> R) -> R {
        let me = current::me();
        // SAFETY: `me` is the caller, and is kept until `f` returns.
        f(&unsafe { Self::new(Some(me.as_raw())) })
    }

    /// Once this is true, the notifier has let go of the signal and its writes are visible.
    #[inline]
    pub(crate) fn is_notified(&self) -> bool {
        #[cold]
        fn outwait(state: &AtomicU8) -> bool {
            let mut backoff = Backoff::default();
            while state.load(Acquire) != NOTIFIED {
                backoff.snooze();
            }
            true
        }

        // Acquire pairs with the last store in `notify`.
        match self.state.load(Acquire) {
            WAITING => false,
            NOTIFIED => true,
            _ => outwait(&self.state),
        }
    }

    /// Waits to be notified. After an error a notification may still come.
    #[inline]
    pub(crate) fn wait(&self, wait: &Wait<'_>) -> Result<(), Cancel> {
        self.wait_without_yield(wait).map_err(after_cancel)
    }

    #[inline(always)]
    pub(super) fn wait_without_yield(&self, wait: &Wait<'_>) -> Result<(), Cancel> {
        // SAFETY: only the signal's own thread has a reference to it.
        unsafe {
            wait_until(self.thread.get().expect("it has been adopted"), wait, false, || {
                self.is_notified()
            })
        }
    }

    /// # Safety
    /// The caller holds a lock that the waiter takes before it drops the signal, unless it has seen
    /// the signal notified and has no other notifier.
    #[inline(always)]
    pub(in crate::sched) unsafe fn notify(
        this: NonNull<Self>,
        wakeups: &mut Wakeups,
        priority: Priority,
    ) {
        // SAFETY: the waiter stays until the last store here.
        unsafe {
            let (thread, state) = (this.as_ref().thread.get(), &raw const (*this.as_ptr()).state);
            let Some(thread) = thread else {
                sys::rarely();
                return sys::store_racing(&*state, NOTIFIED, Release);
            };
            // The wake releases this store to the thread, which takes the wake before it looks.
            sys::store_racing(&*state, NOTIFYING, Relaxed);
            let owed = thread.as_ref().state.notify();
            sys::store_racing(&*state, NOTIFIED, Release);
            wakeups.add(thread, owed, priority);
        }
    }
}
