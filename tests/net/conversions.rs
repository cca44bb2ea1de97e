//! Sockets that change hands between std and parkway.

use std::io::{ErrorKind::WouldBlock, Read, Write};
use std::net;

use parkway::net::TcpListener;
use parkway::thread;
use socket2::SockRef;

use crate::support::{LOOPBACK, MOMENT, assert_times_out, everywhere, kind, tcp_pair};

#[test]
fn a_std_duplicate_of_a_stream_still_blocks() {
    everywhere(|| {
        let (client, mut server) = tcp_pair();
        server.set_read_timeout(Some(MOMENT)).unwrap();
        let mut duplicate = net::TcpStream::from(server.try_clone().unwrap());
        assert_times_out(MOMENT, || server.read(&mut [0]));
        assert!(!SockRef::from(&duplicate).nonblocking().unwrap());
        duplicate.write_all(b"a").unwrap();
        assert_eq!(client.peek(&mut [0; 2]).unwrap(), 1);
    });
}

#[test]
fn every_converted_duplicate_of_a_listener_parks() {
    everywhere(|| {
        let original = net::TcpListener::bind(LOOPBACK).unwrap();
        let acceptors = [(); 2].map(|()| {
            let listener = TcpListener::from(original.try_clone().unwrap());
            thread::spawn(move || listener.accept().unwrap())
        });
        thread::sleep(MOMENT);
        let address = original.local_addr().unwrap();
        let _clients = [(); 2].map(|()| net::TcpStream::connect(address).unwrap());
        for acceptor in acceptors {
            assert_eq!(acceptor.join().unwrap().0.local_addr().unwrap(), address);
        }
    });
}

#[test]
fn a_listener_goes_back_in_its_users_mode_once_no_clone_is_left() {
    let is_nonblocking = |listener: TcpListener| {
        SockRef::from(&net::TcpListener::from(listener)).nonblocking().unwrap()
    };
    let listener = TcpListener::bind(LOOPBACK).unwrap();
    assert!(is_nonblocking(listener.try_clone().unwrap()));
    assert!(!is_nonblocking(listener));

    let listener = TcpListener::bind(LOOPBACK).unwrap();
    listener.set_nonblocking(true).unwrap();
    assert_eq!(kind(net::TcpListener::from(listener).accept()), WouldBlock);
}
