//! A list of runnable threads, linked through the threads themselves so that it never allocates.

use std::cell::Cell;
use std::iter;
use std::ptr::NonNull;

use super::header::QUEUE;
use super::{Header, Runnable, Thread};
use crate::sys::list::List;

/// First in, first out. It has no destructor: its owner empties it.
pub(super) struct Queue {
    list: List<Header, QUEUE>,
    len: Cell<usize>,
}

// SAFETY: it holds runnables, which are `Send`.
unsafe impl Send for Queue {}

impl Queue {
    #[inline]
    pub(super) const fn new() -> Self {
        Self { list: List::new(), len: Cell::new(0) }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.get()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.list.front().is_none()
    }

    #[inline]
    pub(super) fn push(&self, runnable: Runnable) {
        self.len.set(self.len() + 1);
        // SAFETY: a thread has one runnable, so it is in no other queue, and cannot end in this.
        unsafe { self.list.push_back(runnable.into_raw()) };
    }

    #[inline]
    pub(super) fn push_front(&self, runnable: Runnable) {
        self.len.set(self.len() + 1);
        // SAFETY: as in `push`.
        unsafe { self.list.push_front(runnable.into_raw()) };
    }

    #[inline]
    pub(super) fn front_id(&self) -> Option<u64> {
        // SAFETY: a queued thread is alive.
        self.list.front().map(|thread| unsafe { thread.as_ref() }.id)
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<Runnable> {
        let thread = self.list.pop_front()?;
        self.len.set(self.len() - 1);
        // SAFETY: `push` gave the runnable to the list.
        Some(unsafe { Runnable::from_raw(thread) })
    }

    #[inline]
    pub(super) fn pop_back(&self) -> Option<Runnable> {
        // SAFETY: that thread is in this queue.
        self.list.back().map(|thread| unsafe { self.remove(thread) })
    }

    /// Turns the last `count` threads round.
    pub(super) fn reverse_back(&self, count: usize) {
        let reversed = Self::new();
        iter::from_fn(|| self.pop_back()).take(count).for_each(|thread| reversed.push(thread));
        self.append(&reversed);
    }

    #[inline]
    pub(super) fn front(&mut self) -> Option<&Header> {
        // SAFETY: the thread stays in the queue while that is borrowed exclusively.
        self.list.front().map(|thread| unsafe { thread.as_ref() })
    }

    /// Calls `hint`, which must leave the queue alone, with each of the first `count` threads.
    #[inline]
    pub(super) fn peek(&self, count: usize, hint: fn(&Header)) {
        // SAFETY: a queued thread is alive, and nothing here changes the queue.
        unsafe {
            let threads = iter::successors(self.list.front(), |&thread| self.list.after(thread));
            threads.take(count).for_each(|thread| hint(thread.as_ref()));
        }
    }

    /// # Safety
    /// `thread` is in this queue.
    #[inline]
    pub(super) unsafe fn remove(&self, thread: NonNull<Header>) -> Runnable {
        self.len.set(self.len() - 1);
        // SAFETY: the caller's promise; `push` gave the runnable to the list.
        unsafe {
            self.list.remove(thread);
            Runnable::from_raw(thread)
        }
    }

    /// Moves all of `other` to the back of this queue.
    #[inline]
    pub(super) fn append(&self, other: &Self) {
        self.len.set(other.len.take() + self.len());
        self.list.append(&other.list);
    }

    pub(super) fn threads(&mut self) -> impl Iterator<Item = Thread> {
        // SAFETY: a queued thread is alive.
        self.list.iter().map(|thread| unsafe { Thread::cloned_from(thread) })
    }
}
