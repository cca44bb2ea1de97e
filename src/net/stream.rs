//! TCP connections.

use std::io::{self, ErrorKind};
use std::net::{self, Shutdown, SocketAddr};
use std::os::linux::net::TcpStreamExt;
use std::time::Duration;

use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use super::calls;
use super::macros::{common_methods, descriptor_impls, forward, stream_impls};
use super::resolve::{ToSocketAddrs, try_each};
use crate::io::{Descriptor, Direction, check_timeout};
use crate::sys::Deadline;

/// A TCP connection whose reads and writes park. The twin of [`std::net::TcpStream`].
///
/// Any number of threads may use one stream, by reference or through
/// [`try_clone`](Self::try_clone).
pub struct TcpStream {
    socket: Descriptor<net::TcpStream>,
}

impl TcpStream {
    /// Connects to the first of the addresses that accepts, or returns the last one's error.
    pub fn connect<A: ToSocketAddrs>(addr: A) -> io::Result<TcpStream> {
        try_each(addr, |address| Self::connect_until(address, Deadline::NEVER))
    }

    /// Connects to `addr`, or fails with `TimedOut` once `timeout` has passed. Zero is an error.
    pub fn connect_timeout(addr: &SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        check_timeout(Some(timeout))?;
        Self::connect_until(*addr, Deadline::after(timeout))
    }

    fn connect_until(address: SocketAddr, deadline: Deadline) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        let (stream, address) = (Self::fresh(socket.into()), SockAddr::from(address));
        // Asking again gives the outcome. A local peer has answered by the time that the first
        // call returns, so that is done once before any wait.
        let result = stream.socket.call_until(Direction::Write, deadline, |socket| {
            loop {
                let outcome = SockRef::from(socket).connect(&address);
                match outcome.as_ref().map_err(io::Error::raw_os_error) {
                    Err(Some(libc::EINPROGRESS)) => {}
                    Err(Some(libc::EALREADY)) => return Err(ErrorKind::WouldBlock.into()),
                    _ => return Ok(outcome),
                }
            }
        });
        match result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(io::Error::new(ErrorKind::TimedOut, "connection timed out"));
            }
            result => result??,
        }
        stream.socket.get().set_nonblocking(false)?;
        Ok(stream)
    }

    /// Wraps a socket that is known to be TCP, with no mode set.
    pub(super) fn fresh(stream: net::TcpStream) -> Self {
        Self { socket: Descriptor::tcp(stream) }
    }

    /// Waits for data like a read, but leaves it to be read again.
    pub fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.socket.call(Direction::Read, |socket| calls::recv(socket, buf, libc::MSG_PEEK))
    }

    common_methods!();

    forward! {
        /// Closes one direction or both, and wakes the threads that wait in them.
        fn shutdown(how: Shutdown) -> ();
        /// Sets `TCP_NODELAY`, which sends small writes at once instead of gathering them.
        fn set_nodelay(nodelay: bool) -> ();
        /// Whether `TCP_NODELAY` is set.
        fn nodelay() -> bool;
        /// Sets the time-to-live of outgoing packets (`IP_TTL`).
        fn set_ttl(ttl: u32) -> ();
        /// The time-to-live of outgoing packets.
        fn ttl() -> u32;
        /// Sets `TCP_QUICKACK`. std has this in [`TcpStreamExt`], which only std can implement.
        fn set_quickack(quickack: bool) -> ();
        /// Whether `TCP_QUICKACK` is set.
        fn quickack() -> bool;
    }
}

descriptor_impls!(TcpStream, net::TcpStream);
stream_impls!(TcpStream);
