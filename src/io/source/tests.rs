use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};

use super::*;
use crate::driver::Events;
use crate::sched::wait::Blocker;
use crate::sys::Deadline;
use Direction::{Read, Write as Writing};

/// A socket that is owned as a `Descriptor` owns one, and its peer.
struct Pair {
    source: &'static Source,
    socket: UnixStream,
    peer: UnixStream,
}

impl Pair {
    fn new() -> Self {
        let (socket, peer) = UnixStream::pair().unwrap();
        Self { source: Source::of(socket.as_raw_fd()), socket, peer }
    }

    fn register(&self, poller: &Arc<Poller>, direction: Direction) -> bool {
        self.source.register(poller, self.socket.as_raw_fd(), direction, false).unwrap()
    }

    fn reset(&self) {
        self.source.reset(self.socket.as_raw_fd());
    }

    fn receive_a_byte(&self) {
        (&self.peer).write_all(b"x").unwrap();
    }
}

fn pollers() -> [Arc<Poller>; 2] {
    [Poller::new().unwrap(), Poller::new().unwrap()]
}

fn has_event(poller: &Poller) -> bool {
    poller.poll(&mut Events::new(), Deadline::PAST)
}

#[test]
fn a_source_follows_its_only_waiter() {
    let ([first, second], pair) = (pollers(), Pair::new());
    pair.register(&first, Read);
    pair.receive_a_byte();
    pair.register(&second, Read);
    assert!(!first.has_sources() && !has_event(&first));
    assert!(has_event(&second), "the event that was pending in the move");
    pair.reset();
    assert!(!second.has_sources());
}

#[test]
fn a_reader_and_a_writer_each_keep_their_poller() {
    let ([readers, writers], pair) = (pollers(), Pair::new());
    for round in 0..3 {
        pair.register(&readers, Read);
        pair.register(&writers, Writing);
        // Registering anew would report once more that the socket is writable.
        assert_eq!(has_event(&writers), round == 0);
        pair.receive_a_byte();
        assert!(has_event(&readers) && !has_event(&writers));
    }
}

#[test]
fn waiters_on_two_pollers_keep_both() {
    let ([first, second], pair) = (pollers(), Pair::new());
    let (source, limit) = (pair.source, Deadline::after(Duration::from_secs(20)));
    assert!(!pair.register(&first, Read), "another poller could still take it away");
    let waiter = thread::spawn(move || {
        let wait = Wait::new(Blocker::Other("a test")).until(limit);
        source.park(source.waiters.lock(), Read, wait).is_ok()
    });
    while !source.waiters.lock().has_waiters(Read as usize) {
        assert!(Deadline::now() < limit);
        thread::yield_now();
    }
    assert!(pair.register(&second, Read));
    pair.receive_a_byte();
    assert!(has_event(&first) && waiter.join().unwrap());
    pair.register(&first, Read);
    assert!(first.has_sources() && second.has_sources());
}

#[test]
fn a_duplicate_does_not_keep_a_registration_alive() {
    let (poller, mut pair) = (Poller::new().unwrap(), Pair::new());
    let _duplicate = pair.socket.try_clone().unwrap();
    pair.register(&poller, Read);
    pair.reset();
    drop(pair.socket);
    pair.peer.write_all(b"x").unwrap();
    let epoll = poller.as_fd().unwrap();
    assert_eq!(poll(&mut [PollFd::new(epoll.as_fd(), PollFlags::POLLIN)], 0_u8), Ok(0));
}

#[test]
fn an_event_in_flight_does_not_reach_the_numbers_next_owner() {
    let (poller, pair) = (Poller::new().unwrap(), Pair::new());
    pair.register(&poller, Read);
    let generation = u64::from(pair.source.waiters.lock().generation);
    let hang_up = Event { events: BROKEN, u64: generation << 32 | pair.socket.as_raw_fd() as u64 };
    deliver(&[hang_up]);
    assert!(pair.source.has_reported(EPOLLHUP));

    let next = Source::of(pair.socket.as_raw_fd());
    let before = next.edge(Read);
    deliver(&[hang_up]);
    assert!(next.edge(Read) == before && !next.has_reported(EPOLLHUP) && !poller.has_sources());
}

#[test]
fn the_address_of_a_dropped_poller_is_not_reused_while_a_source_remembers_it() {
    let ([dropped, next], pair) = (pollers(), Pair::new());
    let registrations = || pair.source.registrations.lock().len();
    pair.register(&dropped, Read);
    drop(dropped);
    pair.register(&next, Writing);
    assert_eq!(registrations(), 2);
    pair.register(&next, Read);
    assert_eq!(registrations(), 1);
}

#[test]
fn a_source_outlives_its_poller_and_does_not_keep_it() {
    let ([closed, next], pair) = (pollers(), Pair::new());
    pair.register(&closed, Read);
    closed.close();
    closed.wake();
    assert!(closed.as_fd().is_none());
    assert_eq!(Arc::strong_count(&closed), 1);

    pair.register(&next, Read);
    pair.receive_a_byte();
    assert!(has_event(&next));
    assert_eq!(Arc::weak_count(&closed), 0);
}
