//! Threads that gave way although they had nothing to wait for.
//!
//! Such a thread may hold a lock that is not parkway's. Each thread ahead of it that wants the lock
//! would then block an OS thread, and with enough of them the holder would never run. So a spare
//! that comes for a blocked worker runs it first, and nobody gives way while spares are scarce.

use std::iter;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;

use crate::sched::Worker;
use crate::sched::inbox::Line;
use crate::sched::queue::Queue;

/// How many such threads a carrier remembers.
const REMEMBERED: usize = 15;

/// The ids of the last threads that gave way on a carrier, or zeros. They are only hints.
#[derive(Default)]
pub(in crate::sched) struct GaveWay(CachePadded<(AtomicUsize, [AtomicU64; REMEMBERED])>);

impl Worker<'_> {
    /// Whether the mounted thread, which could go on, should yield now.
    pub(in crate::sched) fn may_give_way(&self) -> bool {
        if self.sched.spares.are_scarce() {
            return false;
        }
        let (count, ids) = &*self.carrier.gave_way.0;
        let place = count.load(Relaxed) % REMEMBERED;
        count.store(place + 1, Relaxed);
        ids[place].store(self.progress.running.load(Relaxed), Relaxed);
        true
    }

    /// Moves those threads to the front of the carrier's queue, the latest first.
    pub(super) fn favour_those_that_gave_way(&self) {
        let carrier = self.carrier;
        let ids = carrier.gave_way.0.1.each_ref().map(|id| id.swap(0, Relaxed));
        if ids == [0; REMEMBERED] {
            return;
        }
        // All that is queued, in order. Only the inbox lets threads in at the front.
        let (queued, refill_at) = (Queue::new(), carrier.refill_at.load(Relaxed));
        let take_from_ring = |end| {
            let threads = iter::from_fn(|| carrier.ring.pop_if(|position| position < end));
            threads.for_each(|thread| queued.push(thread));
        };
        take_from_ring(refill_at);
        queued.append(carrier.lock().line(Line::WokenRoaming));
        take_from_ring(carrier.ring.end());

        let (favoured, rest) = (Queue::new(), Queue::new());
        while let Some(thread) = queued.pop() {
            if ids.contains(&thread.header().id) {
                let earlier = Queue::new();
                earlier.append(&favoured);
                favoured.push(thread);
                favoured.append(&earlier);
            } else {
                rest.push(thread);
            }
        }
        favoured.append(&rest);
        carrier.push_front(Line::WokenRoaming, &favoured);
    }
}
