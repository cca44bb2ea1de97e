//! Channels with many senders and one receiver: the counterpart of [`std::sync::mpsc`].
//!
//! Messages arrive in the order they were sent, and senders that wait for room get it in the order
//! they came. Dropping the receiver drops the messages that it has not taken.
//!
//! ```
//! use parkway::sync::mpsc;
//!
//! let (sender, receiver) = mpsc::channel();
//! for n in 1..=3 {
//!     let sender = sender.clone();
//!     parkway::thread::spawn(move || sender.send(n * n).unwrap());
//! }
//! drop(sender);
//! assert_eq!(receiver.iter().sum::<u32>(), 14);
//! ```

use std::marker::PhantomData;
use std::time::Duration;

#[doc(no_inline)]
pub use std::sync::mpsc::{RecvError, RecvTimeoutError, SendError, TryRecvError, TrySendError};

pub use super::channel::{SendInterruptiblyError, SendTimeoutError};

use super::channel::{Failure, Receiving, Sending, macros, open};
use super::wait_mode::{WaitMode, maybe_yield};
use crate::sched::wait::check_interrupt;
use crate::thread::Interrupted;

/// Makes a channel that holds any number of messages, so that sending never waits. It gives their
/// memory back as they are received.
#[must_use]
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sending, receiving) = open(None);
    (Sender { end: sending }, Receiver { end: receiving, _not_sync: PhantomData })
}

/// Makes a channel that holds `bound` messages. With a bound of zero, each send waits for the
/// receive that takes its message.
///
/// # Panics
/// If `bound` messages would not fit the address space. Their room is allocated at once.
#[must_use]
pub fn sync_channel<T>(bound: usize) -> (SyncSender<T>, Receiver<T>) {
    let (sending, receiving) = open(Some(bound));
    (SyncSender { end: sending }, Receiver { end: receiving, _not_sync: PhantomData })
}

/// A sending end of a [`channel`]. Clone it for more.
pub struct Sender<T> {
    pub(super) end: Sending<T>,
}

/// A sending end of a [`sync_channel`]. Clone it for more.
pub struct SyncSender<T> {
    pub(super) end: Sending<T>,
}

/// The receiving end of a [`channel`] or a [`sync_channel`].
pub struct Receiver<T> {
    pub(super) end: Receiving<T>,
    /// Like std's, this is `Send` and unwind safe, but not `Sync`.
    _not_sync: PhantomData<std::sync::mpsc::Receiver<()>>,
}

impl<T> Sender<T> {
    /// Sends `message` without waiting. It fails, and gives the message back, if the receiver has
    /// been dropped.
    #[inline]
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        maybe_yield();
        self.end.send(message, WaitMode::Forever).map_err(|(unsent, _)| SendError(unsent))
    }
}

macros::bounded_sender!(SyncSender);
macros::receiver!();
macros::end_traits!(Sender: Clone, SyncSender: Clone, Receiver);
