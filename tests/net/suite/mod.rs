//! Tests that must pass whether `net`, `unix` and `thread` are std's or parkway's.

mod addresses;
mod descriptor;
mod local;
mod sharing;
mod tcp;
mod timeouts;
mod udp;

use std::io::{self, ErrorKind::*, IoSlice, IoSliceMut, Read, Write};
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use super::{net, run, thread, unix};
use crate::support::{FLOOD, LOOPBACK, MOMENT, assert_times_out, kind, noise, shrink_buffers};

fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind(LOOPBACK).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn pair() -> (TcpStream, TcpStream) {
    let (listener, address) = listen();
    shrink_buffers(&listener);
    let client = TcpStream::connect(address).unwrap();
    shrink_buffers(&client);
    (client, listener.accept().unwrap().0)
}

/// A port that refuses connections for as long as the socket is kept.
fn refusing() -> (socket2::Socket, SocketAddr) {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&LOOPBACK.parse::<SocketAddr>().unwrap().into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// Runs `waiter`, and a moment later, on another thread, what it waits for.
fn waiting<R>(waiter: impl FnOnce() -> R, cause: impl FnOnce() + Send) -> R {
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(MOMENT);
            cause();
        });
        waiter()
    })
}

/// What one read gives.
fn read(mut stream: impl Read) -> io::Result<Vec<u8>> {
    let mut buffer = [0; 64];
    stream.read(&mut buffer).map(|count| buffer[..count].to_vec())
}

fn send(mut stream: impl Write, bytes: &[u8]) {
    stream.write_all(bytes).unwrap();
}

fn read_all(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}
