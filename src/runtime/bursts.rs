//! Keeping the pools' memory for a load that comes in bursts, a few seconds apart.

use std::time::Duration;

use crate::sys::Deadline;

/// This many spawns between two looks, after fewer, are a burst.
const SPAWNS: u64 = 1000;

/// Bursts that are further apart than this each start cold.
const LONGEST_GAP: Duration = Duration::from_secs(8);

/// How late the next burst may seem to be. Each is noticed up to a second after it begins.
const SLACK: Duration = Duration::from_millis(1500);

pub(super) struct Bursts {
    spawned: u64,
    is_in_one: bool,
    last: Option<Deadline>,
    /// When the next burst is given up for.
    expected_by: Deadline,
}

impl Bursts {
    pub(super) fn new() -> Self {
        Self { spawned: 0, is_in_one: false, last: None, expected_by: Deadline::PAST }
    }

    /// Whether to leave the pools alone for now, given how many threads have been spawned in all. They
    /// are still trimmed once in each burst, of what has lain unused since the one before.
    pub(super) fn await_next(&mut self, spawned: u64, now: Deadline) -> bool {
        let is_busy = spawned - std::mem::replace(&mut self.spawned, spawned) >= SPAWNS;
        let begins = !std::mem::replace(&mut self.is_in_one, is_busy) && is_busy;
        if begins {
            let gap = self.last.replace(now).map(|last| now.since(last));
            let gap = gap.filter(|&gap| gap <= LONGEST_GAP);
            self.expected_by = gap.map_or(Deadline::PAST, |gap| now.plus(gap + SLACK));
        }
        !begins && now < self.expected_by
    }
}

#[cfg(test)]
#[test]
fn memory_is_kept_between_regular_bursts_and_given_back_after_the_last() {
    let trims = |is_busy: fn(u64) -> bool| {
        let (mut bursts, mut spawned) = (Bursts::new(), 0);
        let trims_at = |&second: &u64| {
            spawned += if is_busy(second) { 10_000 } else { 10 };
            !bursts.await_next(spawned, Deadline::PAST.plus(Duration::from_secs(second)))
        };
        (1..=20).filter(trims_at).collect::<Vec<_>>()
    };
    assert_eq!(trims(|second| second % 4 == 1 && second < 14), [1, 2, 3, 4, 5, 9, 13, 19, 20]);
    assert_eq!(trims(|second| second % 10 == 1).len(), 20);
    assert_eq!(trims(|_| true).len(), 20);
}
