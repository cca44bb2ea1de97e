//! What is set through a socket's descriptor, or through a duplicate that std holds.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use super::*;

fn duplicate(socket: &impl AsFd) -> socket2::Socket {
    socket.as_fd().try_clone_to_owned().unwrap().into()
}

#[test]
fn timeouts_count_whenever_they_are_set() {
    run(|| {
        let (mut client, server) = pair();
        let (clone, other) = (server.try_clone().unwrap(), duplicate(&server));
        assert_eq!(waiting(|| read(&server).unwrap(), || send(&client, b"a")), b"a");
        other.set_read_timeout(Some(MOMENT)).unwrap();
        for stream in [&server, &clone, &server.try_clone().unwrap()] {
            assert_times_out(MOMENT, || read(stream));
        }
        server.set_read_timeout(Some(MOMENT / 10)).unwrap();
        other.set_read_timeout(None).unwrap();
        assert_eq!(waiting(|| read(&clone).unwrap(), || send(&client, b"b")), b"b");

        SockRef::from(&client).set_write_timeout(Some(MOMENT)).unwrap();
        assert_times_out(MOMENT, || client.write_all(&noise(FLOOD)));
    });
}

#[test]
fn the_nonblocking_mode_counts() {
    run(|| {
        let (near, far) = unix::UnixStream::pair().unwrap();
        let other = socket2::Socket::from(OwnedFd::from(near.try_clone().unwrap()));
        other.set_nonblocking(true).unwrap();
        assert_eq!(kind(read(&near)), WouldBlock);
        near.set_nonblocking(true).unwrap();
        other.set_nonblocking(false).unwrap();
        assert_eq!(waiting(|| read(&near).unwrap(), || send(&far, b"a")), b"a");

        let socket = UdpSocket::bind(LOOPBACK).unwrap();
        SockRef::from(&socket).set_nonblocking(true).unwrap();
        assert_eq!(kind(socket.recv(&mut [0])), WouldBlock);
    });
}

#[test]
fn a_listener_heeds_its_descriptor_and_passes_its_timeout_on() {
    run(|| {
        let (listener, address) = listen();
        let other = duplicate(&listener);
        assert!(!other.nonblocking().unwrap());
        other.set_nonblocking(true).unwrap();
        assert_eq!(kind(listener.accept()), WouldBlock);
        listener.set_nonblocking(false).unwrap();
        other.set_read_timeout(Some(MOMENT)).unwrap();
        assert_times_out(MOMENT, || listener.accept());

        let _client = TcpStream::connect(address).unwrap();
        let server = std::iter::repeat_with(|| listener.accept()).flatten().next().unwrap().0;
        assert_times_out(MOMENT, || read(&server));
    });
}

#[test]
fn a_socket_that_does_not_listen_fails_to_accept() {
    run(|| {
        let (client, _server) = pair();
        assert_eq!(kind(TcpListener::from(OwnedFd::from(client)).accept()), InvalidInput);
    });
}

/// A read stops at the mark of urgent data, as it stops at the end of a record of kernel TLS. No
/// event tells of either.
#[test]
fn a_short_read_may_leave_more_behind() {
    run(|| {
        let (client, server) = pair();
        client.set_nodelay(true).unwrap();
        assert_eq!(waiting(|| read(&server).unwrap(), || send(&client, b"a")), b"a");
        SockRef::from(&client).send_out_of_band(b"bc!").unwrap();
        send(&client, b"de");
        while SockRef::from(&server).recv_out_of_band(&mut [MaybeUninit::uninit()]).is_err() {}
        thread::sleep(MOMENT);
        assert_eq!([read(&server).unwrap(), read(&server).unwrap()], [b"bc", b"de"]);
    });
}
