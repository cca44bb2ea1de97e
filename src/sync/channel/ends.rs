//! Counted handles on a [`Channel`], and every call that the public ends make on them.
//!
//! Each call gives way first, so that a thread whose channel is always ready shares its carrier,
//! and never sits in a run queue with a message in hand.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::mpsc::{RecvError, RecvTimeoutError, SendError, TryRecvError, TrySendError};
use std::time::Duration;

use super::{Channel, Failure, SendInterruptiblyError, SendTimeoutError};
use crate::sched::wait::check_interrupt;
use crate::sync::limit::{Limit, share_carrier};
use crate::thread::Interrupted;

pub(in crate::sync) struct Sending<T>(Arc<Channel<T>>);
pub(in crate::sync) struct Receiving<T>(Arc<Channel<T>>);

impl<T> UnwindSafe for Channel<T> {}
impl<T> RefUnwindSafe for Channel<T> {}

/// Makes a channel that holds `capacity` messages, or any number.
pub(in crate::sync) fn open<T>(capacity: Option<usize>) -> (Sending<T>, Receiving<T>) {
    let channel = Arc::new(Channel::new(capacity));
    (Sending(Arc::clone(&channel)), Receiving(channel))
}

impl<T> Sending<T> {
    pub(in crate::sync) fn channel(&self) -> &Channel<T> {
        &self.0
    }

    #[inline]
    pub(in crate::sync) fn send(&self, message: T) -> Result<(), SendError<T>> {
        share_carrier();
        self.0.send(message, Limit::None).map_err(|(message, _)| SendError(message))
    }

    #[inline]
    pub(in crate::sync) fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        share_carrier();
        self.0.try_send(message)
    }

    pub(in crate::sync) fn send_timeout(
        &self,
        message: T,
        timeout: Duration,
    ) -> Result<(), SendTimeoutError<T>> {
        // The first try saves reading the clock.
        let message: T = match self.try_send(message) {
            Ok(()) => return Ok(()),
            Err(TrySendError::Full(message) | TrySendError::Disconnected(message)) => message,
        };
        self.0.send(message, Limit::after(timeout)).map_err(|(message, failure)| match failure {
            Failure::Cancelled => SendTimeoutError::Timeout(message),
            Failure::Disconnected => SendTimeoutError::Disconnected(message),
        })
    }

    pub(in crate::sync) fn send_interruptibly(
        &self,
        message: T,
    ) -> Result<(), SendInterruptiblyError<T>> {
        share_carrier();
        if check_interrupt().is_err() {
            return Err(SendInterruptiblyError::Interrupted(message));
        }
        self.0.send(message, Limit::Interrupt).map_err(|(message, failure)| match failure {
            Failure::Cancelled => SendInterruptiblyError::Interrupted(message),
            Failure::Disconnected => SendInterruptiblyError::Disconnected(message),
        })
    }
}

impl<T> Receiving<T> {
    pub(in crate::sync) fn channel(&self) -> &Channel<T> {
        &self.0
    }

    #[inline]
    pub(in crate::sync) fn recv(&self) -> Result<T, RecvError> {
        share_carrier();
        self.0.recv(Limit::None).map_err(|_| RecvError)
    }

    #[inline]
    pub(in crate::sync) fn try_recv(&self) -> Result<T, TryRecvError> {
        share_carrier();
        self.0.try_recv()
    }

    pub(in crate::sync) fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        // The first try saves reading the clock.
        let outcome = self.try_recv().or_else(|_| self.0.recv(Limit::after(timeout)));
        outcome.map_err(|failure| match failure {
            Failure::Cancelled => RecvTimeoutError::Timeout,
            Failure::Disconnected => RecvTimeoutError::Disconnected,
        })
    }

    pub(in crate::sync) fn recv_interruptibly(&self) -> Result<Result<T, RecvError>, Interrupted> {
        share_carrier();
        check_interrupt()?;
        match self.0.recv(Limit::Interrupt) {
            Ok(message) => Ok(Ok(message)),
            Err(Failure::Disconnected) => Ok(Err(RecvError)),
            Err(Failure::Cancelled) => Err(Interrupted::new()),
        }
    }
}

impl<T> Clone for Sending<T> {
    fn clone(&self) -> Self {
        self.0.queue.lock().senders += 1;
        Self(Arc::clone(&self.0))
    }
}

impl<T> Clone for Receiving<T> {
    fn clone(&self) -> Self {
        self.0.queue.lock().receivers += 1;
        Self(Arc::clone(&self.0))
    }
}

impl<T> Drop for Sending<T> {
    fn drop(&mut self) {
        self.0.remove_sender();
    }
}

impl<T> Drop for Receiving<T> {
    fn drop(&mut self) {
        self.0.remove_receiver();
    }
}
