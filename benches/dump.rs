//! How the time of a dump grows with the number of parked threads, and the cost of a scoped value.
//!
//! `cargo bench --bench dump [-- THREADS…]`. A million threads take about 5 GB.

use std::hint::black_box;
use std::time::{Duration, Instant};

use parkway::task::ScopedValue;
use parkway::{Runtime, thread};

fn read_a_scoped_value() {
    static NUMBER: ScopedValue<u64> = ScopedValue::new();
    const READS: u32 = 20_000_000;
    let start = Instant::now();
    NUMBER.bind(1, || (0..READS).for_each(|_| _ = black_box(NUMBER.get())));
    let nanoseconds: f64 = start.elapsed().as_secs_f64() * 1e9 / f64::from(READS);
    println!("reading a scoped value: {nanoseconds:.1} ns");
}

fn main() {
    let mut counts: Vec<usize> = std::env::args().filter_map(|count| count.parse().ok()).collect();
    if counts.is_empty() {
        counts = vec![100_000, 300_000, 1_000_000];
    }
    let runtime: Runtime = Runtime::builder().build().expect("the runtime starts");
    runtime.run(read_a_scoped_value);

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
        for _ in 0..2 {
            let start = Instant::now();
            let lines: usize = parkway::dump().to_string().lines().count();
            println!("a dump of {alive} threads: {:.2?}, {lines} lines", start.elapsed());
        }
    }
    runtime.shutdown_timeout(Duration::MAX).expect("there is no deadline");
}
