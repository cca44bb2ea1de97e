//! Accepting TCP connections.

use std::io;
use std::iter::FusedIterator;
use std::net::{self, SocketAddr};
use std::os::fd::AsRawFd;

use socket2::{Domain, SockRef, Socket, Type};

use super::TcpStream;
use super::acceptor::Acceptor;
use super::macros::{descriptor_impls, forward, listener_impls};
use super::resolve::{ToSocketAddrs, try_each};
use crate::io::Direction;
use crate::io::socket_option::{option, timeout};

/// A TCP server socket whose `accept` parks. The twin of [`std::net::TcpListener`].
pub struct TcpListener {
    socket: Acceptor<net::TcpListener>,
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
            Ok(Self { socket: Acceptor::private(socket.into()) })
        })
    }

    /// Waits for a connection, and returns it with its peer's address.
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (stream, peer) = self.socket.accept(net::TcpListener::accept)?;
        // A connection inherits its listener's protocol and timeouts.
        let fd = stream.as_raw_fd();
        let is_plain = !self.socket.is_lent()
            || option(fd, libc::SO_PROTOCOL) == libc::IPPROTO_TCP
                && Direction::BOTH.iter().all(|&direction| timeout(fd, direction).is_none());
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
        SockRef::from(self.socket.get()).set_only_v6(only_v6)
    }

    /// Whether `IPV6_V6ONLY` is set.
    #[deprecated = "the kernel takes this option only before the socket is bound"]
    pub fn only_v6(&self) -> io::Result<bool> {
        SockRef::from(self.socket.get()).only_v6()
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
