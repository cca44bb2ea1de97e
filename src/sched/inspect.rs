//! Keeping a waiting thread still, so that another can read its stack.

use std::ops::Range;
use std::panic::Location;

use super::state::State;
use super::{Header, Thread};
use crate::continuation::chain::{self, Frame};
use crate::continuation::resumer_of;
use crate::sched::wait::{Blocker, Wait};
use crate::switch::Sp;
use crate::sys::Backoff;

/// A Parked or Pinned thread. A wake that comes meanwhile is delivered when this is dropped.
pub(crate) struct Held<'a> {
    thread: &'a Thread,
    pub(crate) state: State,
}

impl<'a> Held<'a> {
    /// Fails with the state of a thread that is not waiting. It waits for any other inspector, so
    /// whoever holds several must take them in the order of their ids, and nobody may park.
    pub(crate) fn new(thread: &'a Thread) -> Result<Self, State> {
        let mut backoff = Backoff::default();
        loop {
            if let Some(state) = thread.header().state.hold() {
                return Ok(Self { thread, state });
            }
            match thread.state() {
                State::Parked | State::Pinned => backoff.snooze(),
                state => return Err(state),
            }
        }
    }

    /// The wait as the program asked for it.
    pub(crate) fn wait(&self) -> Wait<'_> {
        // SAFETY: a thread stores this before it parks, and keeps it until it has been woken.
        let wait = unsafe { *self.thread.header().waiting.get() };
        match wait.blocker {
            Blocker::Part { whole, deadline } => Wait { blocker: *whole, deadline, ..wait },
            _ => wait,
        }
    }

    /// Whether the wait will end when the hold does.
    pub(crate) fn is_woken(&self) -> bool {
        self.thread.header().state.is_woken()
    }

    fn top(&self) -> *const Frame {
        let header = self.thread.header();
        Some(header.top.get()).filter(|top| !top.is_null()).unwrap_or(header.root.get())
    }

    pub(crate) fn pinned_at(&self) -> Option<&'static Location<'static>> {
        // SAFETY: the chain of a waiting thread stays as it is.
        unsafe { chain::pin_between(self.top(), self.thread.header().root.get()) }
    }

    /// Where each of the thread's stacks is frozen, and its bounds: first those of the continuations
    /// that it is inside, then its own. They stay frozen during the hold. A Pinned thread has none.
    pub(crate) fn stacks(&self) -> impl Iterator<Item = (Sp, Range<usize>)> {
        self.frames().map(|(frozen, frame)| (frozen, frame.bounds()))
    }

    /// As [`stacks`](Self::stacks), with the frame of each.
    pub(super) fn frames(&self) -> impl Iterator<Item = (Sp, &Frame)> {
        let top = if self.state == State::Parked { self.top() } else { std::ptr::null() };
        let mut next = self.thread.header().frozen.get();
        // SAFETY: as in `pinned_at`.
        let frames = unsafe { chain::walk(top) };
        frames.filter(|frame| !frame.bounds().is_empty()).map(move |frame| {
            let frozen = next;
            if frame.is_continuation() {
                // SAFETY: it is on a chain that stays as it is.
                next = unsafe { resumer_of(frame) };
            }
            (frozen, frame)
        })
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        // SAFETY: the debt is this thread's.
        unsafe { Header::settle(self.thread.as_raw(), self.thread.header().state.release()) };
    }
}
