//! What the two listeners share: an `accept` that does not block, though it has no `MSG_DONTWAIT`.
//!
//! A listener that the crate has made is *private*, and has `O_NONBLOCK`. Once other code can reach
//! the descriptor, that flag is the user's. It is put as the user set it, and `accept` is then
//! called only when a connection is known to be there.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, PoisonError, RwLock};

use socket2::SockRef;

use crate::io::file::{self, Identity};
use crate::io::{Descriptor, Direction, exclusive, or_wait};
use crate::sys::{Critical, fork};

pub(super) struct Acceptor<T> {
    socket: Descriptor<T>,
    identity: Identity,
    /// Held for reading while a call relies on the answer.
    is_private: Arc<RwLock<bool>>,
}

impl<T: AsFd> Acceptor<T> {
    /// Takes a new listener that has `O_NONBLOCK`.
    pub(super) fn private(listener: T) -> Self {
        Self::new(Descriptor::new(listener), true)
    }

    pub(super) fn adopt(listener: T) -> Self {
        let socket = Descriptor::adopt(listener);
        if file::is_nonblocking(socket.get().as_fd().as_raw_fd()) {
            socket.modes().overlook_flag();
        }
        Self::new(socket, false)
    }

    fn new(socket: Descriptor<T>, is_private: bool) -> Self {
        let identity = Identity::of_socket(socket.get().as_fd().as_raw_fd());
        Self { socket, identity, is_private: Arc::new(RwLock::new(is_private)) }
    }

    pub(super) fn try_clone(&self) -> io::Result<Self>
    where
        T: From<OwnedFd>,
    {
        Ok(Self { socket: self.socket.try_clone()?, is_private: self.is_private.clone(), ..*self })
    }

    pub(super) fn get(&self) -> &T {
        self.socket.get()
    }

    /// Whether other code may have set options, which a connection inherits.
    pub(super) fn is_lent(&self) -> bool {
        self.socket.is_lent()
    }

    pub(super) fn lend(&self) -> &T {
        // The child of a fork shares the flag with a parent that still relies on it.
        if !self.is_lent() && !fork::forked() {
            let mut is_private = self.is_private.write().unwrap_or_else(PoisonError::into_inner);
            if std::mem::take(&mut *is_private) {
                // Changing a flag that could be set does not fail.
                let _ =
                    SockRef::from(self.get()).set_nonblocking(self.socket.modes().is_nonblocking());
                self.socket.lend();
            }
        }
        self.get()
    }

    pub(super) fn release(self) -> T {
        self.lend();
        self.socket.release()
    }

    pub(super) fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        let is_private = self.is_private.read().unwrap_or_else(PoisonError::into_inner);
        if !*is_private {
            SockRef::from(self.get()).set_nonblocking(nonblocking)?;
        }
        self.socket.modes().set_nonblocking(nonblocking);
        Ok(())
    }

    /// Parks until `accept`, which is std's, has a result.
    pub(super) fn accept<R>(&self, accept: impl Fn(&T) -> io::Result<R>) -> io::Result<R> {
        let mut is_first = true;
        self.socket.retry(Direction::Read, Some(self.identity), |listener| {
            let accept = || Critical::during(|| accept(listener));
            let is_private = self.is_private.read().unwrap_or_else(PoisonError::into_inner);
            if *is_private {
                return or_wait(accept());
            }
            drop(is_private);
            let (fd, is_first) = (listener.as_fd().as_raw_fd(), std::mem::take(&mut is_first));
            or_wait(exclusive::try_accept(fd, self.identity, is_first, accept)?)
        })
    }
}
