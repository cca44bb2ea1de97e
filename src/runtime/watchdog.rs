//! Says which thread is keeping a carrier to itself. The monitor notices the stall, and this times it.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::sched::state::State;
use crate::sched::{Carrier, Sched, Thread};
use crate::sys::{self, Deadline};

pub(super) const DEFAULT_THRESHOLD: Duration = Duration::from_millis(500);

/// The least threshold for writing to stderr, which nobody has asked for.
const UNASKED_THRESHOLD: Duration = Duration::from_secs(3);

const LOOKS_PER_THRESHOLD: u32 = 4;
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(1);

/// One stall of a carrier.
#[derive(Clone, Copy, Default)]
struct Stall {
    /// As `Carrier::stalled_by` gives it.
    cause: Option<(u64, u64)>,
    /// Since it was first seen, so it is never too long.
    length: Duration,
    reported: bool,
}

pub(super) struct Watchdog {
    threshold: Duration,
    stalls: Vec<Stall>,
    looked: Deadline,
}

impl Watchdog {
    pub(super) fn new(threshold: Duration, carriers: usize) -> Self {
        Self { threshold, stalls: vec![Stall::default(); carriers], looked: Deadline::PAST }
    }

    /// Looks at the carriers if it is time to. Returns when to call again, if any is awake.
    pub(super) fn tick(&mut self, sched: &Sched, now: Deadline) -> Deadline {
        let has_logger = sys::has_logger();
        let threshold =
            if has_logger { self.threshold } else { self.threshold.max(UNASKED_THRESHOLD) };
        let period = (threshold / LOOKS_PER_THRESHOLD).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        if now < self.looked.plus(period) {
            return self.looked.plus(period);
        }
        // A longer gap means that the whole process stood still, as it does in a debugger.
        let elapsed = now.since(self.looked).min(2 * period);
        for (index, (carrier, stall)) in sched.carriers.iter().zip(&mut self.stalls).enumerate() {
            let cause = carrier.stalled_by();
            let Some((id, _)) = cause.filter(|_| cause == stall.cause) else {
                *stall = Stall { cause, ..Stall::default() };
                continue;
            };
            stall.length += elapsed;
            if stall.reported || stall.length < threshold {
                continue;
            }
            let others_wait = keeps_others_waiting(carrier);
            if (has_logger || others_wait)
                && let Some(thread) = sched.find(id)
                && carrier.stalled_by() == cause
            {
                stall.reported = true;
                let hint = if has_logger { "" } else { " (PARKWAY_WATCHDOG=off hides this)" };
                sys::warn(describe(&thread, index, stall.length, others_wait) + hint);
            }
        }
        // Read afresh, since a stall that was just seen may have begun after `now`.
        self.looked = Deadline::now();
        self.looked.plus(period)
    }
}

/// Whether a thread is queued there, or would be if the carrier fired its timers and polled, and no
/// spare sees to that.
fn keeps_others_waiting(carrier: &Carrier) -> bool {
    let has_events = || {
        carrier.poller.as_fd().is_some_and(|epoll| {
            poll(&mut [PollFd::new(epoll.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
        })
    };
    carrier.has_waiting_threads()
        || !carrier.has_spare() && carrier.poller.has_sources() && has_events()
}

fn describe(thread: &Thread, carrier: usize, length: Duration, others_wait: bool) -> String {
    let (id, place) = (thread.header().id, thread.header().spawned_at);
    let name =
        thread.header().with_name(|name| name.map(|name| format!(" {name:?}")).unwrap_or_default());
    let behind = if others_wait { ", and other threads are waiting for it" } else { "" };
    let advice = match thread.state() {
        State::Pinned => "it is parked inside parkway::pinned",
        _ => "make blocking calls and long computations inside parkway::blocking",
    };
    format!(
        "thread #{id}{name}, spawned at {place}, has held carrier {carrier} for {length:.1?}{behind}; {advice}"
    )
}
