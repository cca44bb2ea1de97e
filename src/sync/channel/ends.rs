//! Counted handles on a [`Channel`]. Dropping the last of either kind disconnects it.

use std::ops::Deref;
use std::sync::Arc;

use super::Channel;

/// A handle that counts as a sender, or else as a receiver.
pub(in crate::sync) struct End<T, const SENDS: bool>(Arc<Channel<T>>);

pub(in crate::sync) type Sending<T> = End<T, true>;
pub(in crate::sync) type Receiving<T> = End<T, false>;

/// Makes a channel that holds `capacity` messages, or any number.
pub(in crate::sync) fn open<T>(capacity: Option<usize>) -> (Sending<T>, Receiving<T>) {
    let channel = Arc::new(Channel::new(capacity));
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
        if SENDS { self.remove_sender() } else { self.remove_receiver() }
    }
}
