//! A carrier's queue of roaming threads.
//!
//! It has two parts. The front is a [`Ring`](crate::sched::Ring), which only the carrier fills,
//! and which costs one compare-and-swap a switch. The back is a lane under the carrier's lock, which
//! takes threads from anywhere, in any number, and those that have not started.
//!
//! A dispatcher looks in the ring only when it has no anchored thread ready, or by way of the lane.
//! So while there are such threads, the lane is used instead.

use std::iter;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use super::carrier::{Carrier, Queues};
use super::worker::Worker;
use crate::sched::{Control, Dispatcher, Runnable};

impl Worker {
    /// Queues a roaming thread that has been woken here, or has yielded.
    #[inline]
    pub(super) fn keep(&self, dispatcher: &Dispatcher, runnable: Runnable) {
        let carrier: &Carrier = self.carrier();
        let pushed = if self.is_spare || carrier.offers.movable() || dispatcher.ready_len() > 0 {
            Err(runnable)
        } else {
            // SAFETY: only the carrier's own OS thread has a worker that is not a spare.
            unsafe { carrier.offers.ring.push(runnable) }
        };
        if let Err(runnable) = pushed {
            return carrier.offer(&self.shared, iter::once(runnable));
        }
        // A real fence would double the cost. Without one, an OS thread that is falling asleep at
        // this instant may neither see the push nor be seen. If this carrier then stops switching it
        // gets a spare, and a spare looks a second time before it sleeps for good.
        compiler_fence(SeqCst);
        carrier.post.ring();
        self.shared.wake(self.shared.idle.appoint_if_vacant());
    }

    /// Takes the first roaming thread. With `refill`, the rest move to the ring if they all fit.
    #[inline]
    pub(super) fn take_roaming(&self, queues: &mut Queues, refill: bool) -> Option<Runnable> {
        let (ring, lane) = (&self.carrier().offers.ring, &mut queues.roaming);
        let first: Runnable = ring.pop().or_else(|| lane.pop())?;
        if refill && !self.is_spare && lane.len() <= ring.room() {
            while lane.front().is_some_and(Control::has_home) {
                // SAFETY: as in `keep`.
                let pushed = unsafe { ring.push(lane.pop().expect("there is a front")) };
                assert!(pushed.is_ok(), "nobody else takes up the room");
            }
        }
        Some(first)
    }

    /// Moves the ring to the lane if anchored threads are keeping the dispatcher from it.
    #[inline]
    pub(super) fn expose_ring(&self, dispatcher: &Dispatcher) {
        let carrier: &Carrier = self.carrier();
        let ring = &carrier.offers.ring;
        if dispatcher.ready_len() > 0 && !ring.is_empty() && !carrier.offers.movable() {
            carrier.offer(&self.shared, iter::from_fn(|| ring.pop()));
        }
    }
}
