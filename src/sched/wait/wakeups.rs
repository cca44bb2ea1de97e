//! What a notifier still owes to the threads that it has woken under a lock.

use std::num::NonZeroUsize;
use std::ptr::NonNull;

use crate::sched::state::Owed;
use crate::sched::{Batch, Control, Runnable, Turn};

/// The word is the address of a thread whose OS thread must be unblocked, and not a [`Batch`].
const BLOCKED: usize = 1;
/// The batch is submitted with [`Turn::Next`].
const NEXT: usize = 2;

/// Threads that are sent on their way when this is dropped. Submitting may make a system call or
/// call a user's scheduler, so the lock goes first. A thread that is anchored to the waker's own
/// carrier needs neither, and is never kept here.
///
/// It is one tagged pointer, so that a locked queue fits two registers and is never copied.
pub(crate) struct Wakeups(Option<NonNull<Control>>);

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
    /// `owed` came from the state word of `thread`, and is paid once.
    #[inline(always)]
    pub(super) unsafe fn add(&mut self, thread: NonNull<Control>, owed: Owed, turn: Turn) {
        // SAFETY: the caller's promise. A transition that owes a submission makes it the holder.
        unsafe {
            if owed == Owed::Submit {
                if let Err(runnable) = Runnable::from_raw(thread).submit_here(turn) {
                    self.0 = Some(with_runnable(self.0, runnable, turn));
                }
            } else if owed == Owed::Unblock {
                self.0 = Some(with_blocked(self.0, thread));
            }
        }
    }
}

impl Drop for Wakeups {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(word) = self.0 {
            // SAFETY: the word is not used again.
            unsafe { deliver(word) };
        }
    }
}

fn has(word: NonNull<Control>, tag: usize) -> bool {
    word.addr().get() & tag != 0
}

fn untagged(word: NonNull<Control>) -> NonNull<Control> {
    const { assert!(align_of::<Control>() > BLOCKED | NEXT) };
    word.map_addr(|at| NonZeroUsize::new(at.get() & !(BLOCKED | NEXT)).expect("a block is there"))
}

/// # Safety
/// `word` is that of a [`Wakeups`], which gives it up for the result.
#[cold]
unsafe fn with_runnable(
    word: Option<NonNull<Control>>,
    runnable: Runnable,
    turn: Turn,
) -> NonNull<Control> {
    // SAFETY: the caller's promise. A word without the tag came from `Batch::into_raw`.
    let mut batch: Batch = unsafe {
        match word {
            Some(word) if !has(word, BLOCKED) => Batch::from_raw(untagged(word)),
            blocked => {
                blocked.inspect(|&word| deliver(word));
                Batch::new()
            }
        }
    };
    batch.push(runnable);
    let tag: usize = if turn == Turn::Next { NEXT } else { 0 };
    batch.into_raw().expect("it is not empty").map_addr(|at| at | tag)
}

/// There is room for a batch or for one blocked thread. Any other is unblocked under the lock.
///
/// # Safety
/// As for [`with_runnable`], and `thread` is owed an unblocking.
#[cold]
unsafe fn with_blocked(
    word: Option<NonNull<Control>>,
    thread: NonNull<Control>,
) -> NonNull<Control> {
    let blocked: NonNull<Control> = thread.map_addr(|at| at | BLOCKED);
    let Some(earlier) = word else { return blocked };
    let (now, later) = if has(earlier, BLOCKED) { (earlier, blocked) } else { (blocked, earlier) };
    // SAFETY: the caller's promise.
    unsafe { deliver(now) };
    later
}

/// # Safety
/// `word` is that of a [`Wakeups`], which gives it up.
#[cold]
unsafe fn deliver(word: NonNull<Control>) {
    let turn: Turn = if has(word, NEXT) { Turn::Next } else { Turn::Last };
    // SAFETY: the caller's promise, and the tag says which of the two the word is.
    unsafe {
        if has(word, BLOCKED) {
            Control::settle(untagged(word), Owed::Unblock);
        } else {
            Batch::from_raw(untagged(word)).for_each(|runnable| runnable.submit_home(turn));
        }
    }
}
