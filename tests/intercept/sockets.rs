//! `std::net`, `std::os::unix::net` and the flags that only libc offers.

use std::io::{ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixDatagram, UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, thread};

use libc::{EAGAIN, ECONNRESET, MSG_WAITALL};
use socket2::{Domain, SockRef, Socket, Type};

use crate::stage::{Stage, TIMEOUT, errno, fill, listener, pattern, roam, tcp_pair};

cases! {
    read_and_peek whole_write vectored read_timeout write_timeout wait_for_all
    all_is_cut_short reset_in_a_write accept accept_errors connect connect_timeouts datagrams
    shutdown unix_backlog unix_datagram_without_room messages unix_write_timeout_restarts
    unix_half_shutdown negative_timeout all_stops_at_descriptors all_stops_at_urgent_data
    bad_pointers
}

/// More than any socket's buffers hold.
const LARGE: usize = 12 << 20;

fn read_all(mut from: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes).unwrap();
    bytes
}

fn read_and_peek(stage: Stage) {
    let ((mut near, mut far), mut buf) = (tcp_pair(), [0; 8]);
    let far = stage.later(move || far.write_all(b"abc").map(|()| far).unwrap());
    assert_eq!((near.peek(&mut buf).unwrap(), near.read(&mut buf).unwrap()), (3, 3));
    assert_eq!(&buf[..3], b"abc");
    let far = far.join().unwrap();
    stage.later(move || drop(far));
    assert_eq!(near.read(&mut buf).unwrap(), 0);
}

fn whole_write(stage: Stage) {
    let ((mut near, far), bytes) = (tcp_pair(), pattern(LARGE));
    let reader = stage.later(move || read_all(far));
    assert_eq!(near.write(&bytes).unwrap(), LARGE);
    drop(near);
    assert!(reader.join().unwrap() == bytes);
}

fn vectored(stage: Stage) {
    let ((mut near, mut far), bytes) = (UnixStream::pair().unwrap(), pattern(2 << 20));
    let (mut head, mut tail) = ([0; 2], [0; 8]);
    assert_eq!(near.read_vectored(&mut [IoSliceMut::new(&mut [])]).unwrap(), 0);
    let far = stage.later(move || far.write_all(b"abcde").map(|()| far).unwrap());
    let count = near.read_vectored(&mut [IoSliceMut::new(&mut head), IoSliceMut::new(&mut tail)]);
    assert_eq!((count.unwrap(), &head, &tail[..3]), (5, b"ab", &b"cde"[..]));

    let far = far.join().unwrap();
    let reader = stage.later(move || read_all(far));
    let pieces: Vec<IoSlice> =
        bytes.chunks(300_001).flat_map(|piece| [piece, &[]]).map(IoSlice::new).collect();
    assert_eq!(near.write_vectored(&pieces).unwrap(), bytes.len());
    drop(near);
    assert!(reader.join().unwrap() == bytes);
}

fn read_timeout(stage: Stage) {
    let ((mut near, mut far), mut buf) = (tcp_pair(), [0; 8]);
    near.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(errno(stage.timed(|| near.read(&mut buf))), EAGAIN);
    near.set_read_timeout(Some(Duration::MAX)).unwrap();
    stage.later(move || far.write_all(b"x"));
    assert_eq!(near.read(&mut buf).unwrap(), 1);
}

fn write_timeout(stage: Stage) {
    let ((mut near, far), bytes) = (UnixStream::pair().unwrap(), pattern(LARGE));
    near.set_write_timeout(Some(TIMEOUT)).unwrap();
    let sent: usize = stage.timed(|| near.write(&bytes)).unwrap();
    assert_eq!(errno(stage.timed(|| near.write(&bytes))), EAGAIN);
    drop(near);
    assert!(sent > 0 && read_all(far) == bytes[..sent]);
}

/// The reader takes longer than the timeout in all, and a hundredth of it at a time.
fn unix_write_timeout_restarts(stage: Stage) {
    const LIMIT: Duration = Duration::from_secs(2);
    const PIECE: usize = 64 << 10;
    let ((mut near, mut far), bytes) = (UnixStream::pair().unwrap(), pattern(120 * PIECE));
    near.set_write_timeout(Some(LIMIT)).unwrap();
    stage.later(move || {
        while far.read_exact(&mut vec![0; PIECE]).is_ok() {
            thread::sleep(LIMIT / 100);
        }
    });
    assert_eq!(near.write(&bytes).unwrap(), bytes.len());
}

