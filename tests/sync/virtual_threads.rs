//! What only virtual threads can get wrong.

use std::time::Instant;

use parkway::sync::{Barrier, Mutex, Once, mpsc};
use parkway::thread::{self, State, park_timeout, sleep};

use crate::harness::{
    AGES, MOMENT, OnDrop, fail_holding, leak, on_one_carrier, panics, parked, runtime, watched,
};

#[test]
fn a_sibling_parked_in_mid_unwind_poisons_nothing() {
    on_one_carrier(|_| {
        let (mutex, (resume, resumed)) = (Mutex::new(()), mpsc::channel());
        let guard = mutex.lock().unwrap();
        let sibling = parked(move || fail_holding(|| OnDrop(|| resumed.recv().unwrap())));
        drop(guard);
        resume.send(()).unwrap();
        sibling.join().unwrap();
        assert!(!mutex.is_poisoned());
    });
}

#[test]
fn a_wait_neither_takes_nor_leaves_the_permit() {
    on_one_carrier(|_| {
        let (sender, receiver) = mpsc::channel();
        let waiter = parked(move || {
            receiver.recv().unwrap();
            park_timeout(AGES);
            receiver.recv().unwrap();
            let start = Instant::now();
            park_timeout(MOMENT);
            start.elapsed()
        });
        waiter.thread().unpark();
        for _ in 0..2 {
            sleep(MOMENT);
            sender.send(()).unwrap();
        }
        assert!(waiter.join().unwrap() >= MOMENT);
    });
}

#[test]
fn a_pinned_thread_can_wait_for_an_os_thread() {
    on_one_carrier(|_| {
        let (sender, receiver) = mpsc::sync_channel(0);
        let sender = std::thread::spawn(move || (sleep(MOMENT), sender.send(1).unwrap()));
        assert_eq!(parkway::pinned(|| receiver.recv()), Ok(1));
        sender.join().unwrap();
    });
}

#[test]
fn a_channel_joins_two_runtimes() {
    watched(|| {
        let (first, second, (sender, receiver)) = (runtime(1), runtime(1), mpsc::sync_channel(0));
        first.spawn(move || (1..=100).try_for_each(|n| sender.send(n)));
        assert_eq!(second.run(move || receiver.iter().sum::<u32>()), 5050);
    });
}

#[test]
fn one_barrier_holds_thousands() {
    on_one_carrier(|_| {
        let barrier = leak(Barrier::new(5000));
        let all: Vec<_> = (0..5000).map(|_| thread::spawn(|| barrier.wait().is_leader())).collect();
        assert_eq!(all.into_iter().map(|one| u32::from(one.join().unwrap())).sum::<u32>(), 1);
    });
}

#[test]
fn a_once_that_waits_for_itself_panics() {
    on_one_carrier(|_| {
        let once = Once::new();
        assert!(panics(|| once.call_once(|| once.call_once(|| ()))));
    });
}

/// The lock is never held across a park, so nothing in this program is wrong.
#[test]
fn a_pinned_waiter_gets_a_mutex_past_a_sibling_that_it_keeps_from_running() {
    on_one_carrier(|_| {
        let (mutex, me) = (leak(Mutex::new(Vec::new())), thread::current());
        let (held, is_held) = mpsc::channel();
        let holder = std::thread::spawn(move || {
            let _guard = mutex.lock().unwrap();
            held.send(()).unwrap();
            while me.state() != State::Pinned {
                std::thread::yield_now();
            }
        });
        is_held.recv().unwrap();
        let sibling = parked(|| mutex.lock().unwrap().push("sibling"));
        parkway::pinned(|| mutex.lock().unwrap().push("pinned"));
        sibling.join().unwrap();
        holder.join().unwrap();
        assert_eq!(mutex.lock().unwrap().len(), 2);
    });
}

#[test]
fn a_pinned_wait_for_a_mutex_keeps_its_timeout() {
    on_one_carrier(|_| {
        let (mutex, start) = (Mutex::new(()), Instant::now());
        let _guard = mutex.lock().unwrap();
        assert!(parkway::pinned(|| mutex.lock_timeout(MOMENT).is_err()));
        assert!(start.elapsed() >= MOMENT);
    });
}
