//! Accepting TCP connections.

use std::io;
use std::iter::FusedIterator;
use std::net::{self, SocketAddr};

use socket2::{Domain, Protocol, SockRef, Socket, Type};

use super::macros::{descriptor_impls, forward};
use super::resolve::{ToSocketAddrs, try_each};
use super::{TcpStream, socket};
use crate::io::{Descriptor, Direction};
use crate::sys::Critical;

/// A TCP server socket whose `accept` parks. The twin of [`std::net::TcpListener`].
pub struct TcpListener {
    socket: Descriptor<net::TcpListener>,
    /// Whether it is known to be TCP and to have no timeouts, which connections would inherit.
    is_plain: bool,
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
            Ok(Self { socket: Descriptor::new(socket.into()), is_plain: true })
        })
    }

    /// Waits for a connection, and returns it with its peer's address.
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let accept = |listener: &net::TcpListener| Critical::during(|| listener.accept());
        let (stream, peer) = self.socket.call(Direction::Read, accept)?;
        Ok((if self.is_plain { TcpStream::fresh(stream) } else { stream.into() }, peer))
    }

    /// An endless iterator that calls [`accept`](Self::accept).
    pub fn incoming(&self) -> Incoming<'_> {
        Incoming { listener: self }
    }

    /// Another handle to the same listener, with a descriptor of its own.
    pub fn try_clone(&self) -> io::Result<TcpListener> {
        Ok(Self { socket: self.socket.try_clone()?, ..*self })
    }

    /// Makes `accept` fail with `WouldBlock` instead of parking. Clones share the setting.
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.socket.modes().set_nonblocking(nonblocking);
        Ok(())
    }

    forward! {
        /// The address on which it listens.
        fn local_addr() -> SocketAddr;
        /// Sets the time-to-live of outgoing packets (`IP_TTL`).
        fn set_ttl(ttl: u32) -> ();
        /// The time-to-live of outgoing packets.
        fn ttl() -> u32;
        /// Takes the socket's pending error (`SO_ERROR`), if it has one.
        fn take_error() -> Option<io::Error>;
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

impl From<net::TcpListener> for TcpListener {
    /// Sets `O_NONBLOCK` on the descriptor, and so on its duplicates. `accept` parks, whichever
    /// mode the listener was in.
    fn from(listener: net::TcpListener) -> Self {
        let options = SockRef::from(&listener);
        let is_plain = matches!(
            (options.protocol(), options.read_timeout(), options.write_timeout()),
            (Ok(Some(Protocol::TCP)), Ok(None), Ok(None))
        );
        Self { socket: socket::adopt_listener(listener), is_plain }
    }
}

impl From<TcpListener> for net::TcpListener {
    /// The result blocks, unless it was set not to or a clone of the listener is still alive.
    fn from(listener: TcpListener) -> Self {
        socket::release_listener(listener.socket)
    }
}

descriptor_impls!(TcpListener, net::TcpListener);

/// The connections of a [`TcpListener`], from [`incoming`](TcpListener::incoming). It never ends.
#[derive(Debug)]
#[must_use = "an iterator accepts nothing until it is advanced"]
pub struct Incoming<'a> {
    listener: &'a TcpListener,
}

impl Iterator for Incoming<'_> {
    type Item = io::Result<TcpStream>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.listener.accept().map(|(stream, _)| stream))
    }
}

impl FusedIterator for Incoming<'_> {}
