//! The one channel behind [`mpsc`](super::mpsc), [`mpmc`](super::mpmc) and
//! [`Select`](super::Select): a buffer and two lines of waiters under one short lock.
//!
//! Each waiter leaves a [`Slot`] in its line: a sender's message, or the place for a receiver's. A
//! thread that finds a waiter moves the message through that slot, and only then wakes it. So an
//! operation takes the lock once, a woken thread has nothing left to race for, and nobody is
//! overtaken. Two rules follow, leaving aside selects that are already decided:
//!
//! 1. Receivers wait only while the buffer is empty, and senders only while it is full.
//! 2. A waiter that is notified with its slot unchanged has been disconnected.

mod buffer;
mod error;
pub(super) mod macros;

use std::mem;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::mpsc::{TryRecvError, TrySendError};

pub use error::{SendInterruptiblyError, SendTimeoutError};

use super::wait_mode::{WaitMode, switch_point};
use crate::sched::current;
use crate::sched::wait::{Blocker, Locked, WaitQueue, WaitSet};
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use buffer::{Buffer, Segment};

const RECEIVERS: usize = 0;
const SENDERS: usize = 1;

/// The capacity of a channel whose senders never wait.
const UNBOUNDED: usize = usize::MAX;

/// Public only so that `Select`'s sealed traits can name it.
#[allow(missing_debug_implementations)]
pub struct Channel<T> {
    queue: WaitQueue<State<T>, Slot<T>, 2>,
}

impl<T> UnwindSafe for Channel<T> {}
impl<T> RefUnwindSafe for Channel<T> {}

type Guard<'a, T> = Locked<'a, State<T>, Slot<T>, 2>;

struct State<T> {
    buffer: Buffer<T>,
    capacity: usize,
    senders: usize,
    receivers: usize,
}

/// What a waiter lends: a sender's message, or the place for a receiver's.
pub(super) struct Slot<T> {
    pub(super) message: Option<T>,
    /// Shared by all the slots of one select.
    pub(super) claim: Option<Arc<Claim>>,
}

/// The right to finish one of a select's operations, which only one thread gets. The channels'
/// locks order the messages, so this needs only to be atomic.
#[derive(Default)]
pub(super) struct Claim(AtomicBool);

impl<T> Slot<T> {
    pub(super) fn new(message: Option<T>) -> Self {
        Self { message, claim: None }
    }

    /// Whether its thread still waits, and is not the select that owns `other`.
    fn is_peer_of(&self, other: &Self) -> bool {
        let is_same = |claim| other.claim.as_ref().is_some_and(|other| Arc::ptr_eq(other, claim));
        self.claim.as_ref().is_none_or(|claim| !is_same(claim) && !claim.0.load(Relaxed))
    }

    #[inline]
    fn try_claim(&self) -> bool {
        self.claim.as_ref().is_none_or(|claim| !claim.0.swap(true, Relaxed))
    }
}

/// Why a send or a receive did not happen.
#[derive(Clone, Copy)]
pub(super) enum Failure {
    Disconnected,
    /// The [`WaitMode`] ended the wait.
    Cancelled,
}

/// A handle that counts as a sender, or else as a receiver. Dropping the last of either kind
/// disconnects the channel.
pub(super) struct End<T, const SENDS: bool>(Arc<Channel<T>>);

pub(super) type Sending<T> = End<T, true>;
pub(super) type Receiving<T> = End<T, false>;

/// Makes a channel that holds `capacity` messages, or any number.
pub(super) fn open<T>(capacity: Option<usize>) -> (Sending<T>, Receiving<T>) {
    let buffer = Buffer::with_room(capacity.unwrap_or(0));
    let state = State { buffer, capacity: capacity.unwrap_or(UNBOUNDED), senders: 1, receivers: 1 };
    let channel = Arc::new(Channel { queue: WaitQueue::new(state) });
    (End(Arc::clone(&channel)), End(channel))
}

