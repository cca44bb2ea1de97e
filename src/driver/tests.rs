use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::{Event, Events, Poller};
use crate::sys::Deadline;

const PATIENCE: Duration = Duration::from_secs(20);

#[test]
fn a_wake_is_kept_for_the_next_blocking_poll() {
    let poller = Poller::new().unwrap();
    poller.wake();
    assert!(!poller.poll(&mut Events::new(), Deadline::PAST));
    let limit = Deadline::after(PATIENCE);
    poller.poll(&mut Events::new(), limit);
    assert!(Deadline::now() < limit);
}

#[test]
fn an_earlier_deadline_replaces_a_later_one() {
    let (poller, mut events) = (Poller::new().unwrap(), Events::new());
    let (socket, mut peer) = UnixStream::pair().unwrap();
    let wanted = Event { events: libc::EPOLLIN as u32, u64: 0 };
    poller.add(socket.as_raw_fd(), wanted, |_| ()).unwrap();
    peer.write_all(b"x").unwrap();
    let limit = Deadline::after(PATIENCE);
    assert!(poller.poll(&mut events, limit));

    let soon = Deadline::after(Duration::from_micros(200));
    assert!(!poller.poll(&mut events, soon));
    assert!((soon..limit).contains(&Deadline::now()));
}

#[test]
fn a_second_thread_that_polls_steals_no_wake_or_timeout() {
    let poller = Poller::new().unwrap();
    let (step, steps) = mpsc::channel();
    let round_begun = Arc::new(AtomicU32::new(0));
    let (sleeper, round_seen) = (poller.clone(), round_begun.clone());
    thread::spawn(move || {
        let mut events = Events::new();
        for round in 1..=100 {
            // Another OS thread blocks in each round.
            let sleep = || {
                while round_seen.load(SeqCst) < round {
                    sleeper.poll(&mut events, Deadline::NEVER);
                }
            };
            thread::scope(|scope| drop(scope.spawn(sleep)));
            let soon = Deadline::after(Duration::from_micros(50));
            while Deadline::now() < soon {
                sleeper.poll(&mut events, soon);
            }
            step.send(()).unwrap();
        }
    });
    let mut events = Events::new();
    for round in 1..=100 {
        round_begun.store(round, SeqCst);
        poller.wake();
        let limit = Deadline::after(PATIENCE);
        while steps.try_recv().is_err() {
            poller.poll(&mut events, Deadline::PAST);
            assert!(Deadline::now() < limit, "the sleeper slept on in round {round}");
        }
    }
}
