//! Unix datagram sockets.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use super::address;
use crate::io::{Descriptor, Direction};
use crate::net::calls;
use crate::net::macros::{common_methods, descriptor_impls, forward};

/// A Unix datagram socket whose sends and receives park. The twin of
/// [`std::os::unix::net::UnixDatagram`].
pub struct UnixDatagram {
    socket: Descriptor<net::UnixDatagram>,
}

impl UnixDatagram {
    /// Creates a socket at `path`, which must not exist.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<UnixDatagram> {
        net::UnixDatagram::bind(path).map(Self::fresh)
    }

    /// Like [`bind`](Self::bind), for an address that may be abstract.
    pub fn bind_addr(socket_addr: &SocketAddr) -> io::Result<UnixDatagram> {
        net::UnixDatagram::bind_addr(socket_addr).map(Self::fresh)
    }

    /// A socket with no address.
    pub fn unbound() -> io::Result<UnixDatagram> {
        net::UnixDatagram::unbound().map(Self::fresh)
    }

    /// Two unnamed sockets that are connected to each other.
    pub fn pair() -> io::Result<(UnixDatagram, UnixDatagram)> {
        net::UnixDatagram::pair().map(|(one, other)| (Self::fresh(one), Self::fresh(other)))
    }

    fn fresh(socket: net::UnixDatagram) -> Self {
        Self { socket: Descriptor::new(socket) }
    }

    /// Chooses the peer for [`send`](Self::send), and receives from no other.
    pub fn connect<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        self.socket.get().connect(path)
    }

    /// Sends a datagram to the connected peer, and waits if its queue is full.
    pub fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.socket.call(Direction::Write, |socket| calls::send(socket, buf))
    }

    /// Sends a datagram to the socket at `path`, and waits if its queue is full.
    pub fn send_to<P: AsRef<Path>>(&self, buf: &[u8], path: P) -> io::Result<usize> {
        self.send_to_addr(buf, &SocketAddr::from_pathname(path)?)
    }

    /// Like [`send_to`](Self::send_to), for an address that may be abstract.
    pub fn send_to_addr(&self, buf: &[u8], socket_addr: &SocketAddr) -> io::Result<usize> {
        let to = address::to_kernel(socket_addr)?;
        self.socket.call_with_pauses(|socket| calls::send_to(socket, buf, &to))
    }

    /// Waits for a datagram, and returns how much of it was stored. The rest is discarded.
    pub fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        Ok(self.socket.read_datagram(|socket| calls::recv(socket, buf, 0))?.unwrap_or(0))
    }

    /// Like [`recv`](Self::recv), and also returns who sent it.
    pub fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        match self.socket.read_datagram(|socket| calls::recv_from(socket, buf, 0))? {
            Some((count, sender)) => Ok((count, address::from_kernel(&sender)?)),
            None => Ok((0, address::unnamed()?)),
        }
    }

    common_methods!();

    forward! {
        /// Like [`connect`](Self::connect), for an address that may be abstract.
        fn connect_addr(socket_addr: &SocketAddr) -> ();
        /// Closes one direction or both, and wakes the threads that wait in them.
        fn shutdown(how: Shutdown) -> ();
    }
}

descriptor_impls!(UnixDatagram, net::UnixDatagram);
