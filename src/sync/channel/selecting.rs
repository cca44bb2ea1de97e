//! How a select joins a channel's waiters.

use std::sync::Arc;

use super::{Channel, Claim, Guard, RECEIVERS, SENDERS, Slot};
use crate::sched::wait::WaitSet;
use crate::sys::atomic::Ordering::Relaxed;

impl<T> Channel<T> {
    /// Lines `slot` up for a message. Returns false, instead, if a receive may need no wait.
    pub(in crate::sync) fn line_up_to_recv<'a>(
        &'a self,
        slot: &'a mut Slot<T>,
        set: &mut WaitSet<'a>,
    ) -> bool {
        let mut state = self.queue.lock();
        let must_wait =
            state.buffer.len() == 0 && state.senders != 0 && !has_peer(&mut state, SENDERS, slot);
        must_wait.then(|| set.add(state, RECEIVERS, slot)).is_some()
    }

    /// Lines up the message in `slot`. Returns false, instead, if a send may need no wait.
    pub(in crate::sync) fn line_up_to_send<'a>(
        &'a self,
        slot: &'a mut Slot<T>,
        set: &mut WaitSet<'a>,
    ) -> bool {
        let mut state = self.queue.lock();
        let must_wait = state.buffer.len() == state.capacity
            && state.receivers != 0
            && !has_peer(&mut state, RECEIVERS, slot);
        must_wait.then(|| set.add(state, SENDERS, slot)).is_some()
    }
}

/// Whether anybody still waits in `line`, other than the select that owns `mine`.
fn has_peer<T>(state: &mut Guard<'_, T>, line: usize, mine: &Slot<T>) -> bool {
    let is_mine = |claim: &Arc<Claim>| mine.claim.as_ref().is_some_and(|c| Arc::ptr_eq(c, claim));
    state.any(line, |slot| slot.claim.as_ref().is_none_or(|c| !is_mine(c) && !c.0.load(Relaxed)))
}
