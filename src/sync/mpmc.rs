//! Channels with many senders and many receivers. Each message goes to one receiver.
//!
//! Messages leave in the order they were sent. Waiting receivers are served in the order they
//! came, and so are waiting senders. Dropping the last receiver drops the messages that are left.
//!
//! ```
//! use parkway::sync::mpmc;
//!
//! let (sender, jobs) = mpmc::sync_channel(8);
//! let workers = [(); 4].map(|()| {
//!     let jobs = jobs.clone();
//!     parkway::thread::spawn(move || jobs.iter().sum::<u32>())
//! });
//! (1..=100).for_each(|job| sender.send(job).unwrap());
//! drop(sender);
//! assert_eq!(workers.into_iter().map(|worker| worker.join().unwrap()).sum::<u32>(), 5050);
//! ```

use std::time::Duration;

#[doc(no_inline)]
pub use super::mpsc::{
    RecvError, RecvTimeoutError, SendError, SendInterruptiblyError, SendTimeoutError, TryRecvError,
    TrySendError,
};

use super::channel::{Failure, Receiving, Sending, macros, open};
use super::wait_mode::{WaitMode, maybe_yield};
use crate::sched::wait::check_interrupt;
use crate::thread::Interrupted;

/// Makes a channel that holds any number of messages, so that sending never waits. It gives their
/// memory back as they are received.
#[must_use]
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sending, receiving) = open(None);
    (Sender { end: sending }, Receiver { end: receiving })
}

/// Makes a channel that holds `bound` messages. With a bound of zero, each send waits for the
/// receive that takes its message.
///
/// # Panics
/// If `bound` messages would not fit the address space. Their room is allocated at once.
#[must_use]
pub fn sync_channel<T>(bound: usize) -> (Sender<T>, Receiver<T>) {
    let (sending, receiving) = open(Some(bound));
    (Sender { end: sending }, Receiver { end: receiving })
}

/// A sending end of a channel. Clone it for more.
pub struct Sender<T> {
    pub(super) end: Sending<T>,
}

/// A receiving end of a channel. Clone it, or share it, for more.
pub struct Receiver<T> {
    pub(super) end: Receiving<T>,
}

macro_rules! gauges {
    ($($name:ident),*) => {$(
        impl<T> $name<T> {
            /// How many messages the channel holds at this moment. Those of waiting senders do not
            /// count.
            pub fn len(&self) -> usize {
                self.end.len()
            }

            /// Whether [`len`](Self::len) is zero.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// How many messages the channel can hold, if there is a bound.
            pub fn capacity(&self) -> Option<usize> {
                self.end.capacity()
            }
        }
    )*};
}

macros::bounded_sender!(Sender);
macros::receiver!();
macros::end_traits!(Sender: Clone, Receiver: Clone);
gauges!(Sender, Receiver);
