//! One of the operations that a select chooses among.

use std::sync::Arc;
use std::sync::mpsc::{TryRecvError, TrySendError};

use crate::sched::wait::WaitSet;
use crate::sync::channel::{Channel, Claim, Slot};

/// An [`Operation`] and its handler, whatever their types.
pub(super) trait Arm<R> {
    /// Does the operation, or finds it disconnected, if that needs no wait.
    fn try_now(&mut self) -> bool;

    /// Joins the channel's line. Returns false, instead, if it is time for another `try_now`.
    fn line_up<'a>(&'a mut self, claim: &Arc<Claim>, set: &mut WaitSet<'a>) -> bool;

    /// Whether another thread did the operation while this stood in line.
    fn was_served(&self) -> bool;

    /// Calls the handler with what is in the slot, once `try_now` or `was_served` has said yes.
    fn finish(self: Box<Self>) -> R;
}

/// A send, which empties its slot, or a receive, which fills it.
pub(super) struct Operation<'a, T> {
    channel: &'a Channel<T>,
    slot: Slot<T>,
    /// Where a send's message came from. It goes back if it is still in the slot at the end.
    source: Option<&'a mut Option<T>>,
}

impl<'a, T> Operation<'a, T> {
    pub(super) fn recv(channel: &'a Channel<T>) -> Self {
        Self { channel, slot: Slot::new(None), source: None }
    }

    pub(super) fn send(channel: &'a Channel<T>, message: &'a mut Option<T>) -> Self {
        Self { channel, slot: Slot::new(message.take()), source: Some(message) }
    }
}

impl<T> Drop for Operation<'_, T> {
    fn drop(&mut self) {
        if let Some(source) = &mut self.source {
            **source = self.slot.message.take();
        }
    }
}

impl<T, R, F: FnOnce(Option<T>) -> R> Arm<R> for (Operation<'_, T>, F) {
    fn try_now(&mut self) -> bool {
        let Operation { channel, slot, .. } = &mut self.0;
        let is_done;
        (is_done, slot.message) = match slot.message.take() {
            Some(message) => match channel.try_send(message) {
                Ok(()) => (true, None),
                Err(TrySendError::Disconnected(message)) => (true, Some(message)),
                Err(TrySendError::Full(message)) => (false, Some(message)),
            },
            None => match channel.try_recv() {
                Err(TryRecvError::Empty) => (false, None),
                outcome => (true, outcome.ok()),
            },
        };
        is_done
    }

    fn line_up<'a>(&'a mut self, claim: &Arc<Claim>, set: &mut WaitSet<'a>) -> bool {
        self.0.slot.claim = Some(Arc::clone(claim));
        self.0.channel.line_up(&mut self.0.slot, set)
    }

    fn was_served(&self) -> bool {
        self.0.slot.message.is_some() != self.0.source.is_some()
    }

    fn finish(self: Box<Self>) -> R {
        let (mut operation, handler) = *self;
        handler(operation.slot.message.take())
    }
}
