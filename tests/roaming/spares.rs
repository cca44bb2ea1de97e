//! A blocked carrier holds up none of its roaming threads.

use std::io::{Read, Write};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, mpsc};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, setrlimit};
use parkway::net::unix::UnixStream;
use parkway::thread::{self, State};

use crate::{PATIENCE, block_for, child, gettid, os_threads, runtime, sleeps_of, wait_until};

const SPARE: &str = "parkway-spare";

/// Blocks the caller's OS thread until there is a message.
fn block_on<T>(receiver: &mpsc::Receiver<T>) -> T {
    parkway::pinned(|| receiver.recv_timeout(PATIENCE)).expect("nobody stood in")
}

fn spare_runs_a_child() {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(gettid()));
    assert_ne!(block_on(&receiver), gettid());
}

#[test]
fn a_spare_runs_the_child_of_a_thread_that_blocks_the_only_carrier() {
    runtime(1).run(spare_runs_a_child);
}

#[test]
fn a_spare_comes_after_the_runtime_has_been_idle() {
    let runtime = runtime(1);
    for _ in 0..3 {
        runtime.run(spare_runs_a_child);
        block_for(Duration::from_millis(30));
    }
}

#[test]
fn a_spare_comes_for_the_first_roaming_thread_of_an_anchored_runtime() {
    let runtime = parkway::Runtime::builder().carriers(1).roaming(false).build().unwrap();
    runtime.run(|| {
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().roaming(true).spawn(move || sender.send(())).unwrap();
        block_on(&receiver);
    });
}

#[test]
fn a_pinned_thread_can_join_its_child() {
    runtime(1).run(|| {
        let mut child = Some(thread::spawn(|| 7));
        assert_eq!(parkway::pinned(|| child.take().unwrap().join().unwrap()), 7);
    });
}

#[test]
fn a_spare_serves_timers_that_were_set_before_and_after_it_came() {
    runtime(1).run(|| {
        let (sender, receiver) = mpsc::channel();
        let ticker = thread::spawn(move || {
            (0..5).for_each(|_| thread::sleep(Duration::from_millis(20)));
            sender.send(())
        });
        wait_until("it sleeps", || ticker.thread().state() != State::Started);
        block_on(&receiver);
    });
}

#[test]
fn a_spare_serves_sockets() {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    near.set_read_timeout(Some(PATIENCE)).unwrap();
    let (runtime, (release, released)) = (runtime(1), mpsc::channel());
    let echo = runtime.spawn(move || {
        let mut byte = [0];
        while far.read(&mut byte).unwrap() == 1 {
            far.write_all(&byte).unwrap();
        }
    });
    wait_until("it waits to read", || echo.thread().state() == State::Parked);
    let blocker = runtime.spawn(move || block_on(&released));
    wait_until("the carrier is taken", || blocker.thread().state() == State::Running);
    for number in 0..100 {
        let mut byte = [number];
        near.write_all(&byte).unwrap();
        near.read_exact(&mut byte).unwrap();
        assert_eq!(byte, [number]);
    }
    drop(near);
    echo.join().unwrap();
    release.send(()).unwrap();
    blocker.join().unwrap();
}

/// The shape of a server whose accept loop is std's.
#[test]
fn a_sleeping_spare_wakes_for_each_spawn_of_the_blocked_thread() {
    runtime(1).run(|| {
        for _ in 0..10 {
            block_for(Duration::from_millis(5));
            spare_runs_a_child();
        }
    });
}

#[test]
fn a_spare_leaves_anchored_threads_to_their_carrier() {
    runtime(1).run(|| {
        let anchored = thread::Builder::new().roaming(false).spawn(gettid).unwrap();
        let carrier: i32 = gettid();
        spare_runs_a_child();
        assert_eq!(anchored.thread().state(), State::Started);
        assert_eq!(anchored.join().unwrap(), carrier);
    });
}

#[test]
fn the_runtime_stops_when_its_last_thread_ends_on_a_spare() {
    let ended = Arc::new(AtomicBool::new(false));
    let (runtime, flag) = (runtime(1), ended.clone());
    runtime.run(|| {
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            sender.send(()).unwrap();
            block_for(Duration::from_millis(100));
            flag.store(true, SeqCst);
        });
        block_on(&receiver);
    });
    drop(runtime);
    assert!(ended.load(SeqCst));
}

