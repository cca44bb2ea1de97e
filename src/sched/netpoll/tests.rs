use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::*;
use crate::sched::wait::{Blocker, Wait};
use Direction::{Read, Write as Writing};

const PATIENCE: Duration = Duration::from_secs(20);

fn watch(source: &Arc<Source>, poller: &Arc<Poller>, socket: &UnixStream, direction: Direction) {
    let armed = source.arm(poller, socket.as_raw_fd(), direction, source.edge(direction));
    assert!(armed.unwrap().is_some());
}

fn has_event(poller: &Poller) -> bool {
    poller.poll(&mut Events::new(), Deadline::PAST)
}

#[test]
fn a_wake_is_kept_for_the_next_blocking_poll() {
    let poller = Poller::new().unwrap();
    poller.wake();
    assert!(!has_event(&poller));
    let limit = Deadline::after(PATIENCE);
    poller.poll(&mut Events::new(), limit);
    assert!(Deadline::now() < limit);
}

#[test]
fn an_earlier_deadline_replaces_a_later_one() {
    let (poller, mut events) = (Poller::new().unwrap(), Events::new());
    let (socket, mut peer) = UnixStream::pair().unwrap();
    watch(&Source::new(), &poller, &socket, Read);
    peer.write_all(b"x").unwrap();
    let limit = Deadline::after(PATIENCE);
    assert!(poller.poll(&mut events, limit));

    let soon = Deadline::after(Duration::from_micros(200));
    assert!(!poller.poll(&mut events, soon));
    assert!((soon..limit).contains(&Deadline::now()));
    poller.close();
}

#[test]
fn a_second_thread_that_polls_steals_no_wake_or_alarm() {
    let poller = Poller::new().unwrap();
    let (step, steps) = mpsc::channel();
    let turn = Arc::new(AtomicU32::new(0));
    let (owner, owners_turn) = (poller.clone(), turn.clone());
    thread::spawn(move || {
        let mut events = Events::new();
        for round in 1..=100 {
            while owners_turn.load(SeqCst) < round {
                owner.poll(&mut events, Deadline::NEVER);
            }
            let soon = Deadline::after(Duration::from_micros(50));
            while Deadline::now() < soon {
                owner.poll(&mut events, soon);
            }
            step.send(()).unwrap();
        }
    });
    let mut events = Events::new();
    for round in 1..=100 {
        turn.store(round, SeqCst);
        poller.wake();
        let limit = Deadline::after(PATIENCE);
        while steps.try_recv().is_err() {
            poller.poll(&mut events, Deadline::PAST);
            assert!(Deadline::now() < limit, "the owner slept on in round {round}");
        }
    }
}

#[test]
fn a_source_follows_its_only_waiter() {
    let (first, second) = (Poller::new().unwrap(), Poller::new().unwrap());
    let (source, (socket, mut peer)) = (Source::new(), UnixStream::pair().unwrap());
    watch(&source, &first, &socket, Read);
    peer.write_all(b"x").unwrap();
    watch(&source, &second, &socket, Read);
    assert!(!first.has_sources() && !has_event(&first));
    assert!(has_event(&second), "the event that was pending in the move");
    source.deregister(socket.as_raw_fd());
    assert!(!second.has_sources());
}

#[test]
fn a_reader_and_a_writer_each_keep_their_poller() {
    let (readers, writers) = (Poller::new().unwrap(), Poller::new().unwrap());
    let (source, (socket, mut peer)) = (Source::new(), UnixStream::pair().unwrap());
    for round in 0..3 {
        watch(&source, &readers, &socket, Read);
        watch(&source, &writers, &socket, Writing);
        // Registering anew would report once more that the socket is writable.
        assert_eq!(has_event(&writers), round == 0);
        peer.write_all(b"x").unwrap();
        assert!(has_event(&readers) && !has_event(&writers));
    }
    source.deregister(socket.as_raw_fd());
}

#[test]
fn waiters_on_two_pollers_keep_both() {
    let (first, second) = (Poller::new().unwrap(), Poller::new().unwrap());
    let (source, (socket, mut peer)) = (Source::new(), UnixStream::pair().unwrap());
    thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            let armed = source.arm(&first, socket.as_raw_fd(), Read, source.edge(Read));
            let wait = Wait::new(Blocker::Other("a test")).until(Deadline::after(PATIENCE));
            armed.unwrap().unwrap().wait(&wait)
        });
        // The waiter holds the source's lock from before this is true until it is in line.
        while !first.has_sources() {
            thread::yield_now();
        }
        watch(&source, &second, &socket, Read);
        peer.write_all(b"x").unwrap();
        assert!(has_event(&first));
        assert_eq!(waiter.join().unwrap(), Ok(()));
    });
    watch(&source, &first, &socket, Read);
    assert!(first.has_sources() && second.has_sources());
    source.deregister(socket.as_raw_fd());
}

#[test]
fn a_duplicate_does_not_keep_a_registration_alive() {
    let poller = Poller::new().unwrap();
    let (source, (socket, mut peer)) = (Source::new(), UnixStream::pair().unwrap());
    let _duplicate = socket.try_clone().unwrap();
    watch(&source, &poller, &socket, Read);
    source.deregister(socket.as_raw_fd());
    drop(socket);
    peer.write_all(b"x").unwrap();
    assert_eq!(poller.epoll().unwrap().wait(&mut Events::new().raw, false), 0);
}

#[test]
fn an_event_in_flight_does_not_reach_the_slots_next_source() {
    let poller = Poller::new().unwrap();
    let (old_socket, mut old_peer) = UnixStream::pair().unwrap();
    let interest = libc::EPOLLIN as u32;
    let token = poller.add(&Source::new(), old_socket.as_raw_fd(), interest).unwrap();
    old_peer.write_all(b"x").unwrap();
    // The kernel still has the event, as if a poll had taken it just before the removal.
    poller.release(token);

    let (source, (socket, _peer)) = (Source::new(), UnixStream::pair().unwrap());
    watch(&source, &poller, &socket, Read);
    let before = source.edge(Read);
    assert!(!has_event(&poller));
    assert_eq!(source.edge(Read), before);
    poller.close();
}

#[test]
fn closing_frees_the_poller_and_its_sources() {
    let (poller, next) = (Poller::new().unwrap(), Poller::new().unwrap());
    let (source, (socket, mut peer)) = (Source::new(), UnixStream::pair().unwrap());
    watch(&source, &poller, &socket, Read);
    let before = source.edge(Read);
    poller.close();
    poller.wake();
    assert!(poller.as_fd().is_none());
    assert_eq!((Arc::strong_count(&poller), Arc::strong_count(&source)), (1, 1));
    assert_ne!(source.edge(Read), before);

    watch(&source, &next, &socket, Read);
    peer.write_all(b"x").unwrap();
    assert!(has_event(&next));
    next.close();
}
