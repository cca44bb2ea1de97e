//! The kinds of list that threads are kept in.

use std::cell::Cell;
use std::iter;
use std::ptr::NonNull;

use super::control::{QUEUE, ROSTER};
use super::{Control, Runnable, Thread};
use crate::sys::list::List;
use crate::sys::prefetch;

/// Runnables, first in and first out. It has no destructor: its owner empties it.
pub(crate) struct RunQueue {
    list: List<Control, QUEUE>,
    len: Cell<usize>,
}

// SAFETY: it holds runnables, which are `Send`.
unsafe impl Send for RunQueue {}

impl RunQueue {
    #[inline]
    pub(crate) const fn new() -> Self {
        Self { list: List::new(), len: Cell::new(0) }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.get()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.list.front().is_none()
    }

    #[inline]
    pub(crate) fn push(&self, runnable: Runnable) {
        self.len.set(self.len() + 1);
        // SAFETY: a thread has one runnable, so it is in no other queue, and cannot end in this.
        unsafe { self.list.push_back(runnable.into_raw()) };
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Runnable> {
        let thread: NonNull<Control> = self.list.pop_front()?;
        self.len.set(self.len() - 1);
        // SAFETY: `push` gave the runnable to the list.
        Some(unsafe { Runnable::from_raw(thread) })
    }

    #[inline]
    pub(crate) fn front(&mut self) -> Option<&Control> {
        // SAFETY: the thread stays in the queue while that is borrowed exclusively.
        self.list.front().map(|thread| unsafe { thread.as_ref() })
    }

    /// Prefetches `bytes` of each of the first `count` threads' stacks, from `offset` above where
    /// it is frozen.
    #[inline]
    pub(super) fn warm(&self, count: usize, offset: usize, bytes: usize) {
        // SAFETY: a queued thread is alive, the queue is its holder, and nothing here changes it.
        unsafe {
            let threads = iter::successors(self.list.front(), |&thread| self.list.after(thread));
            for thread in threads.take(count) {
                prefetch(thread.as_ref().frozen.get().addr() + offset, bytes);
            }
        }
    }

    /// # Safety
    /// `thread` is in this queue.
    #[inline]
    pub(crate) unsafe fn remove(&self, thread: &Thread) -> Runnable {
        self.len.set(self.len() - 1);
        // SAFETY: the caller's promise; `push` gave the runnable to the list.
        unsafe {
            self.list.remove(thread.as_raw());
            Runnable::from_raw(thread.as_raw())
        }
    }

    /// Moves all of `other` to the back of this queue.
    #[inline]
    pub(crate) fn append(&self, other: &Self) {
        self.len.set(other.len.take() + self.len());
        self.list.append(&other.list);
    }

    pub(crate) fn threads(&mut self) -> impl Iterator<Item = Thread> {
        // SAFETY: a queued thread is alive.
        self.list.iter().map(|thread| unsafe { Thread::cloned_from(thread) })
    }
}

/// Runnables in order, which can be kept in one word. It has no destructor either.
pub(crate) struct Batch(List<Control, QUEUE>);

impl Batch {
    pub(crate) const fn new() -> Self {
        Self(List::new())
    }

    #[inline]
    pub(crate) fn push(&mut self, runnable: Runnable) {
        // SAFETY: as for a `RunQueue`.
        unsafe { self.0.push_back(runnable.into_raw()) };
    }

    #[inline]
    pub(crate) fn into_raw(self) -> Option<NonNull<Control>> {
        self.0.into_head()
    }

    /// # Safety
    /// `head` came from [`into_raw`](Self::into_raw), and is used once.
    #[inline]
    pub(crate) unsafe fn from_raw(head: NonNull<Control>) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { List::from_head(head) })
    }
}

impl Iterator for Batch {
    type Item = Runnable;

    #[inline]
    fn next(&mut self) -> Option<Runnable> {
        // SAFETY: `push` gave the runnable to the list.
        self.0.pop_front().map(|thread| unsafe { Runnable::from_raw(thread) })
    }
}

/// The threads that have one home, for shutting down and for dumps.
pub(crate) struct Roster {
    list: List<Control, ROSTER>,
}

// SAFETY: it touches only its own links, and makes handles, which are `Send`.
unsafe impl Send for Roster {}

impl Roster {
    pub(crate) const fn new() -> Self {
        Self { list: List::new() }
    }

    /// # Safety
    /// The thread is in no roster, and is removed from this one before it ends.
    #[inline]
    pub(crate) unsafe fn add(&mut self, runnable: &Runnable) {
        // SAFETY: the caller's promise.
        unsafe { self.list.push_back(runnable.as_raw()) };
    }

    /// # Safety
    /// As for [`add`](Self::add).
    pub(super) unsafe fn add_os_thread(&mut self, thread: &Thread) {
        // SAFETY: the caller's promise.
        unsafe { self.list.push_back(thread.as_raw()) };
    }

    pub(super) fn head_address(&self) -> usize {
        self.list.head_address()
    }

    pub(crate) fn find(&mut self, id: u64) -> Option<Thread> {
        // SAFETY: as in `threads`.
        unsafe {
            let found = self.list.iter().find(|thread| thread.as_ref().id == id);
            found.map(|thread| Thread::cloned_from(thread))
        }
    }

    /// # Safety
    /// `thread` is in this roster.
    #[inline]
    pub(crate) unsafe fn remove(&mut self, thread: NonNull<Control>) {
        // SAFETY: the caller's promise.
        unsafe { self.list.remove(thread) };
    }

    pub(crate) fn threads(&mut self) -> impl Iterator<Item = Thread> {
        // SAFETY: a thread in a roster has not ended, so it still has its own reference.
        self.list.iter().map(|thread| unsafe { Thread::cloned_from(thread) })
    }
}
