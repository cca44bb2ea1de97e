//! Accepting Unix connections.

use std::io;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use super::UnixStream;
use crate::net::acceptor::Acceptor;
use crate::net::macros::{descriptor_impls, forward, listener_impls};

/// A Unix server socket whose `accept` parks. The twin of [`std::os::unix::net::UnixListener`].
pub struct UnixListener {
    socket: Acceptor<net::UnixListener>,
}

impl UnixListener {
    /// Creates a socket at `path`, which must not exist, and listens on it.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<UnixListener> {
        net::UnixListener::bind(path).and_then(Self::fresh)
    }

    /// Like [`bind`](Self::bind), for an address that may be abstract.
    pub fn bind_addr(socket_addr: &SocketAddr) -> io::Result<UnixListener> {
        net::UnixListener::bind_addr(socket_addr).and_then(Self::fresh)
    }

    fn fresh(listener: net::UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { socket: Acceptor::private(listener) })
    }

    /// Waits for a connection, and returns it with its peer's address.
    pub fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let (stream, peer) = self.socket.accept(net::UnixListener::accept)?;
        Ok((UnixStream::fresh(stream), peer))
    }
}

listener_impls!(UnixListener, net::UnixListener);

impl<'a> IntoIterator for &'a UnixListener {
    type Item = io::Result<UnixStream>;
    type IntoIter = Incoming<'a>;

    fn into_iter(self) -> Incoming<'a> {
        self.incoming()
    }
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
