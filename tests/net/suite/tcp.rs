use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
#[allow(unused_imports, reason = "parkway has these methods without the trait")]
use std::os::linux::net::TcpStreamExt;
use std::panic::{RefUnwindSafe, UnwindSafe};

use super::*;

#[test]
fn every_socket_has_the_same_traits() {
    fn socket<T>()
    where
        T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + std::fmt::Debug,
        T: AsFd + AsRawFd + FromRawFd + IntoRawFd + From<OwnedFd> + Into<OwnedFd>,
    {
    }
    socket::<TcpStream>();
    socket::<TcpListener>();
    socket::<UdpSocket>();
    socket::<unix::UnixStream>();
    socket::<unix::UnixListener>();
    socket::<unix::UnixDatagram>();
    let (listener, _) = listen();
    let incoming: net::Incoming<'_> = listener.incoming();
    assert_eq!(format!("{incoming:?}"), format!("Incoming {{ listener: {listener:?} }}"));
}

#[test]
fn accept_waits_for_a_client_on_either_ip_version() {
    run(|| {
        for host in [LOOPBACK, "[::1]:0"] {
            let listener = match TcpListener::bind(host) {
                Ok(listener) => listener,
                // A host without IPv6 must refuse std in the same way.
                Err(error) => {
                    assert_eq!(kind(std::net::TcpListener::bind(host)), error.kind());
                    continue;
                }
            };
            let (address, mut client) = (listener.local_addr().unwrap(), None);
            let connect = || client = Some(TcpStream::connect(address).unwrap());
            let (server, peer) = waiting(|| listener.accept().unwrap(), connect);
            let client = client.unwrap();
            assert_eq!(client.local_addr().unwrap(), peer);
            assert_eq!(client.peer_addr().unwrap(), address);
            let fd = server.as_raw_fd();
            let expected = format!("TcpStream {{ addr: {address}, peer: {peer}, fd: {fd} }}");
            assert_eq!(format!("{server:?}"), expected);
        }
    });
}

#[test]
fn one_write_sends_more_than_the_buffers_hold() {
    run(|| {
        let ((mut client, server), bytes) = (pair(), noise(FLOOD));
        let reader = thread::spawn(move || read_all(server));
        assert_eq!(client.write(&bytes).unwrap(), FLOOD);
        drop(client);
        assert!(reader.join().unwrap() == bytes);
    });
}

#[test]
fn vectored_calls_keep_the_order() {
    run(|| {
        let ((mut client, mut server), bytes) = (pair(), noise(FLOOD));
        assert_eq!(server.read_vectored(&mut []).unwrap(), 0);
        assert_eq!(client.write_vectored(&[]).unwrap(), 0);
        let reader = thread::spawn(move || {
            let (mut one, mut two) = ([0; 2], [0; 3]);
            let mut bufs = [&mut one[..], &mut [], &mut two].map(IoSliceMut::new);
            assert_eq!(server.read_vectored(&mut bufs).unwrap(), 5);
            [&one[..], &two, &read_all(server)].concat()
        });
        // The kernel takes 1,024 buffers at most.
        let bufs: Vec<_> = bytes.chunks(1500).map(IoSlice::new).collect();
        assert_eq!(client.write_vectored(&bufs).unwrap(), 1024 * 1500);
        drop(client);
        assert!(reader.join().unwrap() == bytes[..1024 * 1500]);
    });
}

#[test]
fn peek_waits_and_leaves_the_data() {
    run(|| {
        let ((client, server), mut buffer) = (pair(), [0; 8]);
        assert_eq!(waiting(|| server.peek(&mut buffer).unwrap(), || send(&client, b"abc")), 3);
        assert_eq!(server.peek(&mut buffer).unwrap(), 3);
        assert_eq!(read(&server).unwrap(), b"abc");
    });
}

#[test]
fn data_and_the_end_of_the_stream_arrive_together() {
    run(|| {
        let (client, server) = pair();
        let last_words = || {
            // Corked, so that one segment carries both.
            SockRef::from(&client).set_tcp_cork(true).unwrap();
            send(&client, b"bye");
            client.shutdown(Shutdown::Write).unwrap();
        };
        assert_eq!(waiting(|| read(&server).unwrap(), last_words), b"bye");
        assert_eq!(read(&server).unwrap(), b"");
        assert_eq!(read(&server).unwrap(), b"");
    });
}

#[test]
fn what_follows_urgent_data_arrives() {
    run(|| {
        let (client, server) = pair();
        let burst = || {
            client.set_nodelay(true).unwrap();
            send(&client, b"ab");
            SockRef::from(&client).send_out_of_band(b"!").unwrap();
            send(&client, b"cd");
        };
        assert_eq!(waiting(|| read(&server).unwrap(), burst), b"ab");
        assert_eq!(read(&server).unwrap(), b"cd");
    });
}

