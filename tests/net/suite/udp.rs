use std::net::Ipv4Addr;

use super::*;

fn bind() -> (UdpSocket, SocketAddr) {
    let socket = UdpSocket::bind(LOOPBACK).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

#[test]
fn datagrams_keep_their_bounds_and_their_sender() {
    run(|| {
        let ((sender, from), (receiver, to), mut buffer) = (bind(), bind(), [0; 4]);
        let three = || {
            for datagram in [&b"ab"[..], b"", b"too long"] {
                assert_eq!(sender.send_to(datagram, to).unwrap(), datagram.len());
            }
        };
        assert_eq!(waiting(|| receiver.peek_from(&mut buffer).unwrap(), three), (2, from));
        assert_eq!(receiver.recv_from(&mut buffer).unwrap(), (2, from));
        assert_eq!(receiver.try_clone().unwrap().recv(&mut buffer).unwrap(), 0);
        assert_eq!(receiver.peek(&mut buffer).unwrap(), 4);
        assert_eq!((receiver.recv(&mut buffer).unwrap(), &buffer), (4, b"too "));
        receiver.set_read_timeout(Some(MOMENT)).unwrap();
        assert_times_out(MOMENT, || receiver.recv_from(&mut buffer));
        receiver.set_read_timeout(None).unwrap();
        receiver.set_nonblocking(true).unwrap();
        assert_eq!(kind(receiver.recv(&mut buffer)), WouldBlock);
    });
}

#[test]
fn a_refusal_wakes_a_receiver() {
    run(|| {
        let ((socket, _), (deaf, to)) = (bind(), bind());
        assert_eq!(kind(socket.peer_addr()), NotConnected);
        // It hears only itself, so the kernel refuses all others.
        deaf.connect(to).unwrap();
        socket.connect(to).unwrap();
        assert_eq!(socket.peer_addr().unwrap(), to);
        let knock = || assert_eq!(socket.send(b"a").unwrap(), 1);
        assert_eq!(kind(waiting(|| socket.recv(&mut [0]), knock)), ConnectionRefused);
    });
}

#[test]
fn shutdown_wakes_a_receiver() {
    run(|| {
        let (socket, address) = bind();
        socket.connect(address).unwrap();
        let stop = || SockRef::from(&socket).shutdown(Shutdown::Read).unwrap();
        assert_eq!(waiting(|| socket.recv(&mut [0]).unwrap(), stop), 0);
        assert_eq!(kind(socket.recv_from(&mut [0])), InvalidInput);
    });
}

#[test]
fn sends_that_cannot_work() {
    run(|| {
        let (socket, address) = bind();
        assert_eq!(socket.send(b"a").unwrap_err().raw_os_error(), Some(libc::EDESTADDRREQ));
        assert_eq!(kind(socket.send_to(b"a", &[][..])), InvalidInput);
        let error = socket.send_to(&vec![0; 1 << 16], address).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EMSGSIZE));
    });
}

#[test]
fn options_read_back() {
    run(|| {
        let (socket, _) = bind();
        for on in [true, false] {
            socket.set_broadcast(on).unwrap();
            socket.set_multicast_loop_v4(!on).unwrap();
            assert_eq!(socket.broadcast().unwrap(), on);
            assert_eq!(socket.multicast_loop_v4().unwrap(), !on);
        }
        socket.set_ttl(7).unwrap();
        socket.set_multicast_ttl_v4(8).unwrap();
        assert_eq!((socket.ttl().unwrap(), socket.multicast_ttl_v4().unwrap()), (7, 8));
        let (group, interface) = (Ipv4Addr::new(239, 255, 0, 1), Ipv4Addr::LOCALHOST);
        socket.join_multicast_v4(&group, &interface).unwrap();
        socket.leave_multicast_v4(&group, &interface).unwrap();
        assert_eq!(kind(socket.leave_multicast_v4(&group, &interface)), AddrNotAvailable);
    });
}
