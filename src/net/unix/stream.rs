//! Unix stream connections.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use socket2::{Domain, SockRef, Socket, Type};

use super::address;
use crate::io::Descriptor;
use crate::net::macros::{common_methods, descriptor_impls, forward, stream_impls};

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

    common_methods!();

    forward! {
        /// Closes one direction or both, and wakes the threads that wait in them.
        fn shutdown(how: Shutdown) -> ();
    }
}

descriptor_impls!(UnixStream, net::UnixStream);
stream_impls!(UnixStream);