impl<T, const SENDS: bool> Deref for End<T, SENDS> {
    type Target = Channel<T>;

    #[inline]
    fn deref(&self) -> &Channel<T> {
        &self.0
    }
}

impl<T, const SENDS: bool> Clone for End<T, SENDS> {
    fn clone(&self) -> Self {
        let mut state = self.queue.lock();
        *if SENDS { &mut state.senders } else { &mut state.receivers } += 1;
        Self(Arc::clone(&self.0))
    }
}

impl<T, const SENDS: bool> Drop for End<T, SENDS> {
    fn drop(&mut self) {
        switch_point();
        let mut state = self.queue.lock();
        *if SENDS { &mut state.senders } else { &mut state.receivers } -= 1;
        if SENDS && state.senders == 0 {
            state.notify_all(RECEIVERS);
        } else if !SENDS && state.receivers == 0 {
            state.notify_all(SENDERS);
            // A message may own a sender of this channel, or park in its destructor.
            let unread = mem::replace(&mut state.buffer, Buffer::with_room(0));
            drop((state, unread));
        }
    }
}

impl<T> Channel<T> {
    pub(super) fn len(&self) -> usize {
        self.queue.lock().buffer.len()
    }

    pub(super) fn capacity(&self) -> Option<usize> {
        Some(self.queue.lock().capacity).filter(|&capacity| capacity != UNBOUNDED)
    }

