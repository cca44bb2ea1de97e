//! TCP, UDP and [Unix](unix) sockets that park the thread, with the API of [`std::net`].
//!
//! A call that would block parks a virtual thread and frees its carrier. On an ordinary OS thread
//! it blocks that thread. Results and error kinds are std's: a timeout is `WouldBlock`.
//!
//! On an [interrupted](crate::thread::Thread::interrupt) thread, calls that could wait fail with
//! an error that holds [`Interrupted`](crate::thread::Interrupted). The socket stays usable.
//!
//! Every type converts from and to its std twin and [`OwnedFd`](std::os::fd::OwnedFd), and
//! implements [`AsFd`](std::os::fd::AsFd), through which `socket2` can set further options. A
//! timeout or a flag that is set in that way counts, so such a socket asks the kernel for them
//! whenever it has to wait.
//!
//! # Examples
//! ```
//! use parkway::net::{Shutdown, TcpListener, TcpStream};
//! use std::io::{self, Write};
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let mut client = TcpStream::connect(listener.local_addr()?)?;
//! parkway::thread::spawn(move || {
//!     let (stream, _) = listener.accept()?;
//!     io::copy(&mut &stream, &mut &stream)
//! });
//! client.write_all(b"echo")?;
//! client.shutdown(Shutdown::Write)?;
//! assert_eq!(io::read_to_string(client)?, "echo");
//! # Ok::<(), io::Error>(())
//! ```

mod acceptor;
mod calls;
mod listener;
mod macros;
mod resolve;
mod stream;
mod udp;
pub mod unix;

pub use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6,
};

pub use listener::{Incoming, TcpListener};
pub use resolve::ToSocketAddrs;
pub use stream::TcpStream;
pub use udp::UdpSocket;
