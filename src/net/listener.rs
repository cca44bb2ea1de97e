//! Accepting TCP connections.

use std::io;
use std::iter::FusedIterator;
use std::net::{self, SocketAddr};

use socket2::{Domain, SockRef, Socket, Type};

use super::TcpStream;
use super::macros::{descriptor_impls, forward, listener_impls};
use super::resolve::{ToSocketAddrs, try_each};
use crate::io::{Descriptor, Direction};
use crate::sys::Critical;

/// A TCP server socket whose `accept` parks. The twin of [`std::net::TcpListener`].
pub struct TcpListener {
    socket: Descriptor<net::TcpListener>,
}

impl TcpListener {
    /// Listens on the first of the addresses that can be bound. Port 0 asks for any free port.
    ///
    /// The backlog is the system's largest (`net.core.somaxconn`), where std's is 128.
    pub fn bind<A: ToSocketAddrs>(addr: A) -> io::Result<TcpListener> {
        try_each(addr, |address| {
            let kind = Type::STREAM.nonblocking();
            let socket = Socket::new(Domain::for_address(address), kind, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())?;
            socket.listen(i32::MAX)?;
            Ok(Self { socket: Descriptor::tcp(socket.into()) })
        })
    }

    /// Waits for a connection, and returns it with its peer's address.
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let accept = |listener: &net::TcpListener| Critical::during(|| listener.accept());
        let (stream, peer) = self.socket.call(Direction::Read, accept)?;
        // A connection inherits its listener's timeouts, which a conversion reads from the kernel.
        let is_plain = self.socket.is_tcp && !self.socket.has_timeout();
        Ok((if is_plain { TcpStream::fresh(stream) } else { stream.into() }, peer))
    }

    forward! {
        /// Sets the time-to-live of outgoing packets (`IP_TTL`).
        fn set_ttl(ttl: u32) -> ();
        /// The time-to-live of outgoing packets.
        fn ttl() -> u32;
    }

    /// Sets `IPV6_V6ONLY`.
    #[deprecated = "the kernel takes this option only before the socket is bound"]
    pub fn set_only_v6(&self, only_v6: bool) -> io::Result<()> {
        SockRef::from(self).set_only_v6(only_v6)
    }

    /// Whether `IPV6_V6ONLY` is set.
    #[deprecated = "the kernel takes this option only before the socket is bound"]
    pub fn only_v6(&self) -> io::Result<bool> {
        SockRef::from(self).only_v6()
    }
}

listener_impls!(TcpListener, net::TcpListener);

impl Iterator for Incoming<'_> {
    type Item = io::Result<TcpStream>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.listener.accept().map(|(stream, _)| stream))
    }
}

impl FusedIterator for Incoming<'_> {}