    #[inline]
    pub(super) fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        let outcome = self.send_or(message, |_, message| Err((message, Failure::Cancelled)));
        outcome.map_err(|(message, failure)| match failure {
            Failure::Disconnected => TrySendError::Disconnected(message),
            Failure::Cancelled => TrySendError::Full(message),
        })
    }

    #[inline]
    pub(super) fn send(&self, message: T, mode: WaitMode) -> Result<(), (T, Failure)> {
        self.send_or(message, |state, message| Self::wait_for_room(state, message, mode))
    }

    #[inline(never)]
    fn wait_for_room(state: Guard<'_, T>, message: T, mode: WaitMode) -> Result<(), (T, Failure)> {
        let mut slot = Slot::new(Some(message));
        let wait = mode.wait_for(Blocker::Other("room in a channel"));
        let failure = match state.wait(SENDERS, &mut slot, &wait) {
            Ok(()) => Failure::Disconnected,
            Err(_) => Failure::Cancelled,
        };
        slot.message.map_or(Ok(()), |message| Err((message, failure)))
    }

    /// Sends if that needs no wait, and otherwise leaves it to `when_full`.
    #[inline(always)]
    fn send_or(
        &self,
        message: T,
        when_full: impl FnOnce(Guard<'_, T>, T) -> Result<(), (T, Failure)>,
    ) -> Result<(), (T, Failure)> {
        self.send_into_room_or(message, |state, message| {
            if state.buffer.len() == state.capacity {
                when_full(state, message)
            } else {
                self.grow_and_send(state, message)
            }
        })
    }

    /// Sends to a waiter or into the room that the buffer has, or else leaves it to `otherwise`.
    #[inline(always)]
    fn send_into_room_or(
        &self,
        message: T,
        otherwise: impl FnOnce(Guard<'_, T>, T) -> Result<(), (T, Failure)>,
    ) -> Result<(), (T, Failure)> {
        let mut state = self.queue.lock();
        if let Some(slot) = claim_first(&mut state, RECEIVERS) {
            slot.message = Some(message);
            // Behind the other senders, the receiver would leave each to send one message and wait.
            if state.senders > 1 && state.capacity != UNBOUNDED && state.receivers == 1 {
                state.notify_one_soon(RECEIVERS);
            } else {
                state.notify_one(RECEIVERS);
            }
        } else if state.receivers == 0 {
            return Err((message, Failure::Disconnected));
        } else if state.buffer.len() != state.capacity && state.buffer.has_room() {
            state.buffer.push(message);
        } else {
            return otherwise(state, message);
        }
        Ok(())
    }

    /// Only an unbounded channel runs out of room before it is full. It allocates without the lock.
    #[cold]
    fn grow_and_send(&self, state: Guard<'_, T>, message: T) -> Result<(), (T, Failure)> {
        let len = state.buffer.len();
        drop(state);
        let mut segment = Some(Segment::after(len));
        self.send_into_room_or(message, |mut state, message| {
            segment = state.buffer.push_in(segment.take().expect("it was made above"), message);
            Ok(())
        })
    }

    #[inline]
    pub(super) fn try_recv(&self) -> Result<T, TryRecvError> {
        self.recv_or(|_| Err(Failure::Cancelled)).map_err(|failure| match failure {
            Failure::Disconnected => TryRecvError::Disconnected,
            Failure::Cancelled => TryRecvError::Empty,
        })
    }

    #[inline]
    pub(super) fn recv(&self, mode: WaitMode) -> Result<T, Failure> {
        self.recv_or(|state| {
            current::with_worker(|worker| worker.favour_children());
            let mut slot = Slot::new(None);
            let wait = mode.wait_for(Blocker::Other("a message on a channel"));
            state.wait(RECEIVERS, &mut slot, &wait).map_err(|_| Failure::Cancelled)?;
            slot.message.ok_or(Failure::Disconnected)
        })
    }

    /// Receives if that needs no wait, and otherwise leaves it to `when_empty`.
    #[inline(always)]
    fn recv_or(
        &self,
        when_empty: impl FnOnce(Guard<'_, T>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut state = self.queue.lock();
        if state.buffer.len() != 0 || state.has_waiters(SENDERS) {
            match Self::take(state) {
                Ok(message) => return Ok(message),
                Err(still_locked) => state = still_locked,
            }
        }
        if state.senders == 0 { Err(Failure::Disconnected) } else { when_empty(state) }
    }

    /// The oldest message, from the buffer or from a waiting sender.
    #[inline(never)]
    fn take(mut state: Guard<'_, T>) -> Result<T, Guard<'_, T>> {
        let waiting = claim_first(&mut state, SENDERS).and_then(|s| s.message.take());
        if waiting.is_some() {
            state.notify_one(SENDERS);
        }
        let Some((message, spent)) = state.buffer.pop() else { return waiting.ok_or(state) };
        if let Some(next) = waiting {
            state.buffer.push(next);
        }
        drop((state, spent));
        Ok(message)
    }

    /// Lines up a select's `slot`, to send the message in it or else to receive one. Returns false,
    /// instead, if that may need no wait.
    pub(super) fn line_up<'a>(&'a self, slot: &'a mut Slot<T>, set: &mut WaitSet<'a>) -> bool {
        let mut state = self.queue.lock();
        let len = state.buffer.len();
        let (line, opposite, must_wait) = match slot.message {
            Some(_) => (SENDERS, RECEIVERS, len == state.capacity && state.receivers != 0),
            None => (RECEIVERS, SENDERS, len == 0 && state.senders != 0),
        };
        let must_wait = must_wait && !state.any(opposite, |other| other.is_peer_of(slot));
        must_wait.then(|| set.add(state, line, slot)).is_some()
    }
}

/// The slot of the first in `line` that still waits, whom the caller must now serve and notify.
#[inline(always)]
fn claim_first<'a, T>(state: &'a mut Guard<'_, T>, line: usize) -> Option<&'a mut Slot<T>> {
    #[cold]
    fn skip_decided<T>(state: &mut Guard<'_, T>, line: usize) {
        while state.front(line).is_some_and(|slot| !slot.try_claim()) {
            state.notify_one(line);
        }
    }

    if state.front(line)?.claim.is_some() {
        skip_decided(state, line);
    }
    state.front(line)
}
