//! What a carrier does when it has nothing to run.

use std::hint;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::balance::GRACE;
use super::carrier::Carrier;
use super::worker::Base;
use crate::sys::Deadline;

/// How long a carrier spins, when another OS thread has lately been waking it straight away.
const SPIN: Duration = Duration::from_micros(30);

/// A watcher that finds nothing to steal looks half as often each time, down to this.
const LONGEST_WATCH: Duration = Duration::from_micros(800);

/// How long a carrier keeps its cached stacks. Only in the shared pool can unused ones be trimmed.
pub(super) const KEEP_CACHES: Duration = Duration::from_secs(1);

/// A poll that wakes this many threads suggests that the next would not have to block.
const BUSY_POLL: usize = 4;

#[derive(Default)]
pub(super) struct Rest {
    /// The last sleep was so short that spinning would have been cheaper.
    spins: bool,
    /// Sockets are busy, so it is worth polling before telling other carriers that this one is idle.
    polls_first: bool,
    /// The sum of the other carriers' tickets at the last look.
    tickets: u32,
}

impl Rest {
    /// Returns the time at which there is work, or `None` when the runtime has stopped.
    pub(super) fn until_there_is_work(
        &mut self,
        base: &mut Base<'_>,
        now: Deadline,
    ) -> Option<Deadline> {
        let (shared, carrier) = (&*base.worker.shared, base.worker.carrier());
        if self.polls_first {
            self.polls_first = carrier.poller.poll(&mut base.events, Deadline::PAST);
            base.polled = now;
        }
        if base.dispatcher.has_work() || self.spins && spin(carrier, now) {
            return Some(Deadline::now());
        }
        let woken_at: Option<Deadline> = self.sleep(base, now);
        if shared.carriers.len() > 1 {
            shared.wake(shared.idle.leave(base.worker.index, || shared.has_movable()));
            self.polls_first = base.dispatcher.ready_len() >= BUSY_POLL;
        }
        shared.monitor.rouse();
        let soon: bool = woken_at?.since(now) < 4 * SPIN;
        self.spins = soon && carrier.offers.any() && shared.is_parallel;
        woken_at
    }

    fn sleep(&mut self, base: &mut Base<'_>, mut now: Deadline) -> Option<Deadline> {
        let (worker, dispatcher) = (base.worker, base.dispatcher);
        let (shared, carrier) = (&*worker.shared, worker.carrier());
        let flush_at: Deadline = now.plus(KEEP_CACHES);
        let mut watch: Duration = GRACE;
        loop {
            if shared.stops() {
                return None;
            }
            if worker.others().any(|victim| worker.steal_from(victim, now, false)) {
                return Some(now);
            }
            let mut until: Deadline = carrier.timers.earliest();
            if self.watches(base) {
                until = until.min(now.plus(watch));
                watch = (2 * watch).min(LONGEST_WATCH);
            } else {
                watch = GRACE;
            }
            if now >= flush_at && dispatcher.has_cached_memory() {
                dispatcher.flush_caches();
                shared.monitor.rouse();
            } else if dispatcher.has_cached_memory() {
                until = until.min(flush_at);
            }
            if carrier.fall_asleep() {
                carrier.poller.poll(&mut base.events, until);
                carrier.asleep.store(false, Relaxed);
            }
            now = Deadline::now();
            base.polled = now;
            carrier.timers.expire(now);
            if dispatcher.has_work() {
                return Some(now);
            }
        }
    }

    /// A watcher stays on while threads keep being queued, even if it never catches one waiting.
    /// Otherwise it would be woken again for each of them.
    fn watches(&mut self, base: &Base<'_>) -> bool {
        let shared = &*base.worker.shared;
        let tickets = base.worker.others().flat_map(|other| {
            [other.hints.next_ticket.load(Relaxed), other.offers.ring.end() as u32]
        });
        let tickets: u32 = tickets.fold(0, u32::wrapping_add);
        let stirred: bool = std::mem::replace(&mut self.tickets, tickets) != tickets;
        shared.carriers.len() > 1
            && shared.idle.rest(base.worker.index, stirred, || shared.has_movable())
    }
}

/// Returns whether work came.
fn spin(carrier: &Carrier, mut now: Deadline) -> bool {
    let end: Deadline = now.plus(SPIN);
    while now < end && !carrier.timers.may_be_due(now) {
        for _ in 0..8 {
            if carrier.offers.any() {
                return true;
            }
            hint::spin_loop();
        }
        now = Deadline::now();
    }
    false
}
