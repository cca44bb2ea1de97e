//! How the time of a dump grows with the number of parked threads.
//!
//! `cargo bench --bench dump [-- THREADS…]`. A million threads take about 10 GB.

mod common;

use std::hint::black_box;
use std::time::{Duration, Instant};

use parkway::{Runtime, thread};

fn seconds_for_a_dump() -> f64 {
    let start = Instant::now();
    black_box(parkway::dump().to_string());
    start.elapsed().as_secs_f64()
}

fn main() {
    let mut counts: Vec<usize> = std::env::args().filter_map(|count| count.parse().ok()).collect();
    if counts.is_empty() {
        counts = vec![100_000, 300_000, 1_000_000];
    }
    let runtime: Runtime = Runtime::builder().stack_size(256 << 10).build().expect("it starts");
    common::heading("Parked threads", &["A dump, with its text (s)"]);

    let mut alive: usize = 0;
    for count in counts {
        for _ in alive..count {
            runtime.spawn(|| {
                while !thread::is_interrupted() {
                    thread::park();
                }
            });
        }
        alive = alive.max(count);
        while runtime.metrics().parked < alive {
            thread::sleep(Duration::from_millis(10));
        }
        // The first dump also reads the symbols.
        seconds_for_a_dump();
        common::row(&alive.to_string(), &[seconds_for_a_dump()]);
    }
    runtime.shutdown_timeout(Duration::MAX).expect("there is no deadline");
}