fn recv_all(socket: &impl AsRawFd, buf: &mut [u8]) -> std::io::Result<usize> {
    c!(recv(socket.as_raw_fd(), buf.as_mut_ptr().cast(), buf.len(), MSG_WAITALL))
}

fn wait_for_all(stage: Stage) {
    let ((near, mut far), mut buf) = (tcp_pair(), [0; 6]);
    far.write_all(b"ab").unwrap();
    stage.later(move || far.write_all(b"cdefg"));
    assert_eq!((recv_all(&near, &mut buf).unwrap(), &buf), (6, b"abcdef"));
    assert_eq!((recv_all(&near, &mut buf).unwrap(), buf[0]), (1, b'g'));

    let (near, far) = UnixDatagram::pair().unwrap();
    stage.later(move || far.send(b"ab").and_then(|_| far.send(b"cd")));
    assert_eq!(recv_all(&near, &mut buf).unwrap(), 2);
}

fn negative_timeout(stage: Stage) {
    let ((mut near, mut far), never) = (tcp_pair(), libc::timeval { tv_sec: -1, tv_usec: 0 });
    let (time, size) = ((&raw const never).cast(), size_of_val(&never) as _);
    c!(setsockopt(near.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVTIMEO, time, size)).unwrap();
    assert_eq!(errno(near.try_clone().unwrap().read(&mut [0])), EAGAIN);
    near.set_read_timeout(None).unwrap();
    stage.later(move || far.write_all(b"!"));
    assert_eq!(near.read(&mut [0]).unwrap(), 1);
}

fn all_stops_at_descriptors(stage: Stage) {
    let ((near, mut far), mut buf) = (UnixStream::pair().unwrap(), [0; 6]);
    far.write_all(b"ab").unwrap();
    stage.later(move || {
        pass(&far, &mut [1, 2], Some(2));
        far.write_all(b"ef")
    });
    assert_eq!(recv_all(&near, &mut buf).unwrap(), 4);
    assert_eq!(recv_all(&near, &mut buf).unwrap(), 2);
}

fn all_stops_at_urgent_data(stage: Stage) {
    let ((near, mut far), mut buf) = (tcp_pair(), [0; 6]);
    far.write_all(b"ab").unwrap();
    stage
        .later(move || SockRef::from(&far).send_out_of_band(b"c!").and_then(|_| far.write(b"def")));
    assert_eq!(recv_all(&near, &mut buf).unwrap(), 3);
}

fn bad_pointers(_: Stage) {
    let ((near, _far), bad) = (tcp_pair(), 0x1000 as *mut u8);
    let fd = near.as_raw_fd();
    let results = [
        c!(readv(fd, bad.cast(), 1)),
        c!(writev(fd, bad.cast(), 1)),
        c!(recvmsg(fd, bad.cast(), MSG_WAITALL)),
        c!(sendmsg(fd, bad.cast(), 0)),
    ];
    assert_eq!(results.map(errno), [libc::EFAULT; 4]);
}

fn reset(stream: TcpStream) {
    SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
}

fn all_is_cut_short(stage: Stage) {
    let ((mut near, mut far), mut buf) = (tcp_pair(), [0; 6]);
    far.set_nodelay(true).unwrap();
    far.write_all(b"ab").unwrap();
    near.peek(&mut buf).unwrap();
    near.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(stage.timed(|| recv_all(&near, &mut buf)).unwrap(), 2);
    near.set_read_timeout(None).unwrap();
    far.write_all(b"cde").unwrap();
    stage.later(move || reset(far));
    assert_eq!(recv_all(&near, &mut buf).unwrap(), 3);
    assert_eq!(errno(near.read(&mut buf)), ECONNRESET);
}

fn reset_in_a_write(stage: Stage) {
    let ((mut near, far), bytes) = (tcp_pair(), pattern(LARGE));
    stage.later(move || {
        far.peek(&mut [0]).unwrap();
        reset(far);
    });
    assert!((1..LARGE).contains(&near.write(&bytes).unwrap()));
    assert_eq!(errno(near.write(&bytes)), ECONNRESET);
    assert_eq!(errno(near.write(&bytes)), libc::EPIPE);
}

