//! Letting threads with short turns catch up with one that has had a long turn.
//!
//! Equal turns give nearly all of a carrier to whoever takes longest over them. So once that has gone
//! on for a while, each long turn earns the others a share of its length. While that lasts, a thread
//! that wakes one other and then waits hands its turn on, and two that talk to each other keep the
//! carrier. Each such turn is timed at the base, so a switch pays nothing at other times.

use std::time::Duration;

use super::Worker;
use super::worker::Role;

/// A turn is long if it lasts this long, unless it is [`SHARE`] times shorter than the last that was.
const LONG: Duration = Duration::from_micros(10);

/// Until long turns have taken this much of a busy carrier, threads keep their order.
const ONSET: Duration = Duration::from_millis(10);

/// A long turn earns this part of its length, which is also about what it adds to anybody's wait.
const SHARE: u32 = 8;
const MOST: Duration = Duration::from_millis(1);

/// With more threads ready than this, no turn is handed on: too many would wait for it.
const FEW: usize = 16;

/// What long turns have earned since the carrier was last idle.
#[derive(Default)]
pub(super) struct Credit {
    left: Duration,
    last_long: Duration,
    all_long: Duration,
}

impl Credit {
    #[inline]
    pub(super) fn is_left(&self) -> bool {
        !self.left.is_zero()
    }

    /// Counts a round of so many `turns`. Returns whether they were short, and there is credit left.
    #[inline]
    pub(super) fn settle(&mut self, round: Duration, turns: u32) -> bool {
        if round < LONG * turns || self.is_left() && round * SHARE < self.last_long {
            self.left = self.left.saturating_sub(round);
            return self.is_left();
        }
        (self.last_long, self.all_long) = (round, self.all_long + round);
        if self.all_long >= ONSET {
            self.left = MOST.min(self.left + round / SHARE);
        }
        false
    }
}

/// Where the run queue ended when a turn began.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    ring: usize,
    anchored: usize,
}

impl Worker<'_> {
    /// `None` if this turn may not be handed on.
    pub(super) fn ends(&self) -> Option<Ends> {
        let ends = Ends { ring: self.carrier.ring.end(), anchored: self.queue.anchored.len() };
        (self.role() == Role::Carrier && (1..FEW).contains(&self.queue_len())).then_some(ends)
    }

    /// If just one thread has been queued since `before`, moves it to the front of its queue.
    pub(super) fn hand_on(&self, before: Ends) {
        let (ring, anchored) = (&self.carrier.ring, &self.queue.anchored);
        match (ring.end().wrapping_sub(before.ring), anchored.len().wrapping_sub(before.anchored)) {
            _ if self.role() != Role::Carrier => {}
            // Thieves may take any of them meanwhile, so the others go round to the back.
            (1, 0) => (1..ring.len())
                .filter_map(|_| ring.pop_if(|position| position < before.ring))
                .for_each(|other| self.push_roaming(other)),
            (0, 1) => anchored.pop_back().into_iter().for_each(|woken| anchored.push_front(woken)),
            _ => {}
        }
    }
}

#[cfg(test)]
#[test]
fn short_turns_get_an_eighth_of_long_ones_that_go_on_and_never_over_a_millisecond() {
    let mut credit = Credit::default();
    let mut short_turns_after = |long| {
        assert!(!credit.settle(Duration::from_micros(long), 1));
        (1..).find(|_| !credit.settle(Duration::from_micros(1), 1))
    };
    let turns = [9000, 2000, 80, 80_000].map(&mut short_turns_after);
    assert_eq!(turns, [1, 250, 10, 1000].map(Some));
}
