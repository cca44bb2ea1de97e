//! Interrupts, resets and unparks against a thread in a socket call.

use std::io::{self, ErrorKind, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::time::Duration;

use parkway::io::{Interest, Pollable, wait_ready};
use parkway::net::unix::{SocketAddr, UnixListener, UnixStream};
use parkway::net::{TcpListener, TcpStream, UdpSocket};
use parkway::thread::{self, Interrupted};
use socket2::SockRef;

use crate::bounded::on_carriers;
use crate::support::*;

fn is_interrupted(error: io::Error) -> bool {
    error.kind() == ErrorKind::Other && error.get_ref().is_some_and(|e| e.is::<Interrupted>())
}

#[track_caller]
fn assert_interruptible<T>(call: impl FnOnce() -> io::Result<T> + Send) {
    let error = thread::scope(|scope| {
        let waiter = scope.spawn(|| call().err());
        until_parked(waiter.thread());
        waiter.thread().interrupt();
        waiter.join().unwrap()
    });
    assert!(error.is_some_and(is_interrupted));
}

#[test]
fn every_wait_can_be_interrupted() {
    on_carriers(2, || {
        let (client, _server) = tcp_pair();
        shrink_buffers(&client);
        assert_interruptible(|| (&client).read_exact(&mut [0]));
        assert_interruptible(|| (&client).write_all(&vec![0; 8 * FLOOD]));
        assert_interruptible(|| UdpSocket::bind(LOOPBACK)?.recv_from(&mut [0]));

        let listener = TcpListener::bind(LOOPBACK).unwrap();
        assert_interruptible(|| listener.accept());
        SockRef::from(&listener).listen(0).unwrap();
        let _queued = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert_interruptible(|| TcpStream::connect(listener.local_addr()?));

        let address = SocketAddr::from_abstract_name(unique_name()).unwrap();
        let listener = UnixListener::bind_addr(&address).unwrap();
        SockRef::from(&listener).listen(0).unwrap();
        let _queued = UnixStream::connect_addr(&address).unwrap();
        assert_interruptible(|| UnixStream::connect_addr(&address));

        let (reader, _writer) = io::pipe().unwrap();
        assert_interruptible(|| wait_ready(&reader, Interest::Read, None));
        assert_interruptible(|| Pollable::new(&reader)?.read(&mut [0]));
    });
}

#[test]
fn an_interrupt_fails_calls_that_need_not_wait_and_loses_no_data() {
    on_carriers(1, || {
        let (mut client, mut server) = tcp_pair();
        client.write_all(b"a").unwrap();
        thread::current().interrupt();
        assert!(is_interrupted(server.read(&mut [0]).unwrap_err()));
        assert!(is_interrupted(client.write(b"b").unwrap_err()));
        drop(client);
        assert_eq!(thread::uninterruptible(|| io::read_to_string(server)).unwrap(), "a");
    });
}

#[test]
fn an_interrupted_write_reports_what_it_sent() {
    on_carriers(1, || {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        let writer = thread::spawn(move || near.write(&vec![0; FLOOD]).unwrap());
        until_parked(writer.thread());
        writer.thread().interrupt();
        let sent = writer.join().unwrap();
        assert!(sent < FLOOD);
        assert_eq!(far.read_to_end(&mut Vec::new()).unwrap(), sent);
    });
}

#[test]
fn a_reset_that_cuts_a_write_short_is_left_for_the_next_call() {
    on_carriers(1, || {
        let (client, server) = tcp_pair();
        [&client, &server].into_iter().for_each(shrink_buffers);
        SockRef::from(&server).set_linger(Some(Duration::ZERO)).unwrap();
        thread::scope(|scope| {
            let writer = scope.spawn(|| (&client).write(&noise(FLOOD)).unwrap());
            until_parked(writer.thread());
            drop(server);
            assert!(writer.join().unwrap() < FLOOD);
        });
        assert_eq!(kind((&client).read(&mut [0])), ErrorKind::ConnectionReset);
    });
}

#[test]
fn a_read_neither_ends_for_an_unpark_nor_takes_its_permit() {
    on_carriers(1, || {
        let (mut client, mut server) = tcp_pair();
        let reader = thread::spawn(move || {
            let count = server.read(&mut [0]).unwrap();
            thread::park();
            count
        });
        until_parked(reader.thread());
        reader.thread().unpark();
        thread::sleep(Duration::from_millis(1));
        client.write_all(b"a").unwrap();
        assert_eq!(reader.join().unwrap(), 1);
    });
}
