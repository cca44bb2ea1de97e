//! The part of a carrier's run queue that is under its lock, with the carrier's registry.
//!
//! The inbox takes what the worker's lock-free queues cannot: threads that have not started, which
//! a joiner may take out of turn; wakes from other OS threads; and what overflows the ring.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;

use super::balance::Epoch;
use super::queue::Queue;
use super::registry::{Listed, Registry};
use super::{Carrier, Header, Kind, Runnable, Thread};

/// Each line of an inbox is a queue, and has a bit in its carrier's [`Lines`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Line {
    WokenAnchored,
    WokenRoaming,
    UnstartedAnchored,
    UnstartedRoaming,
}

/// A set of lines.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Lines(pub(super) u8);

impl Lines {
    pub(super) const NONE: Self = Self(0);
    pub(super) const ALL: Self = Self(0b1111);
    /// What a spare may run.
    pub(super) const ROAMING: Self = Self(0b1010);
    pub(super) const ANCHORED: Self = Self(0b0101);
    pub(super) const UNSTARTED: Self = Self(0b1100);
    /// What another carrier may take.
    pub(super) const STEALABLE: Self = Self(0b1110);

    #[inline]
    pub(super) fn has(self, line: Line) -> bool {
        self.0 & 1 << line as u8 != 0
    }

    #[inline]
    pub(super) fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    #[inline]
    pub(super) fn any_of(self, other: Self) -> bool {
        self.and(other) != Self::NONE
    }
}

/// It must stay in place while it holds threads, as they note its address.
pub(super) struct Inbox {
    lines: [Queue; 4],
    pub(super) epoch: Epoch,
    /// Goes up whenever a thread that could be stolen is queued.
    pub(super) pushes: u32,
    /// The threads whose home this carrier is.
    pub(super) registry: Registry,
    /// How many of those are not roaming.
    pub(super) anchored: usize,
    /// How many of those in turn share the carrier's thread-locals.
    pub(super) sharing: usize,
    /// Threads that this carrier's threads have spawned, and threads that have left its registry.
    pub(super) spawned: u64,
    pub(super) ended: u64,
}

impl Inbox {
    pub(super) fn new() -> Self {
        let (lines, registry) = ([const { Queue::new() }; 4], Registry::new());
        let (pushes, anchored, sharing, spawned, ended) = Default::default();
        Self { lines, epoch: Epoch::new(), pushes, registry, anchored, sharing, spawned, ended }
    }

    #[inline]
    pub(super) fn line(&self, line: Line) -> &Queue {
        &self.lines[line as usize]
    }

    #[inline]
    pub(super) fn front(&mut self, line: Line) -> Option<&Header> {
        self.lines[line as usize].front()
    }

    /// The lines that hold a thread.
    #[inline]
    pub(super) fn occupied(&self) -> Lines {
        Lines(self.lines.iter().rfold(0, |bits, line| bits << 1 | u8::from(!line.is_empty())))
    }

    #[inline]
    pub(super) fn len(&self, lines: Lines) -> usize {
        let chosen = (0..4).filter(|index| lines.0 & 1 << index != 0);
        chosen.map(|index| self.lines[index].len()).sum()
    }

    /// The carrier's anchored threads, and those that are waiting here to start.
    #[inline]
    pub(super) fn anchored_load(&self) -> usize {
        self.anchored + self.line(Line::UnstartedAnchored).len()
    }

    #[inline]
    pub(super) fn push(&mut self, runnable: Runnable) {
        let thread = runnable.header();
        let line = match thread.home.get() {
            Some(_) if thread.is_roaming() && thread.affinity.get() != 0 => Line::WokenRoaming,
            Some(_) => return self.line(Line::WokenAnchored).push(runnable),
            None => {
                thread.claimable_from.store(ptr::from_ref(self).addr(), Relaxed);
                unstarted_line(thread)
            }
        };
        thread.queued_in.set(self.epoch.number());
        self.pushes = self.pushes.wrapping_add(1);
        self.line(line).push(runnable);
    }

    #[inline]
    pub(super) fn pop(&mut self, line: Line) -> Option<Runnable> {
        self.line(line).pop().inspect(|taken| taken.header().claimable_from.store(0, Relaxed))
    }

    #[inline]
    pub(super) fn pop_back(&mut self, line: Line) -> Option<Runnable> {
        self.line(line).pop_back().inspect(|taken| taken.header().claimable_from.store(0, Relaxed))
    }

    /// Takes `thread` out of turn, if it is waiting here to start.
    #[inline]
    pub(super) fn claim(&mut self, thread: &Thread) -> Option<Runnable> {
        let from = &thread.header().claimable_from;
        (from.load(Relaxed) == ptr::from_ref(self).addr()).then(|| {
            from.store(0, Relaxed);
            // SAFETY: only `push` writes this address, and `pop` takes it back with the thread.
            unsafe { self.line(unstarted_line(thread.header())).remove(thread.as_raw()) }
        })
    }

    /// Makes `home`, whose inbox this is, the home of a thread that has none. `affinity` is zero
    /// for a thread that no worker is to run.
    #[inline]
    pub(super) fn register(&mut self, runnable: &Runnable, home: &Carrier, affinity: usize) {
        let thread = runnable.header();
        assert!(thread.home.replace(Some(home.into())).is_none(), "a thread has one home");
        thread.affinity.set(affinity);
        if !thread.is_roaming() {
            self.anchored += 1;
            self.sharing += usize::from(thread.kind == Kind::Sharing);
        }
        // SAFETY: without a home it was in no registry, and with one it ends through `retire`.
        unsafe { self.registry.add(runnable.as_raw()) };
    }

    /// # Safety
    /// `thread` was registered here, and is about to be Terminated.
    #[inline]
    pub(super) unsafe fn retire(&mut self, thread: NonNull<Header>) {
        // SAFETY: the caller's promise.
        unsafe {
            if !thread.as_ref().is_roaming() {
                self.anchored -= 1;
                self.sharing -= usize::from(thread.as_ref().kind == Kind::Sharing);
            }
            self.registry.remove(thread);
        }
        self.ended += 1;
    }
}

#[inline]
fn unstarted_line(thread: &Header) -> Line {
    if thread.is_roaming() { Line::UnstartedRoaming } else { Line::UnstartedAnchored }
}

/// The carrier's threads, started or not.
impl Listed for Inbox {
    fn count(&self) -> usize {
        self.registry.count() + self.len(Lines::UNSTARTED)
    }

    fn threads(&mut self) -> impl Iterator<Item = Thread> {
        let unstarted = &mut self.lines[Line::UnstartedAnchored as usize..];
        self.registry.threads().chain(unstarted.iter_mut().flat_map(Queue::threads))
    }
}