/// A joined child goes first on its OS thread, in a place that no other can see.
#[test]
fn a_spare_that_leaves_hands_back_the_thread_it_would_have_run_next() {
    let (runtime, stop) = (runtime(1), Arc::new(AtomicBool::new(false)));
    let stopped = stop.clone();
    let joiner = runtime.spawn(move || {
        while !stopped.load(SeqCst) {
            thread::spawn(|| ()).join().unwrap();
        }
    });
    for _ in 0..20 {
        runtime.run(|| block_for(Duration::from_millis(5)));
        block_for(Duration::from_millis(5));
    }
    stop.store(true, SeqCst);
    joiner.join().unwrap();
}

#[test]
fn spares_that_block_are_relieved_in_turn_and_all_retire() {
    child::run(|| {
        let (runtime, barrier) = (runtime(1), Barrier::new(20));
        runtime.run(|| {
            thread::scope(|scope| {
                (0..20).for_each(|_| drop(scope.spawn(|| parkway::pinned(|| barrier.wait()))));
            });
        });
        // Up to 16 go at a time, and some may find that nothing is left.
        assert!((19..=19 + 16).contains(&os_threads(SPARE).len()));
        wait_until("the spares retire", || os_threads(SPARE).is_empty());
        runtime.run(spare_runs_a_child);
        drop(runtime);
        wait_until("the last has exited", || os_threads(SPARE).is_empty());
    })
    .assert_success();
}

#[test]
fn spares_work_with_no_descriptor_left() {
    child::run(|| {
        let runtime = runtime(1);
        setrlimit(Resource::RLIMIT_NOFILE, 3, 3).unwrap();
        runtime.run(|| {
            for _ in 0..3 {
                spare_runs_a_child();
                block_for(Duration::from_millis(5));
            }
        });
    })
    .assert_success();
}

#[test]
fn nothing_ticks_while_a_carrier_is_idle_or_stays_blocked() {
    fn falls_silent() {
        let start = Instant::now();
        loop {
            let before: u64 = sleeps_of(&[SPARE, "parkway-monitor"]);
            block_for(Duration::from_millis(200));
            if before > 0 && sleeps_of(&[SPARE, "parkway-monitor"]) == before {
                return;
            }
            assert!(start.elapsed() < PATIENCE / 2, "the background threads keep waking");
        }
    }

    child::run(|| {
        let (runtime, (release, released)) = (runtime(1), mpsc::channel());
        runtime.run(thread::yield_now);
        falls_silent();
        let blocker = runtime.spawn(move || block_on(&released));
        wait_until("a spare comes", || !os_threads(SPARE).is_empty());
        falls_silent();
        runtime.run(spare_runs_a_child);
        release.send(()).unwrap();
        blocker.join().unwrap();
    })
    .assert_success();
}

#[test]
fn no_wake_is_lost_while_spares_come_and_go() {
    for carriers in [1, 2] {
        let turns = AtomicUsize::new(0);
        let live = |seed: u64| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..40 {
                let time = Duration::from_micros(random.u64(..4_000));
                match random.u8(..5) {
                    0 => block_for(time),
                    1 => thread::sleep(time),
                    2 => thread::spawn(thread::yield_now).join().unwrap(),
                    3 => spare_or_thief_runs_a_sleeper(time),
                    _ => thread::yield_now(),
                }
                turns.fetch_add(1, SeqCst);
            }
        };
        runtime(carriers).run(|| {
            thread::scope(|scope| (0..12).for_each(|seed| drop(scope.spawn(move || live(seed)))));
        });
        assert_eq!(turns.into_inner(), 12 * 40);
    }
}

fn spare_or_thief_runs_a_sleeper(time: Duration) {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        thread::sleep(time);
        sender.send(())
    });
    block_on(&receiver);
}

/// Its fuel was earned on quick switches, and would last for 64 slow ones.
#[test]
fn a_spare_fires_timers_between_threads_that_have_turned_slow() {
    static SLOW_TURNS: AtomicUsize = AtomicUsize::new(0);
    static DONE: AtomicBool = AtomicBool::new(false);
    runtime(1).run(|| {
        let (sender, receiver) = mpsc::channel();
        let work = || {
            (0..10_000).for_each(|_| thread::yield_now());
            while !DONE.load(SeqCst) {
                let start = Instant::now();
                while start.elapsed() < Duration::from_millis(20) {}
                SLOW_TURNS.fetch_add(1, SeqCst);
                thread::yield_now();
            }
        };
        (0..2).for_each(|_| drop(thread::spawn(work)));
        thread::spawn(move || {
            wait_until("they turn slow", || SLOW_TURNS.load(SeqCst) > 0);
            sender.send(SLOW_TURNS.load(SeqCst))
        });
        let turns = block_on(&receiver);
        DONE.store(true, SeqCst);
        assert!(turns < 20, "a timer waited for {turns} turns");
    });
}
