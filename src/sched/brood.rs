//! Starting first the children of a thread that waits on a channel, as it may well be for them.
//!
//! A tree of threads that answer over channels then runs depth first, as one that joins does, and
//! has few threads alive at once. Those children are the last of their line, so the worker takes them
//! from the back, while thieves still take the oldest threads, whose subtrees are the largest.

use std::cell::Cell;

use super::Runnable;
use super::inbox::{Inbox, Line};
use crate::sys::rarely;

/// A thread that has spawned more than this in one go keeps none of them ahead of the rest.
const LARGEST: usize = 256;

#[derive(Default)]
pub(super) struct Broods {
    /// The mount during which children were last spawned, and how many were.
    latest: Cell<(u64, usize)>,
    /// How many of the newest unstarted threads go first.
    favoured: Cell<usize>,
    /// How many of those are still in the order of their spawns.
    unturned: Cell<usize>,
    /// The oldest unstarted thread is owed a turn.
    is_oldest_due: Cell<bool>,
}

impl Broods {
    #[inline]
    pub(super) fn note_spawn(&self, mount: u64) {
        let (last, count) = self.latest.get();
        self.latest.set((mount, if last == mount { count + 1 } else { 1 }));
        // The newest thread is no longer one that has been favoured.
        self.unturned.set(0);
    }

    /// Favours the children that were spawned during `mount`.
    #[inline]
    pub(super) fn favour(&self, mount: impl FnOnce() -> u64) {
        if self.latest.get().1 == 0 {
            return;
        }
        rarely();
        let (last, count) = self.latest.take();
        if last == mount() && count <= LARGEST {
            self.favoured.update(|favoured| favoured + count);
            self.unturned.set(count);
        }
    }

    /// Lets the oldest unstarted thread go next, so that newer ones cannot starve it.
    pub(super) fn favour_oldest(&self) {
        self.is_oldest_due.set(true);
    }

    /// Takes the thread of `line` that is to start next.
    #[inline]
    pub(super) fn pop(&self, inbox: &mut Inbox, line: Line) -> Option<Runnable> {
        if self.favoured.get() == 0 {
            return inbox.pop(line);
        }
        // Thieves and joiners may have taken some.
        let (queue, unturned) = (inbox.line(line), self.unturned.take());
        let favoured = self.favoured.get().min(queue.len());
        queue.reverse_back(unturned);
        if queue.len() > unturned && self.is_oldest_due.take() {
            return inbox.pop(line);
        }
        self.favoured.set(favoured.saturating_sub(1));
        inbox.pop_back(line)
    }
}
