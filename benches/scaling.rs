//! How the cost of an operation changes with the number of threads, timers and carriers.

mod common;

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use common::{Kind, heading, medians, row};
use parkway::sync::Barrier;
use parkway::thread;

const ROUNDS: usize = 7;
const OPERATIONS: usize = 2_000_000;
const HOUR: Duration = Duration::from_secs(3600);

fn yields(kind: Kind, threads: usize) -> Duration {
    let all = Barrier::new(threads + 1);
    kind.runtime(1).run(|| {
        thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    all.wait();
                    (0..OPERATIONS / threads).for_each(|_| thread::yield_now());
                    all.wait();
                });
            }
            all.wait();
            let start = Instant::now();
            all.wait();
            start.elapsed()
        })
    })
}

/// Two threads wake each other from timed parks, while `timers` others sleep.
fn timed_parks(kind: Kind, timers: usize) -> Duration {
    let done = AtomicBool::new(false);
    kind.runtime(1).run(|| {
        let me: thread::Thread = thread::current();
        thread::scope(|scope| {
            let sleep =
                |n: usize| scope.spawn(move || thread::park_timeout(HOUR + HOUR / n as u32));
            let sleepers: Vec<_> = (1..=timers).map(sleep).collect();
            while sleepers.iter().any(|sleeper| sleeper.thread().state() != thread::State::Parked) {
                thread::sleep(Duration::from_millis(10));
            }
            let partner = scope.spawn(|| {
                while !done.load(Relaxed) {
                    me.unpark();
                    thread::park_timeout(HOUR);
                }
            });
            let start = Instant::now();
            for _ in 0..OPERATIONS / 2 {
                partner.thread().unpark();
                thread::park_timeout(HOUR);
            }
            let time: Duration = start.elapsed();
            done.store(true, Relaxed);
            sleepers.iter().chain([&partner]).for_each(|waiter| waiter.thread().unpark());
            time
        })
    })
}

fn computing(kind: Kind, carriers: usize) -> Duration {
    let compute = || (0..1_000_000_u64).fold(1_u64, |sum, n| black_box(sum.wrapping_mul(3) ^ n));
    kind.runtime(carriers).run(|| {
        let start = Instant::now();
        thread::scope(|scope| (0..200).for_each(|_| drop(scope.spawn(compute))));
        start.elapsed()
    })
}

fn main() {
    let compare = |title: &str, sample: &dyn Fn(Kind) -> f64| {
        row(title, &medians(ROUNDS, &[Kind::Default, Kind::Sharing], |&kind| sample(kind)));
    };
    let each = |time: Duration| time.as_nanos() as f64 / OPERATIONS as f64;
    heading("", &["default", "sharing"]);
    for threads in [100, 1_000, 10_000] {
        compare(&format!("A yield among {threads} threads (ns)"), &|kind| {
            each(yields(kind, threads))
        });
    }
    for timers in [1_000, 10_000, 100_000] {
        let title = format!("A timed park and its unpark, beside {timers} other timers (ns)");
        compare(&title, &|kind| each(timed_parks(kind, timers)));
    }
    let gain = |kind: Kind| computing(kind, 1).div_duration_f64(computing(kind, 2));
    compare("200 threads that compute: the speed on two carriers over that on one", &gain);
}