fn accept(stage: Stage) {
    let listener = listener();
    let (address, options) = (listener.local_addr().unwrap(), SockRef::from(&listener));
    let client = stage.later(move || TcpStream::connect(address).unwrap());
    let (stream, peer) = listener.accept().unwrap();
    assert_eq!(peer, client.join().unwrap().local_addr().unwrap());
    assert!(!SockRef::from(&stream).nonblocking().unwrap() && !options.nonblocking().unwrap());

    options.set_read_timeout(Some(TIMEOUT)).unwrap();
    let accept = || c!(accept(listener.as_raw_fd(), ptr::null_mut(), ptr::null_mut()));
    assert_eq!(errno(stage.timed(accept)), EAGAIN);
    listener.set_nonblocking(true).unwrap();
    assert_eq!(errno(listener.accept()), EAGAIN);
}

fn accept_errors(stage: Stage) {
    let (near, _far) = tcp_pair();
    assert_eq!(errno(SockRef::from(&near).accept()), libc::EINVAL);
    let listener = listener();
    let theirs = listener.try_clone().unwrap();
    stage.later(move || SockRef::from(&theirs).shutdown(Shutdown::Both));
    assert_eq!(errno(listener.accept()), libc::EINVAL);
}

/// A listener that answers nobody until its queue has been emptied.
fn full_listener() -> (TcpListener, TcpStream) {
    let listener = listener();
    SockRef::from(&listener).listen(0).unwrap();
    let queued = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut entry = libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    c!(poll(&mut entry, 1, -1)).unwrap();
    (listener, queued)
}

fn connect(stage: Stage) {
    let (listener, _queued) = full_listener();
    let address = listener.local_addr().unwrap().into();
    let socket = Arc::new(Socket::new(Domain::IPV4, Type::STREAM, None).unwrap());
    let theirs = socket.clone();
    let watcher = stage.later(move || (theirs.nonblocking().unwrap(), listener.accept(), listener));
    socket.connect(&address).unwrap();
    assert!(!watcher.join().unwrap().0 && !socket.nonblocking().unwrap());
    assert_eq!(errno(socket.connect(&address)), libc::EISCONN);

    // Bound, so that the port is nobody else's, but not listening.
    let deaf = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    deaf.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = deaf.local_addr().unwrap().as_socket().unwrap();
    assert_eq!(errno(TcpStream::connect(address)), libc::ECONNREFUSED);
}

