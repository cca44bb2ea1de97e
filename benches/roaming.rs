//! What roaming costs in memory, and what it gains. `benches/threads.rs` times its switch and spawn.
//!
//! `cargo bench --bench roaming [memory [THREADS] | uneven | takeover]`

use std::hint::black_box;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs};

use parkway::Runtime;
use parkway::sync::Barrier;
use parkway::thread;

fn runtime(carriers: usize, roaming: bool) -> Runtime {
    Runtime::builder().carriers(carriers).roaming(roaming).build().expect("the runtime starts")
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// Resident memory and page tables, in bytes.
fn footprint() -> usize {
    let status: String = fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let kibibytes = |name: &str| -> Option<usize> {
        status.split_once(name)?.1.split_whitespace().next()?.parse().ok()
    };
    ["VmRSS:", "VmPTE:"].map(|name| kibibytes(name).expect("Linux gives it") << 10).iter().sum()
}

/// Each thread allocates, so that the allocator sets up whatever it keeps for a thread.
fn memory(count: usize) {
    let (runtime, barrier) = (runtime(1, true), Barrier::new(count + 1));
    let (before, start) = (footprint(), Instant::now());
    runtime.run(|| {
        thread::scope(|scope| {
            for _ in 0..count {
                scope.spawn(|| {
                    let _held = black_box(Box::new(0_u64));
                    barrier.wait();
                    barrier.wait();
                });
            }
            barrier.wait();
            let (bytes, time) = ((footprint() - before) / count, start.elapsed() / count as u32);
            println!("memory: {count} parked threads, {bytes} bytes and {time:.0?} each");
            barrier.wait();
        });
    });
}

/// Threads start on both carriers, and then only those that started on one of them get work.
fn uneven_load(runtime: &Runtime) -> Duration {
    const THREADS: usize = 64;
    const STEPS: usize = 4_000;

    let started = Barrier::new(THREADS + 1);
    let busy = std::sync::OnceLock::new();
    runtime.run(|| {
        let (report, carriers) = parkway::sync::mpsc::channel();
        let start: Instant = thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| {
                    let carrier: Option<usize> = thread::current().carrier();
                    report.send(carrier).expect("the receiver lives");
                    started.wait();
                    let &(chosen, threads) = busy.get().expect("it is set before the barrier");
                    for _ in (0..STEPS / threads).filter(|_| carrier == chosen) {
                        (0..20_000_u64).fold(1_u64, |sum, n| black_box(sum.wrapping_mul(3) ^ n));
                        thread::yield_now();
                    }
                });
            }
            let mut all: Vec<Option<usize>> = carriers.iter().take(THREADS).collect();
            all.sort();
            let chosen: Option<usize> = all[THREADS / 2];
            busy.get_or_init(|| (chosen, all.iter().filter(|&&other| other == chosen).count()));
            let start = Instant::now();
            started.wait();
            start
        });
        start.elapsed()
    })
}

fn uneven() {
    let runtimes = [false, true].map(|roaming| runtime(2, roaming));
    let rounds: Vec<_> = (0..9).map(|_| runtimes.each_ref().map(uneven_load)).collect();
    let [anchored, roaming] = [0, 1].map(|kind| median(rounds.iter().map(|r| r[kind]).collect()));
    let gain: f64 = anchored.div_duration_f64(roaming);
    println!("uneven: anchored {anchored:.1?}, roaming {roaming:.1?}, {gain:.2} times as fast");
}

/// How long a thread waits behind one that blocks the only carrier.
fn takeover() {
    let runtime = runtime(1, true);
    let wait = || {
        let (start, (sender, receiver)) = (Instant::now(), mpsc::channel());
        thread::spawn(move || sender.send(start.elapsed()));
        parkway::pinned(|| receiver.recv()).expect("the child sends")
    };
    let waits = (0..101).map(|_| {
        thread::sleep(Duration::from_millis(10));
        runtime.run(wait)
    });
    println!("takeover: {:.1?} at the median", median(waits.collect()));
}

fn main() {
    let arguments: Vec<String> = env::args().skip(1).filter(|word| word != "--bench").collect();
    let wanted = |name: &str| arguments.first().is_none_or(|first| first == name);
    if wanted("uneven") {
        uneven();
    }
    if wanted("takeover") {
        takeover();
    }
    if wanted("memory") {
        memory(
            arguments.get(1).map_or(100_000, |count| count.parse().expect("THREADS is a number")),
        );
    }
}
