//! One of the operations that a select chooses among.

use std::sync::Arc;
use std::sync::mpsc::{RecvError, SendError, TryRecvError, TrySendError};

use crate::sched::wait::WaitSet;
use crate::sync::channel::{Channel, Claim, Slot};

pub(super) trait Arm<R> {
    /// Does the operation, or finds it disconnected, if that needs no wait.
    fn try_now(&mut self) -> bool;

    /// Joins the channel's line. Returns false, instead, if it is time for another `try_now`.
    fn line_up<'a>(&'a mut self, claim: &Arc<Claim>, set: &mut WaitSet<'a>) -> bool;

    /// Whether another thread did the operation while this stood in line.
    fn was_served(&self) -> bool;

    /// Calls the handler, once `try_now` or `was_served` has said yes.
    fn finish(self: Box<Self>) -> R;
}

pub(super) struct Receive<'a, T, F> {
    pub(super) channel: &'a Channel<T>,
    pub(super) slot: Slot<T>,
    pub(super) handler: F,
}

impl<T, R, F: FnOnce(Result<T, RecvError>) -> R> Arm<R> for Receive<'_, T, F> {
    fn try_now(&mut self) -> bool {
        let outcome = self.channel.try_recv();
        let is_done = !matches!(outcome, Err(TryRecvError::Empty));
        self.slot.message = outcome.ok();
        is_done
    }

    fn line_up<'a>(&'a mut self, claim: &Arc<Claim>, set: &mut WaitSet<'a>) -> bool {
        self.slot.claim = Some(Arc::clone(claim));
        self.channel.line_up_to_recv(&mut self.slot, set)
    }

    fn was_served(&self) -> bool {
        self.slot.message.is_some()
    }

    fn finish(self: Box<Self>) -> R {
        (self.handler)(self.slot.message.ok_or(RecvError))
    }
}

pub(super) struct Send<'a, T, F> {
    pub(super) channel: &'a Channel<T>,
    pub(super) outgoing: Outgoing<'a, T>,
    pub(super) handler: F,
}

/// The caller's message, which goes back if it is still here at the end.
pub(super) struct Outgoing<'a, T> {
    slot: Slot<T>,
    owner: &'a mut Option<T>,
}

impl<'a, T> Outgoing<'a, T> {
    pub(super) fn new(owner: &'a mut Option<T>) -> Self {
        Self { slot: Slot::new(owner.take()), owner }
    }
}

impl<T> Drop for Outgoing<'_, T> {
    fn drop(&mut self) {
        *self.owner = self.slot.message.take();
    }
}

impl<T, R, F: FnOnce(Result<(), SendError<T>>) -> R> Arm<R> for Send<'_, T, F> {
    fn try_now(&mut self) -> bool {
        let unsent: &mut Option<T> = &mut self.outgoing.slot.message;
        let outcome = self.channel.try_send(unsent.take().expect("a message is sent only once"));
        let is_done = !matches!(outcome, Err(TrySendError::Full(_)));
        if let Err(TrySendError::Full(message) | TrySendError::Disconnected(message)) = outcome {
            *unsent = Some(message);
        }
        is_done
    }

    fn line_up<'a>(&'a mut self, claim: &Arc<Claim>, set: &mut WaitSet<'a>) -> bool {
        self.outgoing.slot.claim = Some(Arc::clone(claim));
        self.channel.line_up_to_send(&mut self.outgoing.slot, set)
    }

    fn was_served(&self) -> bool {
        self.outgoing.slot.message.is_none()
    }

    fn finish(mut self: Box<Self>) -> R {
        let unsent = self.outgoing.slot.message.take();
        (self.handler)(unsent.map_or(Ok(()), |message| Err(SendError(message))))
    }
}
