//! Sockets among carriers, runtimes and OS threads.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parkway::net::{TcpStream, ToSocketAddrs, UdpSocket};
use parkway::{Runtime, thread};

use crate::bounded::{on_carriers, on_os_thread};
use crate::support::{LOOPBACK, tcp_pair, until_parked};

fn runtime() -> Runtime {
    Runtime::builder().carriers(1).build().unwrap()
}

fn read_byte(mut stream: &TcpStream) -> u8 {
    let mut byte = [0];
    stream.read_exact(&mut byte).unwrap();
    byte[0]
}

/// A connection whose far end is an OS thread that sends each byte back.
fn echoed() -> TcpStream {
    let (client, server) = tcp_pair();
    let server = std::net::TcpStream::from(server);
    std::thread::spawn(move || std::io::copy(&mut &server, &mut &server));
    client
}

fn converse(mut stream: &TcpStream) {
    for byte in 0..50 {
        stream.write_all(&[byte]).unwrap();
        let mut reply = [0; 8];
        assert_eq!((stream.read(&mut reply).unwrap(), reply[0]), (1, byte));
    }
}

#[test]
fn a_socket_outlives_its_runtime() {
    on_os_thread(|| {
        let stream = runtime().run(|| Some(echoed()).inspect(converse).unwrap());
        converse(&stream);
        runtime().run(|| converse(&stream));
        converse(&stream);
    });
}

#[test]
fn a_waiter_outlasts_another_runtime_that_used_its_socket() {
    on_os_thread(|| {
        let (mut client, server) = tcp_pair();
        let (server, runtimes) = (Arc::new(server), [runtime(), runtime()]);
        let [stays, leaves] = runtimes.each_ref().map(|runtime| {
            let server = server.clone();
            let reader = runtime.spawn(move || (&*server).read(&mut [0]).ok());
            until_parked(reader.thread());
            reader
        });
        leaves.thread().interrupt();
        assert_eq!(leaves.join().unwrap(), None);
        let [_kept, dropped] = runtimes;
        drop(dropped);
        client.write_all(b"a").unwrap();
        assert_eq!(stays.join().unwrap(), Some(1));
    });
}

#[test]
fn a_reader_does_not_depend_on_a_busy_carrier_that_read_before() {
    on_os_thread(|| {
        let (stream, first, second) = (echoed(), runtime(), runtime());
        first
            .run(|| {
                converse(&stream);
                // This blocks the first runtime's only carrier.
                std::thread::scope(|scope| scope.spawn(|| second.run(|| converse(&stream))).join())
            })
            .unwrap();
    });
}

#[test]
fn a_pinned_thread_can_use_a_socket() {
    on_carriers(1, || {
        let stream = echoed();
        converse(&stream);
        parkway::pinned(|| converse(&stream));
        converse(&stream);
    });
}

#[test]
fn a_socket_that_is_always_ready_lets_others_run() {
    on_carriers(1, || {
        let ((mut client, server), done) = (tcp_pair(), AtomicBool::new(false));
        let socket = UdpSocket::bind(LOOPBACK).unwrap();
        socket.send_to(b"a", socket.local_addr().unwrap()).unwrap();
        thread::scope(|scope| {
            let reader = scope.spawn(|| done.store(read_byte(&server) == 7, Relaxed));
            until_parked(reader.thread());
            client.write_all(&[7]).unwrap();
            while !done.load(Relaxed) {
                assert_eq!(socket.peek(&mut [0]).unwrap(), 1);
            }
        });
    });
}

#[test]
fn only_names_are_resolved_off_the_carrier_and_not_behind_the_blocking_pool() {
    on_os_thread(|| {
        let builder = Runtime::builder().carriers(1).roaming(false).max_blocking_threads(1);
        builder.build().unwrap().run(|| {
            let (release, gate) = std::sync::mpsc::channel::<()>();
            let hog = thread::spawn(move || parkway::blocking(move || gate.recv()));
            until_parked(hog.thread());
            let witness = thread::spawn(|| ());
            assert_eq!("127.0.0.1:80".to_socket_addrs().unwrap().count(), 1);
            assert_eq!(("::1", 80).to_socket_addrs().unwrap().count(), 1);

            assert!(!witness.is_finished());
            assert!("localhost:80".to_socket_addrs().unwrap().count() > 0);
            assert!(witness.is_finished());
            release.send(()).unwrap();
        });
    });
}
