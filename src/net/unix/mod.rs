//! Unix domain sockets that park the thread, with the API of [`std::os::unix::net`].
//!
//! They follow the rules in [`net`](super). The kernel has no event for room at a socket to which
//! the caller is not connected, so `connect` to a full backlog and `send_to` a full queue park
//! and try again, at least every 20 ms.

mod address;
mod datagram;
mod listener;
mod stream;

pub use std::os::unix::net::SocketAddr;

pub use datagram::UnixDatagram;
pub use listener::{Incoming, UnixListener};
pub use stream::UnixStream;
