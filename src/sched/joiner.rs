//! Waiting for a thread to end, and taking its outcome.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::AcqRel;
use std::task::{Poll, Waker};
use std::thread::Result as Outcome;

use super::body::{ABANDONED, discard};
use super::{Header, Priority, Thread, current, unmount};
use crate::sched::wait::{Blocker, Cancel, Signal, Wait};
use crate::sys::Deadline;

/// The right to a thread's outcome.
pub(crate) struct Joiner<T> {
    thread: Thread,
    joined: bool,
    _outcome: PhantomData<Cell<Outcome<T>>>,
}

// SAFETY: `new` requires that `T` is `Send`.
unsafe impl<T> Send for Joiner<T> {}
// SAFETY: a shared joiner does not reach the outcome.
unsafe impl<T> Sync for Joiner<T> {}
impl<T> Unpin for Joiner<T> {}

impl<T> Joiner<T> {
    /// # Safety
    /// The thread's body returns a `T`, which is `Send`, and the thread has no other joiner.
    #[inline]
    pub(super) unsafe fn new(thread: Thread) -> Self {
        Self { thread, joined: false, _outcome: PhantomData }
    }

    #[inline]
    pub(crate) fn thread(&self) -> &Thread {
        &self.thread
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.thread.header().state.is_terminated()
    }

    /// Waits for the end of the thread, and runs it next if it has not started.
    #[inline]
    pub(crate) fn join(mut self) -> Outcome<T> {
        if !self.is_finished() {
            wait_to_the_end(&self.thread);
        }
        self.outcome()
    }

    /// Gives itself back if the wait is cancelled.
    pub(crate) fn try_join(
        mut self,
        deadline: Deadline,
        interruptible: bool,
    ) -> Result<Outcome<T>, Self> {
        match wait_for(self.thread.header(), deadline, interruptible) {
            Ok(()) => Ok(self.outcome()),
            Err(_) => Err(self),
        }
    }

    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Outcome<T>> {
        // A waker's clone and drop are the user's code, so they stay outside the lock.
        let mut waker = Some(waker.clone());
        let mut ended = self.thread.header().ended.lock();
        let finished = self.is_finished();
        if !finished {
            std::mem::swap(&mut *ended, &mut waker);
        }
        drop(ended);
        if finished { Poll::Ready(self.outcome()) } else { Poll::Pending }
    }

    #[inline]
    fn outcome(&mut self) -> Outcome<T> {
        assert!(!self.joined, "the thread has been joined already");
        self.joined = true;
        // SAFETY: every caller has seen the thread Terminated.
        unsafe { self.take() }.unwrap_or_else(|| Err(Box::new(ABANDONED)))
    }

    /// # Safety
    /// The stage must have passed to this handle.
    #[inline]
    unsafe fn take(&mut self) -> Option<Outcome<T>> {
        let mut outcome: Option<Outcome<T>> = None;
        // SAFETY: the packet was made with this `T`.
        unsafe {
            (self.thread.header().vtable.take)(self.thread.as_raw(), (&raw mut outcome).cast())
        };
        outcome
    }
}

impl<T> Drop for Joiner<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.joined
            && self.thread.header().half_done.swap(true, AcqRel)
            // SAFETY: the thread has stored its outcome, and has left it to this handle.
            && let Some(outcome) = unsafe { self.take() }
        {
            discard(self.thread.header(), outcome);
        }
    }
}

fn wait_to_the_end(thread: &Thread) {
    let claimed = current::virtual_thread().and_then(|me| {
        assert!(me.id != thread.header().id, "a thread cannot join itself");
        Some((me.can_unmount().then(|| current::with_worker(|worker| worker.claim(thread)))???, me))
    });
    let ended: Result<(), Cancel> = match claimed {
        // As the child's owner, the caller can say whom to notify without taking a lock.
        Some((child, me)) => Signal::with(|signal| {
            let wait = Wait::new(Blocker::Join { thread: thread.header().id });
            child.header().claimant.set(Some(signal.into()));
            if me.is_at_root() {
                // SAFETY: the caller can unmount, and the signal has no other notifier.
                unsafe { unmount::run_and_park(me.as_raw(), child, &wait) };
            } else {
                child.submit(Priority::Next);
            }
            if signal.is_notified() { Ok(()) } else { signal.wait(&wait) }
        }),
        None => wait_for(thread.header(), Deadline::NEVER, false),
    };
    ended.expect("nothing cancels this wait");
}

fn wait_for(thread: &Header, deadline: Deadline, interruptible: bool) -> Result<(), Cancel> {
    let ended = thread.ended.lock();
    if thread.state.is_terminated() {
        return Ok(());
    }
    let wait = Wait::new(Blocker::Join { thread: thread.id });
    ended.wait(0, &mut (), &wait.until(deadline).interruptible(interruptible))
}
