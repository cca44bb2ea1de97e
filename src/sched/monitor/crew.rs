//! The spares that work for one carrier and are not known to be blocked, and the bound on them.
//!
//! The kernel shares the cores among threads that compute, but each takes an OS thread meanwhile.
//! Beyond [`Crew::SIZE`] the rest wait their turn. The threads that compute may be waiting for one
//! of those, though, by spinning on a flag. So while none of them stops, the crew grows slowly.

use std::alloc::System;
use std::time::Duration;

use allocator_api2::vec::Vec;

use super::history::{Activity, History};
use crate::sched::carrier::Progress;
use crate::sched::spare::Spares;
use crate::sys::Deadline;

/// How long a full crew waits for each further member.
const RISE: Duration = Duration::from_millis(50);

/// How long it waits for the first, and after one has left, which shows that computations do end.
const PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Crew {
    carrier: usize,
    /// Each spare's number and history.
    members: Vec<(usize, History), System>,
    /// The place of the member that was last asked about in its turn.
    turn: usize,
    grows_at: Deadline,
}

impl Crew {
    pub(super) const SIZE: usize = 16;

    pub(super) fn new(carrier: usize) -> Self {
        Self { carrier, members: Vec::new_in(System), turn: 0, grows_at: Deadline::PAST }
    }

    pub(super) fn member<'a>(
        &mut self,
        spares: &'a Spares,
        number: usize,
    ) -> Option<(&mut History, &'a Progress)> {
        let (_, history) = self.members.iter_mut().rfind(|(other, _)| *other == number)?;
        Some((history, &spares.slot(number).progress))
    }

    /// Adds the spare that `send` sends. Returns whether there was one.
    pub(super) fn add(&mut self, now: Deadline, send: impl FnOnce() -> Option<usize>) -> bool {
        let Some(number) = self.members.try_reserve(1).ok().and_then(|()| send()) else {
            return false;
        };
        self.remove(number);
        self.members.push((number, History::NEW));
        let wait = if self.members.len() == Self::SIZE { PAUSE } else { RISE };
        self.grows_at = self.grows_at.max(now.plus(wait));
        true
    }

    pub(super) fn remove(&mut self, number: usize) {
        self.members.retain(|(other, _)| *other != number);
    }

    /// Whether a worker that computes may be relieved. `named` is the spare in the carrier's stall.
    pub(super) fn has_room(
        &mut self,
        spares: &Spares,
        named: Option<usize>,
        now: Deadline,
    ) -> bool {
        self.review(spares, named, now);
        self.members.len() < Self::SIZE || now >= self.grows_at
    }

    /// How many spares could go at once to `queued` threads, which may all turn out to compute.
    pub(super) fn room_for(
        &mut self,
        spares: &Spares,
        named: Option<usize>,
        queued: usize,
        now: Deadline,
    ) -> usize {
        self.review(spares, named, now);
        let is_coming = |member: &&(usize, _)| spares.slot(member.0).progress.running().is_none();
        let unclaimed = queued.saturating_sub(self.members.iter().filter(is_coming).count());
        Self::SIZE.saturating_sub(self.members.len()).min(unclaimed)
    }

    /// How many members have been seen to compute.
    pub(super) fn computing(&self) -> u32 {
        self.members.iter().filter(|(_, history)| history.has_computed()).count() as u32
    }

    /// Forgets the members that have left or blocked. Of those that compute, it asks the kernel about
    /// only one each time.
    fn review(&mut self, spares: &Spares, named: Option<usize>, now: Deadline) {
        let before = self.members.len();
        self.members.retain(|&(number, _)| spares.slot(number).works_for(self.carrier));
        if self.members.len() < before && before >= Self::SIZE {
            self.grows_at = now.plus(PAUSE);
        }
        self.turn = (self.turn + 1) % self.members.len().max(1);
        let (rivals, mut places) = (self.computing(), 0..);
        self.members.retain_mut(|(number, history)| {
            let is_asked = places.next() == Some(self.turn) || !history.has_computed();
            let progress = &spares.slot(*number).progress;
            !is_asked
                || Some(*number) == named
                || history.activity(progress, rivals, now) != Activity::Blocked
        });
    }
}
