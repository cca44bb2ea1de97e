//! Unix domain sockets.

use std::os::linux::net::SocketAddrExt;

use super::unix::{SocketAddr, UnixDatagram, UnixListener, UnixStream};
use super::*;
use crate::support::{SocketPath, unique_name};

fn abstract_address() -> SocketAddr {
    SocketAddr::from_abstract_name(unique_name() + "\0tail").unwrap()
}

#[test]
fn a_stream_through_a_path() {
    run(|| {
        let (path, bytes) = (SocketPath::new(), noise(FLOOD));
        assert_eq!(kind(UnixStream::connect(&path.0)), NotFound);
        let listener = UnixListener::bind(&path.0).unwrap();
        assert_eq!(kind(UnixListener::bind(&path.0)), AddrInUse);
        let client = || {
            let mut stream = UnixStream::connect(&path.0).unwrap();
            assert_eq!(stream.peer_addr().unwrap().as_pathname(), Some(&*path.0));
            assert_eq!(stream.write(&bytes).unwrap(), FLOOD);
        };
        let server = || read_all((&listener).into_iter().next().unwrap().unwrap());
        assert!(waiting(server, client) == bytes);
        listener.try_clone().unwrap().set_nonblocking(true).unwrap();
        assert_eq!(kind(listener.accept()), WouldBlock);
    });
}

#[test]
fn paths_that_cannot_be_addresses() {
    run(|| {
        for path in ["x".repeat(200), "a\0b".into()] {
            assert_eq!(kind(UnixStream::connect(&path)), InvalidInput);
            assert_eq!(kind(UnixListener::bind(&path)), InvalidInput);
            assert_eq!(kind(UnixDatagram::unbound().unwrap().send_to(b"a", &path)), InvalidInput);
        }
    });
}

#[test]
fn connect_waits_for_room_in_the_backlog() {
    run(|| {
        let address = abstract_address();
        let listener = UnixListener::bind_addr(&address).unwrap();
        SockRef::from(&listener).listen(0).unwrap();
        let _first = UnixStream::connect_addr(&address).unwrap();
        let make_room = || assert!(listener.accept().unwrap().1.is_unnamed());
        let second = waiting(|| UnixStream::connect_addr(&address).unwrap(), make_room);
        assert_eq!(second.peer_addr().unwrap().as_abstract_name(), address.as_abstract_name());
    });
}

#[test]
fn a_stream_times_out_and_shuts_down() {
    run(|| {
        let (mut near, far) = UnixStream::pair().unwrap();
        near.set_read_timeout(Some(MOMENT)).unwrap();
        near.set_write_timeout(Some(MOMENT)).unwrap();
        assert_times_out(MOMENT, || read(&near));
        assert_times_out(MOMENT, || near.write_all(&noise(FLOOD)));
        near.set_read_timeout(None).unwrap();
        assert_eq!(waiting(|| read(&near).unwrap(), || far.shutdown(Shutdown::Both).unwrap()), b"");
        assert_eq!(kind(near.write(b"a")), BrokenPipe);
    });
}

#[test]
fn a_half_shutdown_at_either_end_wakes_a_writer() {
    run(|| {
        for is_own in [true, false] {
            let (near, far) = UnixStream::pair().unwrap();
            let (end, how) = if is_own { (&near, Shutdown::Write) } else { (&far, Shutdown::Read) };
            let write = || { &near }.write_all(&noise(FLOOD));
            assert_eq!(kind(waiting(write, || end.shutdown(how).unwrap())), BrokenPipe);
        }
        let (near, _far) = UnixDatagram::pair().unwrap();
        let send = || std::iter::repeat_with(|| near.send(&[0; 4096])).find_map(Result::err);
        let error = waiting(send, || near.shutdown(Shutdown::Write).unwrap());
        assert_eq!(error.unwrap().kind(), BrokenPipe);
    });
}

#[test]
fn a_long_write_timeout_passes_in_full() {
    run(|| {
        let ((mut near, _far), long) = (UnixStream::pair().unwrap(), Duration::from_millis(600));
        near.set_nonblocking(true).unwrap();
        while near.write(&[0; 4096]).is_ok() {}
        near.set_nonblocking(false).unwrap();
        near.set_write_timeout(Some(long)).unwrap();
        assert_times_out(long, || near.write(b"a"));
    });
}

#[test]
fn a_datagram_names_its_sender() {
    run(|| {
        let (path, other, name) = (SocketPath::new(), SocketPath::new(), abstract_address());
        let receiver = UnixDatagram::bind(&path.0).unwrap();
        for sender in
            [UnixDatagram::unbound(), UnixDatagram::bind(&other.0), UnixDatagram::bind_addr(&name)]
        {
            let sender = sender.unwrap();
            let send = || assert_eq!(sender.send_to(b"abc", &path.0).unwrap(), 3);
            let (count, from) = waiting(|| receiver.recv_from(&mut [0; 2]).unwrap(), send);
            assert_eq!(count, 2);
            assert_eq!(format!("{from:?}"), format!("{:?}", sender.local_addr().unwrap()));
        }
    });
}

#[test]
fn a_sender_waits_for_room_whether_or_not_it_is_connected() {
    run(|| {
        for connected in [true, false] {
            let (address, sender) = (abstract_address(), UnixDatagram::unbound().unwrap());
            let receiver = UnixDatagram::bind_addr(&address).unwrap();
            if connected {
                sender.connect_addr(&address).unwrap();
            }
            let send =
                || if connected { sender.send(b"a") } else { sender.send_to_addr(b"a", &address) };
            sender.set_nonblocking(true).unwrap();
            let queued = std::iter::from_fn(|| send().ok()).count();
            sender.set_nonblocking(false).unwrap();
            sender.set_write_timeout(Some(MOMENT)).unwrap();
            assert_times_out(MOMENT, send);
            sender.set_write_timeout(None).unwrap();
            let drain =
                || (0..=queued).for_each(|_| assert_eq!(receiver.recv(&mut [0]).unwrap(), 1));
            assert_eq!(waiting(send, drain).unwrap(), 1);
        }
    });
}

#[test]
fn shutdown_wakes_a_datagram_receiver() {
    run(|| {
        let (near, _far) = UnixDatagram::pair().unwrap();
        let clone = near.try_clone().unwrap();
        let stop = || clone.shutdown(Shutdown::Read).unwrap();
        assert_eq!(waiting(|| near.recv(&mut [0]).unwrap(), stop), 0);
        assert_eq!(clone.recv_from(&mut [0]).unwrap().0, 0);
        near.set_nonblocking(true).unwrap();
        assert_eq!(kind(near.recv(&mut [0])), WouldBlock);
    });
}
