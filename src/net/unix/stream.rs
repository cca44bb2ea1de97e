//! Unix stream connections.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use socket2::{Domain, SockRef, Socket, Type};

use super::address;
use crate::io::{Descriptor, Direction};
use crate::net::macros::{descriptor_impls, forward, mode_methods, stream_impls};
use crate::net::socket;

/// A Unix connection whose reads and writes park. The twin of
/// [`std::os::unix::net::UnixStream`].
pub struct UnixStream {
    socket: Descriptor<net::UnixStream>,
}

impl UnixStream {
    /// Connects to the listener at `path`, and waits if its backlog is full.
    pub fn connect<P: AsRef<Path>>(path: P) -> io::Result<UnixStream> {
        Self::connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Like [`connect`](Self::connect), for an address that may be abstract.
    pub fn connect_addr(socket_addr: &SocketAddr) -> io::Result<UnixStream> {
        let address = address::to_kernel(socket_addr)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        let stream = Self::fresh(OwnedFd::from(socket).into());
        stream.socket.call_with_pauses(|socket| SockRef::from(socket).connect(&address))?;
        stream.socket.get().set_nonblocking(false)?;
        Ok(stream)
    }

    /// Two unnamed sockets that are connected to each other.
    pub fn pair() -> io::Result<(UnixStream, UnixStream)> {
        net::UnixStream::pair().map(|(one, other)| (Self::fresh(one), Self::fresh(other)))
    }

    /// Wraps a socket that has no mode set.
    pub(super) fn fresh(stream: net::UnixStream) -> Self {
        Self { socket: Descriptor::new(stream) }
    }

    /// Another handle to the same connection, with a descriptor of its own.
    pub fn try_clone(&self) -> io::Result<UnixStream> {
        Ok(Self { socket: self.socket.try_clone()? })
    }

    mode_methods!();

    forward! {
        /// The address of the other end.
        fn peer_addr() -> SocketAddr;
        /// The address of this end.
        fn local_addr() -> SocketAddr;
        /// Closes one direction or both, and wakes the threads that wait in them.
        fn shutdown(how: Shutdown) -> ();
    }

    /// A short read proves nothing here: one also ends where descriptors or credentials were sent.
    fn receive(
        &self,
        _room: usize,
        attempt: impl FnMut(&net::UnixStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        self.socket.call(Direction::Read, attempt)
    }
}

impl From<net::UnixStream> for UnixStream {
    /// Keeps the timeouts and the non-blocking mode.
    fn from(stream: net::UnixStream) -> Self {
        Self { socket: socket::adopt(stream) }
    }
}

impl From<UnixStream> for net::UnixStream {
    /// Keeps the timeouts and the non-blocking mode.
    fn from(stream: UnixStream) -> Self {
        stream.socket.into_inner()
    }
}

descriptor_impls!(UnixStream, net::UnixStream);
stream_impls!(UnixStream);
