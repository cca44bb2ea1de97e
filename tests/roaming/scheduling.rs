//! Which carrier runs a roaming thread.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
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
    let runtime = runtime(2);
    let start = Instant::now();
    let moved = AtomicBool::new(false);
    // Each round starts on one carrier, unless the other is so quick that it steals them unstarted.
    while !moved.load(SeqCst) {
        assert!(start.elapsed() < PATIENCE, "no thread was stolen");
        let work = || {
            let first: usize = carrier();
            for _ in 0..200 {
                thread::yield_now();
                (0..5_000).for_each(|n| _ = hint::black_box(n));
                moved.fetch_or(carrier() != first, SeqCst);
            }
        };
        runtime.run(|| thread::scope(|scope| (0..5).for_each(|_| drop(scope.spawn(work)))));
    }
}

#[test]
fn a_woken_thread_does_not_wait_for_a_waker_that_keeps_running() {
    let carriers = Mutex::new(HashSet::new());
    let (runtime, start) = (runtime(2), Instant::now());
    // On a loaded machine a spare may get there first, but not every time.
    while !carriers.lock().unwrap().iter().any(|(waker, woken)| waker != woken) {
        let (woken, ran) = (AtomicBool::new(false), AtomicBool::new(false));
        runtime.run(|| {
            thread::scope(|scope| {
                let sleeper = scope.spawn(|| {
                    while !woken.load(SeqCst) {
                        thread::park();
                    }
                    ran.store(true, SeqCst);
                    carrier()
                });
                wait_until("it parks", || sleeper.thread().state() == State::Parked);
                let waker: usize = carrier();
                woken.store(true, SeqCst);
                sleeper.thread().unpark();
                while !ran.load(SeqCst) {
                    assert!(start.elapsed() < PATIENCE, "the woken thread is stranded");
                    hint::spin_loop();
                }
                let pair = (waker, sleeper.join().unwrap());
                carriers.lock().unwrap().insert(pair);
            });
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

/// The counts lie on both sides of what a carrier can queue without its lock.
#[test]
fn threads_that_yield_take_turns_in_order() {
    for count in [2, 100, 256, 257, 258, 600] {
        let (runtime, start) = (runtime(1), Instant::now());
        // A spare, which comes if the carrier is held up, runs them out of turn.
        while !runtime.run(|| take_turns(count)).into_iter().eq((0..count).cycle().take(4 * count))
        {
            assert!(start.elapsed() < PATIENCE, "{count} threads never kept their order");
        }
    }
}

/// The order in which threads run, once all have started.
fn take_turns(count: usize) -> Vec<usize> {
    let (turns, go) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let work = |number: usize| {
        while !go.load(SeqCst) {
            thread::park();
        }
        for _ in 0..4 {
            turns.lock().unwrap().push(number);
            thread::yield_now();
        }
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|number| scope.spawn(move || work(number))).collect();
        wait_until("all park", || threads.iter().all(|one| one.thread().state() == State::Parked));
        go.store(true, SeqCst);
        threads.iter().for_each(|one| one.thread().unpark());
    });
    turns.into_inner().unwrap()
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
