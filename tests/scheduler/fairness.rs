//! One carrier, kept busy in every way that does reach the scheduler.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parkway::sync::{Mutex, mpsc};
use parkway::{Runtime, thread};

use crate::limit::{hog_until, in_single_file, limited, ms, runtime, until, until_waiting};
use crate::socket_pair;

/// The most laps that a busy loop may make while another thread waits. The scheduler's bounds are
/// fractions of a millisecond, and a loop that is preempted makes no laps.
const BOUND: u64 = 50_000;

#[derive(Default)]
struct Track {
    laps: AtomicU64,
    stop: AtomicBool,
    /// A sleeper's deadline, and the laps that were made after it.
    deadline: std::sync::Mutex<Option<Instant>>,
    late_laps: AtomicU64,
}

impl Track {
    /// Returns whether to go on.
    fn lap(&self) -> bool {
        self.laps.fetch_add(1, SeqCst);
        if self.deadline.lock().unwrap().is_some_and(|deadline| Instant::now() > deadline) {
            self.late_laps.fetch_add(1, SeqCst);
        }
        !self.stop.load(SeqCst)
    }

    /// Calls `start`, and checks how many laps it then took for `waiter` to get its turn.
    fn serves(&self, what: &str, start: impl FnOnce() -> thread::JoinHandle<u64>) {
        let waiter = start();
        let before: u64 = self.laps.load(SeqCst);
        let laps: u64 = waiter.join().unwrap().saturating_sub(before);
        assert!(laps < BOUND, "{what} waited for {laps} laps");
    }
}

fn others_are_served(runtime: &Runtime, track: &Arc<Track>) {
    let after = |wait: Box<dyn FnOnce() + Send>| {
        let track = track.clone();
        runtime.spawn(move || (wait(), track.laps.load(SeqCst)).1)
    };
    track.serves("a spawn", || after(Box::new(|| ())));
    track.serves("an unpark", || {
        let waiter = after(Box::new(thread::park));
        until_waiting(waiter.thread());
        waiter.thread().unpark();
        waiter
    });
    track.serves("a socket", || {
        let (mut near, far) = std::os::unix::net::UnixStream::pair().unwrap();
        let mut far = parkway::net::unix::UnixStream::from(far);
        let waiter = after(Box::new(move || far.read_exact(&mut [0]).unwrap()));
        until_waiting(waiter.thread());
        near.write_all(&[1]).unwrap();
        waiter
    });
    let laps: u64 = runtime.run(|| {
        let deadline: Instant = Instant::now() + ms(2);
        *track.deadline.lock().unwrap() = Some(deadline);
        thread::sleep_until(deadline);
        *track.deadline.lock().unwrap() = None;
        track.late_laps.swap(0, SeqCst)
    });
    assert!(laps < BOUND, "a timer waited for {laps} laps");
}

fn beside(busy: fn(Arc<Track>)) {
    for roaming in [false, true] {
        limited(move || {
            let (runtime, track) = (runtime(1, roaming), Arc::<Track>::default());
            let own = track.clone();
            let handle = runtime.spawn(move || busy(own));
            let stop = crate::limit::on_drop(|| track.stop.store(true, SeqCst));
            for _ in 0..3 {
                // Nor is the busy loop starved.
                let laps: u64 = track.laps.load(SeqCst);
                until(|| track.laps.load(SeqCst) > laps + 100);
                others_are_served(&runtime, &track);
            }
            drop(stop);
            handle.join().unwrap();
        });
    }
}

#[test]
fn beside_a_yield_loop() {
    beside(|track| {
        while track.lap() {
            thread::yield_now();
        }
    });
}

#[test]
fn beside_a_ping_pong_pair() {
    beside(|track| {
        let (me, own) = (thread::current(), track.clone());
        let other = thread::spawn(move || {
            while (me.unpark(), own.lap()).1 {
                thread::park();
            }
            me.unpark();
        });
        while (other.thread().unpark(), track.lap()).1 {
            thread::park();
        }
        other.thread().unpark();
    });
}

#[test]
fn beside_a_spawn_chain() {
    fn link(track: Arc<Track>) {
        if track.lap() {
            thread::spawn(|| link(track));
        }
    }
    beside(link);
}

#[test]
fn beside_a_spawn_and_join_loop() {
    beside(|track| while thread::scope(|scope| scope.spawn(|| track.lap()).join().unwrap()) {});
}

#[test]
fn beside_polling_loops() {
    beside(|track| {
        while track.lap() {
            thread::park_timeout(Duration::ZERO);
        }
    });
    beside(|track| {
        while track.lap() {
            thread::sleep(Duration::from_nanos(1));
        }
    });
}

#[test]
fn beside_a_channel_that_is_always_ready() {
    beside(|track| {
        let (sender, receiver) = mpsc::channel();
        while track.lap() {
            sender.send(()).unwrap();
            receiver.recv().unwrap();
        }
    });
}

#[test]
fn beside_a_socket_that_is_always_ready() {
    beside(|track| {
        let (mut near, mut far) = parkway::net::unix::UnixStream::pair().unwrap();
        while track.lap() {
            near.write_all(&[1]).unwrap();
            far.read_exact(&mut [0]).unwrap();
        }
    });
}

