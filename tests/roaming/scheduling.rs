//! Which carrier runs a roaming thread. A spare may run one out of turn at any time, so the exact
//! order is left to the scheduler's unit tests.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::{Duration, Instant};
use std::{hint, iter};

use parkway::sync::mpsc;
use parkway::thread::{self, State};

use crate::{PATIENCE, child, runtime, sleeps_of, wait_until};

/// A spare counts as the carrier that it stands in for, so a second number means a theft.
fn carrier() -> usize {
    thread::current().carrier().unwrap()
}

#[test]
fn an_idle_carrier_steals_threads_that_have_started() {
    let (seen, start) = (AtomicU8::new(0), Instant::now());
    let work = || {
        thread::park();
        while seen.fetch_or(1 << carrier(), SeqCst) != 0b11 {
            assert!(start.elapsed() < PATIENCE, "no thread was stolen");
            (0..5_000).for_each(|n| _ = hint::black_box(n));
            thread::yield_now();
        }
    };
    runtime(2).run(|| {
        thread::scope(|scope| {
            let threads = [(); 5].map(|()| scope.spawn(work));
            wait_until("all park", || {
                threads.iter().all(|one| one.thread().state() == State::Parked)
            });
            // That queues them all on the waker's carrier.
            threads.iter().for_each(|one| one.thread().unpark());
        });
    });
}

#[test]
fn a_woken_thread_does_not_wait_for_a_waker_that_keeps_running() {
    for carriers in [1, 2] {
        runtime(carriers).run(|| {
            let (sleeper, start) = (thread::spawn(thread::park), Instant::now());
            wait_until("it parks", || sleeper.thread().state() == State::Parked);
            sleeper.thread().unpark();
            while !sleeper.is_finished() {
                assert!(start.elapsed() < PATIENCE, "the woken thread is stranded");
                hint::spin_loop();
            }
        });
    }
}

#[test]
fn a_ping_pong_pair_wakes_no_carrier_for_each_message() {
    const ROUNDS: u64 = 10_000;
    child::run(|| {
        let (runtime, start) = (runtime(2), Instant::now());
        runtime.run(|| {
            let ((ping, pinged), (pong, ponged)) = (mpsc::channel(), mpsc::channel());
            thread::spawn(move || pinged.iter().try_for_each(|number: u64| pong.send(number)));
            let answers = iter::zip((0..ROUNDS).map(|number| ping.send(number)), ponged.iter());
            assert!(answers.map(|(_, number)| number).eq(0..ROUNDS));
        });
        let sleeps: u64 = sleeps_of(&["parkway-0", "parkway-1"]);
        // The idle carrier also looks in by the clock, however few the messages.
        let looks: u64 = start.elapsed().as_micros() as u64 / 500;
        assert!((1..ROUNDS / 5 + looks).contains(&sleeps), "the carriers slept {sleeps} times");
    })
    .assert_success();
}

#[test]
fn neither_kind_starves_the_other_by_yielding() {
    for crowd_roams in [false, true] {
        let (done, start) = (AtomicBool::new(false), Instant::now());
        let spin = || {
            while !done.load(SeqCst) {
                assert!(start.elapsed() < PATIENCE, "the other kind is starved");
                thread::yield_now();
            }
        };
        let finish = || {
            for _ in 0..20 {
                thread::sleep(Duration::from_micros(100));
                thread::yield_now();
            }
            done.store(true, SeqCst);
        };
        let kind = |roaming: bool| thread::Builder::new().roaming(roaming);
        runtime(1).run(|| {
            thread::scope(|scope| {
                kind(!crowd_roams).spawn_scoped(scope, finish).unwrap();
                (0..3).for_each(|_| drop(kind(crowd_roams).spawn_scoped(scope, spin).unwrap()));
            });
        });
    }
}