fn connect_timeouts(stage: Stage) {
    let (listener, _queued) = full_listener();
    let address = listener.local_addr().unwrap();
    let error = stage.timed(|| TcpStream::connect_timeout(&address, TIMEOUT)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_write_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(errno(stage.timed(|| socket.connect(&address.into()))), libc::EINPROGRESS);
    assert_eq!(errno(stage.timed(|| socket.connect(&address.into()))), libc::EALREADY);
}

/// The kernel tells the second to ask `EISCONN`, as it tells the first with vsock and SCTP.
#[test]
fn a_connection_that_is_made_during_the_wait_is_a_success() {
    roam(1, || {
        let (listener, _queued) = full_listener();
        let address = listener.local_addr().unwrap();
        let socket = Arc::new(Socket::new(Domain::IPV4, Type::STREAM, None).unwrap());
        let callers = [socket.clone(), socket].map(|socket| {
            let caller = parkway::thread::spawn(move || socket.connect(&address.into()));
            while caller.thread().state() != parkway::thread::State::Parked {
                thread::yield_now();
            }
            caller
        });
        SockRef::from(&listener).listen(8).unwrap();
        callers.into_iter().for_each(|caller| caller.join().unwrap().unwrap());
    });
}

fn datagrams(stage: Stage) {
    let [near, far] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let (to, from, mut buf) = (near.local_addr().unwrap(), far.local_addr().unwrap(), [0; 4]);
    stage.later(move || far.send_to(b"", to).and_then(|_| far.send_to(b"too long", to)));
    assert_eq!(near.recv_from(&mut buf).unwrap(), (0, from));
    assert_eq!((near.recv(&mut buf).unwrap(), &buf), (4, b"too "));
}

fn shutdown(stage: Stage) {
    let ((mut near, _far), mut buf) = (tcp_pair(), [0; 4]);
    let theirs = near.try_clone().unwrap();
    stage.later(move || theirs.shutdown(Shutdown::Read));
    assert_eq!(near.read(&mut buf).unwrap(), 0);

    let (near, _far) = UnixDatagram::pair().unwrap();
    let theirs = near.try_clone().unwrap();
    stage.later(move || theirs.shutdown(Shutdown::Read));
    assert_eq!(near.recv(&mut buf).unwrap(), 0);
}

fn unix_half_shutdown(stage: Stage) {
    for how in [Shutdown::Write, Shutdown::Read] {
        let (mut near, far) = UnixStream::pair().unwrap();
        let end = if how == Shutdown::Write { &near } else { &far }.try_clone().unwrap();
        fill(&near);
        stage.later(move || end.shutdown(how));
        assert_eq!(errno(near.write(b"!")), libc::EPIPE);
    }
}

fn unused_name() -> unix::SocketAddr {
    let name = format!("parkway-{}-{:?}", std::process::id(), thread::current().id());
    unix::SocketAddr::from_abstract_name(name).unwrap()
}

fn unix_backlog(stage: Stage) {
    let name = unused_name();
    let listener = UnixListener::bind_addr(&name).unwrap();
    SockRef::from(&listener).listen(0).unwrap();
    let _queued = UnixStream::connect_addr(&name).unwrap();
    stage.later(move || listener.accept().and_then(|_| listener.accept()?.0.write(b"second")));
    assert_eq!(read_all(UnixStream::connect_addr(&name).unwrap()), b"second");
}

fn unix_datagram_without_room(stage: Stage) {
    let (name, sender) = (unused_name(), UnixDatagram::unbound().unwrap());
    let receiver = UnixDatagram::bind_addr(&name).unwrap();
    sender.set_nonblocking(true).unwrap();
    let queued = (0..).take_while(|_| sender.send_to_addr(b"early", &name).is_ok()).count();
    sender.set_nonblocking(false).unwrap();
    let sizes = stage.later(move || {
        (0..=queued).map(|_| receiver.recv(&mut [0; 8]).unwrap()).collect::<Vec<usize>>()
    });
    assert_eq!(sender.send_to_addr(b"late", &name).unwrap(), 4);
    assert_eq!(sizes.join().unwrap().last(), Some(&4));
}

/// Sends bytes with a descriptor, or without one receives, and says whether one came.
fn pass(socket: &UnixStream, bytes: &mut [u8], fd: Option<i32>) -> (usize, bool) {
    #[repr(C)]
    struct Rights(libc::cmsghdr, [i32; 2]);

    let cmsg_len = size_of::<libc::cmsghdr>() + 4;
    let (cmsg_level, cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    let mut rights =
        Rights(libc::cmsghdr { cmsg_len, cmsg_level, cmsg_type }, [fd.unwrap_or(-1); 2]);
    let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: all zeroes is a header of nothing.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (&mut buffer, 1);
    (message.msg_control, message.msg_controllen) = ((&raw mut rights).cast(), cmsg_len + 4);
    let count = match fd {
        Some(_) => c!(sendmsg(socket.as_raw_fd(), &message, 0)),
        None => c!(recvmsg(socket.as_raw_fd(), &mut message, 0)),
    };
    (count.unwrap(), fd.is_none() && c!(close(rights.1[0])).is_ok())
}

/// A descriptor that is sent with a long message arrives once.
fn messages(stage: Stage) {
    let ((near, far), mut bytes) = (UnixStream::pair().unwrap(), pattern(1 << 20));
    let echo = stage.later(move || {
        let (mut total, mut descriptors) = (0, 0);
        while total < 1 << 20 {
            let (count, has_one) = pass(&far, &mut [0; 1 << 16], None);
            (total, descriptors) = (total + count, descriptors + usize::from(has_one));
        }
        (far, descriptors)
    });
    assert_eq!(pass(&near, &mut bytes, Some(2)).0, 1 << 20);
    let (far, descriptors) = echo.join().unwrap();
    assert_eq!(descriptors, 1);
    stage.later(move || pass(&far, &mut [1], Some(2)));
    assert_eq!(pass(&near, &mut bytes, None), (1, true));
}

#[test]
fn a_reader_and_a_writer_share_a_socket() {
    roam(1, || {
        let ((near, far), bytes) = (tcp_pair(), pattern(LARGE));
        parkway::thread::scope(|scope| {
            scope.spawn(move || std::io::copy(&mut &far, &mut &far).unwrap());
            scope.spawn(|| (&near).write_all(&bytes).and_then(|()| near.shutdown(Shutdown::Write)));
            assert!(read_all(&near) == bytes);
        });
    });
}

#[test]
fn acceptors_that_lose_keep_parking() {
    roam(2, || {
        let listener = listener();
        parkway::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    while let Ok((mut stream, _)) = listener.accept() {
                        stream.write_all(b"hello").unwrap();
                    }
                });
            }
            for _ in 0..200 {
                let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                assert_eq!(read_all(stream), b"hello");
            }
            let ticker = Stage::Roaming.later(|| ());
            ticker.join().unwrap();
            SockRef::from(&listener).shutdown(Shutdown::Both).unwrap();
        });
    });
}