#[test]
fn beside_a_busy_connection() {
    beside(|track| {
        let (mut near, far) = socket_pair();
        thread::spawn(move || std::io::copy(&mut &far, &mut &far).unwrap());
        while track.lap() {
            near.write_all(&[1]).unwrap();
            near.read_exact(&mut [0]).unwrap();
        }
    });
}

#[test]
fn yielding_threads_take_turns() {
    in_single_file(|| {
        let log = Mutex::new(Vec::new());
        thread::scope(|scope| {
            for name in 0..5 {
                let log = &log;
                scope.spawn(move || {
                    for _ in 0..200 {
                        log.lock().unwrap().push(name);
                        thread::yield_now();
                    }
                });
            }
        });
        let mut turns = [0_u32; 5];
        for name in log.into_inner().unwrap() {
            turns[name] += 1;
            assert!(turns.iter().all(|other| turns[name] <= other + 2), "{turns:?}");
        }
    });
}

#[test]
fn threads_start_in_order_and_woken_ones_run_in_order() {
    in_single_file(|| {
        let log = Mutex::new(Vec::new());
        let logged = |count: usize| until(|| log.lock().unwrap().len() == count);
        thread::scope(|scope| {
            let log = &log;
            let note = move |name: u32| log.lock().unwrap().push(name);
            let spawn = |name| scope.spawn(move || (note(name), thread::park(), note(name)));
            let handles: Vec<_> = (0..100).map(spawn).collect();
            logged(100);
            handles.iter().rev().for_each(|handle| handle.thread().unpark());
            logged(200);
        });
        assert_eq!(log.into_inner().unwrap(), Vec::from_iter((0..100).chain((0..100).rev())));
    });
}

#[test]
fn a_flood_of_spawns_does_not_starve_a_thread_that_yields() {
    in_single_file(|| {
        let started = AtomicU64::new(0);
        thread::scope(|scope| {
            (0..2000).for_each(|_| _ = scope.spawn(|| started.fetch_add(1, SeqCst)));
            thread::yield_now();
            assert!((1..=64).contains(&started.load(SeqCst)));
        });
    });
}

#[test]
fn a_woken_thread_waits_for_one_unstarted_thread_at_most() {
    in_single_file(|| {
        let started = AtomicU64::new(0);
        thread::scope(|scope| {
            let woken = scope.spawn(|| (thread::park(), started.load(SeqCst)).1);
            until_waiting(woken.thread());
            (0..2000).for_each(|_| _ = scope.spawn(|| started.fetch_add(1, SeqCst)));
            woken.thread().unpark();
            assert!(woken.join().unwrap() <= 1);
        });
    });
}

#[test]
fn a_spawner_that_never_pauses_lets_its_children_run() {
    /// The most children that were waiting to start at once.
    fn longest_backlog() -> u64 {
        let started = AtomicU64::new(0);
        thread::scope(|scope| {
            let spawn = |spawned| {
                let builder = thread::Builder::new().stack_size(64 << 10);
                builder.spawn_scoped(scope, || started.fetch_add(1, SeqCst)).unwrap();
                spawned - started.load(SeqCst)
            };
            (1..=20_000).map(spawn).max().unwrap()
        })
    }
    in_single_file(|| assert!(longest_backlog() <= 4096 + 32));
}

#[test]
fn equal_workers_on_two_carriers_get_about_equal_turns() {
    limited(|| {
        let (start, warmed_up) = (Instant::now(), AtomicU64::new(0));
        let all = parkway::sync::Barrier::new(201);
        // Long enough for the kernel, too, to have been fair to the carriers.
        let work = || {
            all.wait();
            let mut turns = 0_u64;
            while warmed_up.load(SeqCst) < 201 || start.elapsed() < ms(1500) {
                turns += 1;
                warmed_up.fetch_add(u64::from(turns == 1000), SeqCst);
                thread::yield_now();
            }
            turns
        };
        let mut turns: Vec<u64> = runtime(2, true).run(|| {
            thread::scope(|scope| {
                let workers: Vec<_> = (0..201).map(|_| scope.spawn(work)).collect();
                workers.into_iter().map(|worker| worker.join().unwrap()).collect()
            })
        });
        turns.sort_unstable();
        assert!(turns[200] <= 3 * turns[100], "{turns:?}");
    });
}

/// With equal turns the two pairs would stay level. No spare runs them, as they are anchored.
#[test]
fn a_pair_with_short_turns_gets_more_of_them_than_one_with_long_turns() {
    let (laps, done) = ([const { AtomicU64::new(0) }; 2], AtomicBool::new(false));
    let rally = move |pair: usize, work: Duration| {
        let ((there, serves), (back, returns)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || serves.iter().try_for_each(|()| back.send(())));
        while !done.load(SeqCst) {
            let start = Instant::now();
            hog_until(|| start.elapsed() >= work);
            there.send(()).unwrap();
            returns.recv().unwrap();
            laps[pair].fetch_add(1, SeqCst);
            let [light, heavy] = laps.each_ref().map(|laps| laps.load(SeqCst));
            done.fetch_or(light > heavy + 100 || heavy > 1000, SeqCst);
        }
        laps[pair].load(SeqCst)
    };
    let both = move || thread::join((|| rally(0, ms(0)), || rally(1, ms(10))));
    let (light, heavy) = limited(move || runtime(1, false).run(both));
    assert!(light >= heavy + 100, "{light} light laps, and {heavy} heavy ones");
}
