//! Sockets that change hands between std and parkway.

use std::io::{ErrorKind::WouldBlock, Read, Write};
use std::net;

use parkway::net::TcpListener;
use parkway::thread;
use socket2::SockRef;

use crate::support::{
    LOOPBACK, MOMENT, assert_times_out, everywhere, kind, tcp_pair, until_parked,
};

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
fn a_listener_is_always_seen_in_its_users_mode() {
    let is_nonblocking = |listener: TcpListener| {
        SockRef::from(&net::TcpListener::from(listener)).nonblocking().unwrap()
    };
    let listener = TcpListener::bind(LOOPBACK).unwrap();
    assert!(!is_nonblocking(listener.try_clone().unwrap()));
    assert!(!is_nonblocking(listener));

    let listener = TcpListener::bind(LOOPBACK).unwrap();
    listener.set_nonblocking(true).unwrap();
    assert_eq!(kind(net::TcpListener::from(listener).accept()), WouldBlock);
}

#[test]
fn converting_a_listener_leaves_its_flag_and_it_parks_either_way() {
    everywhere(|| {
        for was_nonblocking in [false, true] {
            let original = net::TcpListener::bind(LOOPBACK).unwrap();
            original.set_nonblocking(was_nonblocking).unwrap();
            let listener = TcpListener::from(original.try_clone().unwrap());
            let acceptor = thread::spawn(move || listener.accept().map(|_| listener).unwrap());
            until_parked(acceptor.thread());
            assert_eq!(SockRef::from(&original).nonblocking().unwrap(), was_nonblocking);
            let _client = net::TcpStream::connect(original.local_addr().unwrap()).unwrap();
            let listener = acceptor.join().unwrap();
            listener.set_nonblocking(true).unwrap();
            assert_eq!([kind(listener.accept()), kind(original.accept())], [WouldBlock; 2]);
        }
    });
}
