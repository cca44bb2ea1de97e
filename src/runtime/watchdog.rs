//! Says which thread is keeping a carrier to itself. The monitor looks; carriers do nothing for it.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use log::LevelFilter;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::carrier::Carrier;
use super::reporter::Reporter;
use super::shared::Shared;
use crate::sched::Thread;
use crate::sched::state::State;
use crate::sys::Deadline;

pub(super) const DEFAULT_THRESHOLD: Duration = Duration::from_millis(500);

/// The least threshold for writing to stderr, which nobody has asked for.
const UNASKED_THRESHOLD: Duration = Duration::from_secs(3);

const LOOKS_PER_THRESHOLD: u32 = 4;
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(1);

/// A carrier's time between two switches.
#[derive(Clone, Copy, Default)]
struct Stretch {
    switches: u64,
    /// Since it was first seen, so it is never too long.
    length: Duration,
    reported: bool,
}

pub(super) struct Watchdog<'a> {
    shared: &'a Shared,
    stretches: Vec<Stretch>,
    looked: Deadline,
    reporter: Reporter,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(shared: &'a Shared) -> Self {
        let stretches: Vec<Stretch> = vec![Stretch::default(); shared.carriers.len()];
        Self { shared, stretches, looked: Deadline::PAST, reporter: Reporter::default() }
    }

    /// Looks at the carriers if it is time to. Returns when to call again, if any is awake.
    pub(super) fn tick(&mut self, now: Deadline) -> Deadline {
        let Some(mut threshold) = self.shared.settings.watchdog else { return Deadline::NEVER };
        let has_logger: bool = log::max_level() != LevelFilter::Off;
        if !has_logger {
            threshold = threshold.max(UNASKED_THRESHOLD);
        }
        let period = (threshold / LOOKS_PER_THRESHOLD).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        if now >= self.looked.plus(period) {
            // A longer gap means that the whole process stood still, as it does in a debugger.
            self.advance(now.since(self.looked).min(2 * period));
            // Read afresh, since a stretch that was just seen may have begun after `now`.
            self.looked = Deadline::now();
            if self.reporter.is_free() {
                let lines: Vec<String> = self.findings(threshold, has_logger);
                self.reporter.warn(lines, has_logger);
            }
        }
        self.looked.plus(period)
    }

    fn advance(&mut self, elapsed: Duration) {
        for (carrier, stretch) in self.shared.carriers.iter().zip(&mut self.stretches) {
            let switches: u64 = carrier.pulse.switches.load(Relaxed);
            if switches == stretch.switches && carrier.pulse.running.load(Relaxed) != 0 {
                stretch.length += elapsed;
            } else {
                *stretch = Stretch { switches, ..Stretch::default() };
            }
        }
    }

    fn findings(&mut self, threshold: Duration, has_logger: bool) -> Vec<String> {
        let (shared, mut lines) = (self.shared, Vec::new());
        for (index, stretch) in self.stretches.iter_mut().enumerate() {
            if stretch.reported || stretch.length < threshold {
                continue;
            }
            let carrier: &Carrier = &shared.carriers[index];
            let others_wait: bool = keeps_others_waiting(carrier);
            if (has_logger || others_wait)
                && let Some(thread) = mounted_on(shared, index)
                && carrier.pulse.switches.load(Relaxed) == stretch.switches
            {
                stretch.reported = true;
                let hint: &str = if has_logger { "" } else { " (PARKWAY_WATCHDOG=off hides this)" };
                lines.push(describe(&thread, index, stretch.length, others_wait) + hint);
            }
        }
        lines
    }
}

/// Whether a thread is queued there, or would be if the carrier saw to its timers and sockets.
fn keeps_others_waiting(carrier: &Carrier) -> bool {
    let has_events = || {
        carrier.poller.as_fd().is_some_and(|epoll| {
            poll(&mut [PollFd::new(epoll.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
        })
    };
    carrier.pulse.ready.load(Relaxed) > 0
        || carrier.offers.any()
        || !carrier.offers.ring.is_empty()
        || carrier.timers.earliest() <= Deadline::now()
        || carrier.poller.has_sources() && has_events()
}

/// A roaming thread is in the roster of the carrier that mounted it first, which may be another.
fn mounted_on(shared: &Shared, index: usize) -> Option<Thread> {
    let id: u64 = shared.carriers[index].pulse.running.load(Relaxed);
    let mut carriers = shared.carriers[index..].iter().chain(&shared.carriers[..index]);
    carriers.find_map(|carrier| carrier.lock().roster.find(id))
}

fn describe(thread: &Thread, carrier: usize, length: Duration, others_wait: bool) -> String {
    let (id, place) = (thread.control().id, thread.control().spawned_at);
    let name: String = thread.name().map(|name| format!(" {name:?}")).unwrap_or_default();
    let behind: &str = if others_wait { ", and other threads are waiting for it" } else { "" };
    let advice: &str = match thread.state() {
        State::Pinned => "it is parked inside parkway::pinned",
        _ => "make blocking calls and long computations inside parkway::blocking",
    };
    format!(
        "thread #{id}{name}, spawned at {place}, has held carrier {carrier} for {length:.1?}{behind}; {advice}"
    )
}
