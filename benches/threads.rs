//! The cost of the commonest operations for each kind of thread on one carrier, beside std's.
//!
//! The `unmodified` column is std's code inside `parkway::run`. It comes from a second build of this
//! program, with the `intercept` feature.

mod common;

use std::env;
use std::hint::black_box;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use common::{Kind, heading, median, medians, row};
use parkway::Runtime;
use parkway::task::ScopedValue;

/// The same code for `parkway::thread` and `std::thread`. Each function times `count` operations.
macro_rules! operations {
    ($module:ident, $library:ident) => {
        mod $module {
            use super::*;
            use $library::sync::mpsc::sync_channel;
            use $library::thread;

            /// Two threads take turns, so every yield has somebody to switch to.
            pub fn yields(count: u64) -> Duration {
                let start = Instant::now();
                let half = move || (0..count / 2).for_each(|_| thread::yield_now());
                let partner = thread::spawn(half);
                half();
                partner.join().unwrap();
                start.elapsed()
            }

            /// Each operation is one unpark and the park that it ends.
            pub fn parks(count: u64) -> Duration {
                let (turn, start) = (AtomicU64::new(0), Instant::now());
                let play = |side: u64, partner: &thread::Thread| {
                    for mine in (side..count).step_by(2) {
                        while turn.load(Ordering::Acquire) != mine {
                            thread::park();
                        }
                        turn.store(mine + 1, Ordering::Release);
                        partner.unpark();
                    }
                };
                let me = thread::current();
                thread::scope(|scope| play(0, scope.spawn(|| play(1, &me)).thread()));
                start.elapsed()
            }

            pub fn round_trips(count: u64) -> Duration {
                let ((there, serves), (back, returns)) = (sync_channel(1), sync_channel(1));
                let echo =
                    thread::spawn(move || serves.iter().try_for_each(|ball| back.send(ball)));
                let start = Instant::now();
                for ball in 0..count {
                    there.send(ball).unwrap();
                    assert_eq!(returns.recv(), Ok(ball));
                }
                drop(there);
                echo.join().unwrap().unwrap();
                start.elapsed()
            }

            pub fn spawns(count: u64) -> Duration {
                let start = Instant::now();
                for number in 0..count {
                    assert_eq!(thread::spawn(move || black_box(number)).join().unwrap(), number);
                }
                start.elapsed()
            }
        }
    };
}

operations!(virtual_threads, parkway);
operations!(os_threads, std);

fn scoped_reads(count: u64) -> Duration {
    static NUMBER: ScopedValue<u64> = ScopedValue::new();
    let start = Instant::now();
    NUMBER.bind(1, || (0..count).for_each(|_| _ = black_box(NUMBER.get())));
    start.elapsed()
}

type Operation = fn(u64) -> Duration;

const ROUNDS: usize = 21;
const ON_A_CARRIER: u64 = 200_000;
const ON_OS_THREADS: u64 = 4_000;

/// Each with parkway's calls, and with std's.
const OPERATIONS: [(&str, Operation, Operation); 5] = [
    ("Yield", virtual_threads::yields, os_threads::yields),
    ("Unpark and park", virtual_threads::parks, os_threads::parks),
    ("A round trip over two channels", virtual_threads::round_trips, os_threads::round_trips),
    ("Spawn and join, from warm pools", virtual_threads::spawns, os_threads::spawns),
    ("Read a scoped value", scoped_reads, scoped_reads),
];

fn each(operation: Operation, count: u64) -> f64 {
    operation(count).as_nanos() as f64 / count as f64
}

fn print_unmodified() {
    Runtime::builder().carriers(1).build_global().unwrap();
    for (_, _, stds) in OPERATIONS {
        let sample = |_| parkway::run(|| each(stds, ON_A_CARRIER));
        println!("{}", median((0..ROUNDS).map(sample).collect()));
    }
}

fn ask_for_unmodified() -> Vec<f64> {
    let words = ["bench", "--quiet", "--features=intercept", "--bench=threads", "--", "unmodified"];
    let output = Command::new(env!("CARGO")).args(words).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "the build with `intercept` failed");
    String::from_utf8_lossy(&output.stdout).lines().map(|line| line.parse().unwrap()).collect()
}

fn main() {
    if cfg!(feature = "intercept") && env::args().any(|word| word == "unmodified") {
        return print_unmodified();
    }
    let unmodified = ask_for_unmodified();
    let [default, sharing, anchored] =
        [Kind::Default, Kind::Sharing, Kind::Anchored].map(|kind| Some(kind.runtime(1)));
    let runtimes: [Option<Runtime>; 4] = [default, sharing, anchored, None];
    heading("Nanoseconds", &["default", "sharing", "anchored", "unmodified", "OS thread"]);
    for ((name, ours, stds), unmodified) in OPERATIONS.into_iter().zip(unmodified) {
        let sample = |runtime: &Option<Runtime>| match runtime {
            Some(runtime) => runtime.run(|| each(ours, ON_A_CARRIER)),
            None => each(stds, ON_OS_THREADS),
        };
        let [default, sharing, anchored, os_thread] = medians(ROUNDS, &runtimes, sample);
        row(name, &[default, sharing, anchored, unmodified, os_thread]);
    }
}
