use super::*;

const SHORT: Duration = Duration::from_millis(40);

#[test]
fn a_stream_works_after_a_read_timeout() {
    run(|| {
        let (client, server) = pair();
        server.try_clone().unwrap().set_read_timeout(Some(SHORT)).unwrap();
        assert_times_out(SHORT, || read(&server));
        assert_times_out(SHORT, || server.peek(&mut [0]));
        server.set_read_timeout(Some(Duration::MAX)).unwrap();
        assert_eq!(waiting(|| read(&server).unwrap(), || send(&client, b"a")), b"a");
    });
}

#[test]
fn a_write_that_times_out_reports_what_it_sent() {
    run(|| {
        let ((mut client, server), bytes) = (pair(), noise(FLOOD));
        client.set_write_timeout(Some(MOMENT)).unwrap();
        let mut sent = 0;
        let error = loop {
            match client.write(&bytes[sent..]) {
                Ok(count) => sent += count,
                Err(error) => break error,
            }
            assert!(sent < FLOOD);
        };
        assert_eq!(error.kind(), WouldBlock);
        client.set_write_timeout(None).unwrap();
        let reader = thread::spawn(move || read_all(server));
        send(client, &bytes[sent..]);
        assert!(reader.join().unwrap() == bytes);
    });
}

#[test]
fn the_shortest_timeout_expires_but_not_on_data_that_is_there() {
    run(|| {
        let (client, server) = pair();
        client.set_nodelay(true).unwrap();
        assert_eq!(waiting(|| read(&server).unwrap(), || send(&client, b"a")), b"a");
        server.set_read_timeout(Some(Duration::from_nanos(1))).unwrap();
        assert_eq!(kind(read(&server)), WouldBlock);
        for byte in 0..20 {
            send(&client, &[byte]);
            while server.peek(&mut [0]).is_err() {}
            assert_eq!(read(&server).unwrap(), [byte]);
        }
    });
}

#[test]
fn timeouts_read_back_and_zero_is_refused() {
    run(|| {
        let (client, _server) = pair();
        assert_eq!((client.read_timeout().unwrap(), client.write_timeout().unwrap()), (None, None));
        let (one, two) = (Some(Duration::from_secs(1)), Some(Duration::from_secs(2)));
        client.set_read_timeout(one).unwrap();
        client.set_write_timeout(two).unwrap();
        assert_eq!(kind(client.set_read_timeout(Some(Duration::ZERO))), InvalidInput);
        assert_eq!(kind(client.set_write_timeout(Some(Duration::ZERO))), InvalidInput);
        assert_eq!((client.read_timeout().unwrap(), client.write_timeout().unwrap()), (one, two));
        let (_listener, address) = listen();
        assert_eq!(kind(TcpStream::connect_timeout(&address, Duration::ZERO)), InvalidInput);
    });
}

#[test]
fn timed_readers_expire_together() {
    run(|| {
        const READERS: u32 = 100;
        let ((_client, server), timeout) = (pair(), Duration::from_millis(200));
        server.set_read_timeout(Some(timeout)).unwrap();
        let start = Instant::now();
        thread::scope(|scope| {
            for _ in 0..READERS {
                scope.spawn(|| assert_times_out(timeout, || read(&server)));
            }
        });
        assert!(start.elapsed() < timeout * READERS / 2, "they took turns");
    });
}

#[test]
fn connecting_to_a_full_backlog_times_out() {
    run(|| {
        let (listener, address) = listen();
        SockRef::from(&listener).listen(0).unwrap();
        let mut connected = Vec::new();
        let error = loop {
            match TcpStream::connect_timeout(&address, SHORT) {
                Ok(stream) => connected.push(stream),
                Err(error) => break error,
            }
            assert!(connected.len() < 100);
        };
        assert_eq!(error.kind(), TimedOut);
    });
}

#[test]
fn a_connection_that_has_to_wait_is_made_or_refused() {
    run(|| {
        thread::scope(|scope| {
            for refuse in [false, true] {
                scope.spawn(move || {
                    let (listener, address) = listen();
                    SockRef::from(&listener).listen(0).unwrap();
                    let _first = TcpStream::connect(address).unwrap();
                    // The kernel asks again after a second.
                    let make_room = || match refuse {
                        true => SockRef::from(&listener).shutdown(Shutdown::Both).unwrap(),
                        false => drop(listener.accept().unwrap()),
                    };
                    let outcome = waiting(|| TcpStream::connect(address), make_room);
                    let outcome = outcome.and_then(|s| s.peer_addr()).map_err(|e| e.kind());
                    assert_eq!(outcome, if refuse { Err(ConnectionRefused) } else { Ok(address) });
                });
            }
        });
    });
}

#[test]
fn a_listeners_timeout_bounds_accept_and_is_inherited() {
    run(|| {
        let listener = std::net::TcpListener::bind(LOOPBACK).unwrap();
        SockRef::from(&listener).set_read_timeout(Some(SHORT)).unwrap();
        let listener = TcpListener::from(std::os::fd::OwnedFd::from(listener));
        assert_times_out(SHORT, || listener.accept());
        let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let server = listener.incoming().find_map(Result::ok).unwrap();
        assert_times_out(SHORT, || read(&server));
    });
}
