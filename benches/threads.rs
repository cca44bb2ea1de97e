//! The cost of a yield, a park and unpark, and a spawn on one carrier, beside OS threads.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use criterion::Criterion;
use parkway::Runtime;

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

type Operation = fn(u64) -> Duration;

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    let runtimes = [("anchored", false), ("roaming", true)].map(|(kind, roaming)| {
        (kind, Runtime::builder().carriers(1).roaming(roaming).build().expect("it starts"))
    });
    let groups: [(&str, Operation, Operation); 3] = [
        ("yield", virtual_threads::yields, os_threads::yields),
        ("park and unpark", virtual_threads::parks, os_threads::parks),
        ("spawn and join", virtual_threads::spawns, os_threads::spawns),
    ];
    for (name, ours, theirs) in groups {
        let mut group = criterion.benchmark_group(name);
        for (kind, runtime) in &runtimes {
            group.bench_function(*kind, |bencher| {
                bencher.iter_custom(|count| runtime.run(|| ours(count)))
            });
        }
        group.bench_function("std", |bencher| bencher.iter_custom(theirs));
    }
    criterion.final_summary();
}
