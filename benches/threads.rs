//! The cost of a yield, a park and a spawn for each kind of thread on one carrier, beside std's.

mod common;

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use common::{Kind, heading, medians, row};
use parkway::Runtime;
use parkway::task::ScopedValue;

/// The same code for `parkway::thread` and `std::thread`. Each function times `count` operations.
macro_rules! operations {
    ($module:ident, $library:ident) => {
        mod $module {
            use super::*;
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

fn main() {
    let [default, anchored, sharing] =
        [Kind::Default, Kind::Anchored, Kind::Sharing].map(|kind| Some(kind.runtime(1)));
    let runtimes: [Option<Runtime>; 4] = [default, sharing, anchored, None];
    let operations: [(&str, Operation, Operation); 4] = [
        ("Yield", virtual_threads::yields, os_threads::yields),
        ("Unpark and park", virtual_threads::parks, os_threads::parks),
        ("Spawn and join, from warm pools", virtual_threads::spawns, os_threads::spawns),
        ("Read a scoped value", scoped_reads, scoped_reads),
    ];
    heading("Nanoseconds", &["default", "sharing", "anchored", "OS thread"]);
    for (name, ours, stds) in operations {
        let each = |runtime: &Option<Runtime>| match runtime {
            Some(runtime) => {
                runtime.run(|| ours(ON_A_CARRIER)).as_nanos() as f64 / ON_A_CARRIER as f64
            }
            None => stds(ON_OS_THREADS).as_nanos() as f64 / ON_OS_THREADS as f64,
        };
        row(name, &medians(ROUNDS, &runtimes, each));
    }
}
