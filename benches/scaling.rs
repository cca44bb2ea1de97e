//! How the cost of an operation changes with the number of threads, timers and carriers.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parkway::Runtime;
use parkway::sync::Barrier;
use parkway::thread;

const ROUNDS: usize = 7;
const OPERATIONS: usize = 2_000_000;
const HOUR: Duration = Duration::from_secs(3600);

/// The median of what `work` returns, for each of `sizes`. The sizes take turns.
fn medians<const N: usize>(sizes: [usize; N], work: fn(usize) -> Duration) -> [Duration; N] {
    let mut rounds: [[Duration; N]; ROUNDS] = [(); ROUNDS].map(|()| sizes.map(work));
    std::array::from_fn(|size| {
        rounds.sort_by_key(|round| round[size]);
        rounds[ROUNDS / 2][size]
    })
}

fn on_carriers(carriers: usize, work: impl FnOnce() -> Duration + Send) -> Duration {
    Runtime::builder().carriers(carriers).build().expect("the runtime starts").run(work)
}

fn yields(threads: usize) -> Duration {
    let all = Barrier::new(threads + 1);
    on_carriers(1, || {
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
fn timed_parks(timers: usize) -> Duration {
    let done = AtomicBool::new(false);
    on_carriers(1, || {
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

fn computing(carriers: usize) -> Duration {
    let compute = || (0..1_000_000_u64).fold(1_u64, |sum, n| black_box(sum.wrapping_mul(3) ^ n));
    on_carriers(carriers, || {
        let start = Instant::now();
        thread::scope(|scope| (0..200).for_each(|_| drop(scope.spawn(compute))));
        start.elapsed()
    })
}

fn main() {
    let each = |time: Duration| time / OPERATIONS as u32;
    let (threads, timers) = ([100, 1_000, 10_000], [1_000, 10_000, 100_000]);
    println!("a yield among {threads:?} threads: {:?}", medians(threads, yields).map(each));
    println!("a timed park beside {timers:?} timers: {:?}", medians(timers, timed_parks).map(each));
    let [one, two] = medians([1, 2], computing);
    println!("two carriers compute {:.2} times as fast as one", one.div_duration_f64(two));
}
