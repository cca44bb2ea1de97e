//! Accepting Unix connections.

use std::io;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use super::UnixStream;
use crate::io::{Descriptor, Direction};
use crate::net::macros::{descriptor_impls, forward};
use crate::net::socket;
use crate::sys::Critical;

/// A Unix server socket whose `accept` parks. The twin of [`std::os::unix::net::UnixListener`].
pub struct UnixListener {
    socket: Descriptor<net::UnixListener>,
}

impl UnixListener {
    /// Creates a socket at `path`, which must not exist, and listens on it.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<UnixListener> {
        net::UnixListener::bind(path).map(Self::from)
    }

    /// Like [`bind`](Self::bind), for an address that may be abstract.
    pub fn bind_addr(socket_addr: &SocketAddr) -> io::Result<UnixListener> {
        net::UnixListener::bind_addr(socket_addr).map(Self::from)
    }

    /// Waits for a connection, and returns it with its peer's address.
    pub fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let accept = |listener: &net::UnixListener| Critical::during(|| listener.accept());
        let (stream, peer) = self.socket.call(Direction::Read, accept)?;
        Ok((UnixStream::fresh(stream), peer))
    }

    /// An endless iterator that calls [`accept`](Self::accept).
    pub fn incoming(&self) -> Incoming<'_> {
        Incoming { listener: self }
    }

    /// Another handle to the same listener, with a descriptor of its own.
    pub fn try_clone(&self) -> io::Result<UnixListener> {
        Ok(Self { socket: self.socket.try_clone()? })
    }

    /// Makes `accept` fail with `WouldBlock` instead of parking. Clones share the setting.
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.socket.modes().set_nonblocking(nonblocking);
        Ok(())
    }

    forward! {
        /// The address on which it listens.
        fn local_addr() -> SocketAddr;
        /// Takes the socket's pending error (`SO_ERROR`), if it has one.
        fn take_error() -> Option<io::Error>;
    }
}

impl From<net::UnixListener> for UnixListener {
    /// Sets `O_NONBLOCK` on the descriptor, and so on its duplicates. `accept` parks, whichever
    /// mode the listener was in.
    fn from(listener: net::UnixListener) -> Self {
        Self { socket: socket::adopt_listener(listener) }
    }
}

impl From<UnixListener> for net::UnixListener {
    /// The result blocks, unless it was set not to or a clone of the listener is still alive.
    fn from(listener: UnixListener) -> Self {
        socket::release_listener(listener.socket)
    }
}

descriptor_impls!(UnixListener, net::UnixListener);

impl<'a> IntoIterator for &'a UnixListener {
    type Item = io::Result<UnixStream>;
    type IntoIter = Incoming<'a>;

    fn into_iter(self) -> Incoming<'a> {
        self.incoming()
    }
}

/// The connections of a [`UnixListener`], from [`incoming`](UnixListener::incoming). It never ends.
#[derive(Debug)]
#[must_use = "an iterator accepts nothing until it is advanced"]
pub struct Incoming<'a> {
    listener: &'a UnixListener,
}

impl Iterator for Incoming<'_> {
    type Item = io::Result<UnixStream>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.listener.accept().map(|(stream, _)| stream))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (usize::MAX, None)
    }
}
