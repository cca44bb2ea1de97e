//! Several threads on one socket, and what ends their waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

/// Has one thread wait to read and one to write, and returns how each ended after `cause`.
fn both_directions(
    stream: &TcpStream,
    cause: impl FnOnce(),
) -> (io::Result<Vec<u8>>, io::Result<()>) {
    thread::scope(|scope| {
        let reader = scope.spawn(|| read(stream));
        let writer = scope.spawn(|| { stream }.write_all(&noise(FLOOD)));
        thread::sleep(MOMENT);
        cause();
        (reader.join().unwrap(), writer.join().unwrap())
    })
}

#[test]
fn shutdown_wakes_a_reader_and_a_writer() {
    run(|| {
        let (client, _server) = pair();
        let clone = client.try_clone().unwrap();
        let (read, written) = both_directions(&client, || clone.shutdown(Shutdown::Both).unwrap());
        assert_eq!((read.unwrap(), kind(written)), (vec![], BrokenPipe));
    });
}

#[test]
fn shutting_one_direction_leaves_the_other() {
    run(|| {
        let (client, server) = pair();
        let stop = || client.shutdown(Shutdown::Read).unwrap();
        assert_eq!(waiting(|| read(&client).unwrap(), stop), b"");
        send(&client, b"a");
        assert_eq!(read(&server).unwrap(), b"a");
    });
}

#[test]
fn a_reset_wakes_a_reader_and_a_writer() {
    run(|| {
        let (client, server) = pair();
        SockRef::from(&server).set_linger(Some(Duration::ZERO)).unwrap();
        let (read, written) = both_directions(&client, || drop(server));
        // Only the first to look is told of the reset.
        assert!(read.map_or_else(|e| e.kind() == ConnectionReset, |bytes| bytes.is_empty()));
        assert!(matches!(kind(written), ConnectionReset | BrokenPipe));
    });
}

#[test]
fn a_reset_that_follows_data_is_reported() {
    run(|| {
        let (client, server) = pair();
        SockRef::from(&server).set_linger(Some(Duration::ZERO)).unwrap();
        assert_eq!(waiting(|| read(&client).unwrap(), move || send(server, b"a")), b"a");
        assert_eq!(kind(read(&client)), ConnectionReset);
    });
}

#[test]
fn a_hang_up_wakes_every_reader() {
    run(|| {
        let (client, server) = pair();
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_eq!(read(&client).unwrap(), b""));
            }
            thread::sleep(MOMENT);
            drop(server);
        });
    });
}

#[test]
fn shutdown_wakes_an_acceptor() {
    run(|| {
        let (listener, _) = listen();
        let stop = || SockRef::from(&listener).shutdown(Shutdown::Both).unwrap();
        assert_eq!(kind(waiting(|| listener.accept(), stop)), InvalidInput);
    });
}

#[test]
fn one_segment_serves_readers_on_a_stream_and_its_clones() {
    run(|| {
        let (client, server) = pair();
        let shared = Arc::new(server);
        let readers: Vec<_> = (0..8)
            .map(|n| if n < 4 { shared.clone() } else { Arc::new(shared.try_clone().unwrap()) })
            .map(|stream| thread::spawn(move || read_all((&*stream).take(1))[0]))
            .collect();
        thread::sleep(MOMENT);
        send(&client, b"01234567");
        let mut bytes: Vec<u8> = readers.into_iter().map(|r| r.join().unwrap()).collect();
        bytes.sort();
        assert_eq!(bytes, b"01234567");
    });
}

#[test]
fn many_readers_and_writers_lose_nothing() {
    run(|| {
        let ((client, server), total) = (pair(), AtomicUsize::new(0));
        thread::scope(|readers| {
            for _ in 0..4 {
                readers.spawn(|| total.fetch_add(read_all(&server).len(), Relaxed));
            }
            thread::scope(|writers| {
                for _ in 0..4 {
                    writers.spawn(|| send(&client, &vec![1; FLOOD]));
                }
            });
            client.shutdown(Shutdown::Write).unwrap();
        });
        assert_eq!(total.into_inner(), 4 * FLOOD);
    });
}

#[test]
fn eight_acceptors_all_make_progress() {
    run(|| {
        let (listener, address) = listen();
        thread::scope(|scope| {
            for number in 0..8 {
                let listener = &listener;
                scope.spawn(move || {
                    let clone = listener.try_clone().unwrap();
                    let listener = if number < 4 { listener } else { &clone };
                    listener.incoming().take(5).for_each(|s| send(s.unwrap(), &[number]));
                });
            }
            thread::sleep(MOMENT);
            let clients: Vec<_> = (0..40).map(|_| TcpStream::connect(address).unwrap()).collect();
            let mut served = [0; 8];
            clients.into_iter().for_each(|client| served[usize::from(read_all(client)[0])] += 1);
            assert_eq!(served, [5; 8]);
        });
    });
}

#[test]
fn descriptors_are_reused_while_their_events_are_in_flight() {
    run(|| {
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for round in 0..50 {
                        let (near, far) = unix::UnixStream::pair().unwrap();
                        let duplicate = near.try_clone().unwrap();
                        let writer = thread::spawn(move || (send(&far, &[round]), far).1);
                        assert_eq!(read(&near).unwrap(), [round]);
                        let far = writer.join().unwrap();
                        send(&far, b"late");
                        drop(near);
                        assert_eq!(read(duplicate).unwrap(), b"late");
                    }
                });
            }
        });
    });
}
