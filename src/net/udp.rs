//! UDP sockets.

use std::io;
use std::net::{self, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::calls;
use super::macros::{common_methods, descriptor_impls, forward};
use super::resolve::{ToSocketAddrs, no_address, try_each};
use crate::io::{Descriptor, Direction};

/// A UDP socket whose sends and receives park. The twin of [`std::net::UdpSocket`].
///
/// Each receive takes one datagram, and discards whatever of it does not fit the buffer.
pub struct UdpSocket {
    socket: Descriptor<net::UdpSocket>,
}

impl UdpSocket {
    /// Binds to the first of the addresses that can be bound. Port 0 asks for any free port.
    pub fn bind<A: ToSocketAddrs>(addr: A) -> io::Result<UdpSocket> {
        Ok(Self { socket: Descriptor::new(try_each(addr, net::UdpSocket::bind)?) })
    }

    /// Chooses the peer for [`send`](Self::send), and receives from no other.
    pub fn connect<A: ToSocketAddrs>(&self, addr: A) -> io::Result<()> {
        try_each(addr, |address| self.socket.get().connect(address))
    }

    /// Sends a datagram to the connected peer.
    pub fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.socket.call(Direction::Write, |socket| calls::send(socket, buf))
    }

    /// Sends a datagram to the first of the addresses.
    pub fn send_to<A: ToSocketAddrs>(&self, buf: &[u8], addr: A) -> io::Result<usize> {
        let to = addr.to_socket_addrs()?.next().ok_or_else(no_address)?.into();
        self.socket.call(Direction::Write, |socket| calls::send_to(socket, buf, &to))
    }

    /// Waits for a datagram, and returns how much of it was stored.
    pub fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.receive(buf, 0)
    }

    /// Like [`recv`](Self::recv), but leaves the datagram to be received again.
    pub fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.receive(buf, libc::MSG_PEEK)
    }

    /// Waits for a datagram, and returns how much of it was stored and who sent it.
    pub fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receive_from(buf, 0)
    }

    /// Like [`recv_from`](Self::recv_from), but leaves the datagram to be received again.
    pub fn peek_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receive_from(buf, libc::MSG_PEEK)
    }

    fn receive(&self, buf: &mut [u8], flags: i32) -> io::Result<usize> {
        Ok(self.socket.read_datagram(|socket| calls::recv(socket, buf, flags))?.unwrap_or(0))
    }

    fn receive_from(&self, buf: &mut [u8], flags: i32) -> io::Result<(usize, SocketAddr)> {
        let datagram = self.socket.read_datagram(|socket| calls::recv_from(socket, buf, flags))?;
        datagram.and_then(|(count, sender)| Some((count, sender.as_socket()?))).ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidInput, "the socket is shut down, or is not UDP")
        })
    }

    common_methods!();

    forward! {
        /// Allows or forbids sending to a broadcast address (`SO_BROADCAST`).
        fn set_broadcast(broadcast: bool) -> ();
        /// Whether it may send to a broadcast address.
        fn broadcast() -> bool;
        /// Sets the time-to-live of outgoing packets (`IP_TTL`).
        fn set_ttl(ttl: u32) -> ();
        /// The time-to-live of outgoing packets.
        fn ttl() -> u32;
        /// Sets whether this host receives the IPv4 multicasts that the socket sends.
        fn set_multicast_loop_v4(multicast_loop_v4: bool) -> ();
        /// Whether this host receives the IPv4 multicasts that the socket sends.
        fn multicast_loop_v4() -> bool;
        /// Sets whether this host receives the IPv6 multicasts that the socket sends.
        fn set_multicast_loop_v6(multicast_loop_v6: bool) -> ();
        /// Whether this host receives the IPv6 multicasts that the socket sends.
        fn multicast_loop_v6() -> bool;
        /// Sets the time-to-live of outgoing IPv4 multicasts.
        fn set_multicast_ttl_v4(multicast_ttl_v4: u32) -> ();
        /// The time-to-live of outgoing IPv4 multicasts.
        fn multicast_ttl_v4() -> u32;
        /// Joins a group on the interface with that address, or any if it is unspecified.
        fn join_multicast_v4(multiaddr: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Joins a group on the interface with that index, or any if it is 0.
        fn join_multicast_v6(multiaddr: &Ipv6Addr, interface: u32) -> ();
        /// Undoes [`join_multicast_v4`](Self::join_multicast_v4).
        fn leave_multicast_v4(multiaddr: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Undoes [`join_multicast_v6`](Self::join_multicast_v6).
        fn leave_multicast_v6(multiaddr: &Ipv6Addr, interface: u32) -> ();
    }
}

descriptor_impls!(UdpSocket, net::UdpSocket);