#[test]
fn a_read_that_fills_its_buffer_leaves_the_rest_readable() {
    run(|| {
        let (client, server) = pair();
        assert_eq!(waiting(|| read(&server).unwrap(), || send(&client, &[7; 130])).len(), 64);
        assert_eq!(read(&server).unwrap().len(), 64);
        assert_eq!(read(&server).unwrap().len(), 2);
    });
}

#[test]
fn nonblocking_calls_fail_at_once_and_see_new_data() {
    run(|| {
        let (client, mut server) = pair();
        assert_eq!(waiting(|| read(&server).unwrap(), || send(&client, b"a")), b"a");
        server.try_clone().unwrap().set_nonblocking(true).unwrap();
        assert_eq!(kind(read(&server)), WouldBlock);
        assert_eq!(kind(server.peek(&mut [0])), WouldBlock);
        send(&client, b"b");
        while server.peek(&mut [0]).is_err() {}
        assert_eq!(read(&server).unwrap(), b"b");

        let bytes = noise(FLOOD);
        assert!(server.write(&bytes).unwrap() < FLOOD);
        assert_eq!(kind(server.write_all(&bytes)), WouldBlock);
        server.set_nonblocking(false).unwrap();
        assert_eq!(waiting(|| read(&server).unwrap(), || send(&client, b"c")), b"c");
    });
}

#[test]
fn a_nonblocking_listener_gives_blocking_streams() {
    run(|| {
        let (listener, address) = listen();
        listener.try_clone().unwrap().set_nonblocking(true).unwrap();
        assert_eq!(kind(listener.accept()), WouldBlock);
        let client = TcpStream::connect(address).unwrap();
        let server = listener.incoming().find_map(Result::ok).unwrap();
        assert_eq!(waiting(|| read(&server).unwrap(), || send(&client, b"a")), b"a");
    });
}

#[test]
fn a_refused_connection_and_a_port_in_use() {
    run(|| {
        let (_port, address) = refusing();
        assert_eq!(kind(TcpStream::connect(address)), ConnectionRefused);
        assert_eq!(kind(TcpStream::connect_timeout(&address, Duration::MAX)), ConnectionRefused);
        let (_listener, address) = listen();
        assert_eq!(kind(TcpListener::bind(address)), AddrInUse);
    });
}

#[test]
fn options_read_back() {
    run(|| {
        let ((listener, _), (client, _server)) = (listen(), pair());
        listener.set_ttl(41).unwrap();
        client.set_ttl(42).unwrap();
        assert_eq!((listener.ttl().unwrap(), client.ttl().unwrap()), (41, 42));
        for on in [true, false] {
            client.set_nodelay(on).unwrap();
            client.set_quickack(on).unwrap();
            assert_eq!((client.nodelay().unwrap(), client.quickack().unwrap()), (on, on));
        }
        assert!(client.take_error().unwrap().is_none() && listener.take_error().unwrap().is_none());
        assert!(SockRef::from(&listener).reuse_address().unwrap());
        assert!(!SockRef::from(&client).nonblocking().unwrap());
    });
}

#[test]
fn a_socket_survives_a_trip_through_its_descriptor() {
    run(|| {
        let (client, server) = pair();
        assert_eq!(waiting(|| read(&server).unwrap(), || send(&client, b"a")), b"a");
        server.set_read_timeout(Some(MOMENT)).unwrap();
        // SAFETY: the descriptor has just been given up by its only owner.
        let server = unsafe { TcpStream::from_raw_fd(server.into_raw_fd()) };
        assert_times_out(MOMENT, || read(&server));
        server.set_read_timeout(None).unwrap();
        server.set_nonblocking(true).unwrap();
        let server = TcpStream::from(OwnedFd::from(server));
        assert_eq!(kind(read(&server)), WouldBlock);
        server.set_nonblocking(false).unwrap();
        assert_eq!(waiting(|| read(&server).unwrap(), || send(&client, b"b")), b"b");
    });
}

#[test]
fn a_short_read_of_another_protocol_is_followed_by_the_rest() {
    run(|| {
        let (sender, receiver) = unix::UnixDatagram::pair().unwrap();
        let stream = TcpStream::from(OwnedFd::from(receiver));
        let two = || [b"a", b"b"].iter().for_each(|x| assert_eq!(sender.send(*x).unwrap(), 1));
        assert_eq!(waiting(|| read(&stream).unwrap(), two), b"a");
        assert_eq!(read(&stream).unwrap(), b"b");
    });
}
