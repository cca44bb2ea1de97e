//! What a notifier still owes to the threads that it has woken under a lock.

use std::ptr::NonNull;

use crate::sched::header::QUEUE;
use crate::sched::state::{Owed, State};
use crate::sched::{Header, Priority, Runnable};
use crate::sys::list::List;

/// Threads that are sent on their way when this is dropped. That may make a system call or call a
/// user's scheduler, so the lock is released first. Most threads need neither, and are never kept.
///
/// It is the head of a list, so that a locked queue fits two registers and is never copied.
pub(crate) struct Wakeups(Option<NonNull<Header>>);

impl Wakeups {
    #[inline(always)]
    pub(crate) const fn new() -> Self {
        Self(None)
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// # Safety
    /// `owed` is what a `notify` on the state word of `thread` has just returned.
    #[inline(always)]
    pub(super) unsafe fn add(
        &mut self,
        thread: NonNull<Header>,
        owed: Option<Owed>,
        priority: Priority,
    ) {
        // SAFETY: the caller owns the thread if it owes a submission, and holds it if it owes a
        // release. Either way the thread is in no queue, and stays until that is done.
        unsafe {
            match owed {
                Some(Owed::Submit) => {
                    if let Err(runnable) = Runnable::from_raw(thread).try_submit(priority) {
                        self.0 = with(self.0, runnable.into_raw(), false);
                    }
                }
                None => self.0 = with(self.0, thread, true),
                Some(_) => {}
            }
        }
    }
}

impl Drop for Wakeups {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(head) = self.0 {
            // SAFETY: the list is not used again.
            unsafe { deliver(head) };
        }
    }
}

/// Pinned threads go first: a user's scheduler, called for a later one, may want a lock of theirs.
///
/// # Safety
/// `head` is that of a [`Wakeups`], which gives it up for the result. `thread` is in no queue.
#[cold]
unsafe fn with(
    head: Option<NonNull<Header>>,
    thread: NonNull<Header>,
    is_pinned: bool,
) -> Option<NonNull<Header>> {
    // SAFETY: the caller's promise.
    unsafe {
        let list = head.map_or(List::<Header, QUEUE>::new(), |head| List::from_head(head));
        if is_pinned {
            list.push_front(thread)
        } else {
            list.push_back(thread)
        }
        list.into_head()
    }
}

/// # Safety
/// `head` is that of a [`Wakeups`], which gives it up.
#[cold]
unsafe fn deliver(head: NonNull<Header>) {
    // SAFETY: the caller's promise. A thread that is held is still Pinned, and the rest are owned.
    unsafe {
        let list = List::<Header, QUEUE>::from_head(head);
        while let Some(thread) = list.pop_front() {
            let state = &thread.as_ref().state;
            let owed = if state.get() == State::Pinned { state.release() } else { Owed::Submit };
            Header::settle(thread, owed);
        }
    }
}
