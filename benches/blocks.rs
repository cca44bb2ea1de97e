//! What a thread's control block costs, and what roaming gains. `benches/threads.rs` times a switch
//! and a spawn from a warm pool.
//!
//! `cargo bench --bench blocks [memory [THREADS [STACK-KIB]] | allocator | uneven | takeover]`

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs};

use parkway::Runtime;
use parkway::intercept::Allocator;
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
fn memory(count: usize, stack_size: usize) {
    let runtime = Runtime::builder().stack_size(stack_size).build().expect("the runtime starts");
    let barrier = Barrier::new(count + 1);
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
    let start = Instant::now();
    drop(runtime);
    println!("memory: the runtime shuts down in {:.0?}", start.elapsed());
}

/// The time of one call, in the best of nine runs that each allocate and free a million times.
fn time_calls(allocator: &impl GlobalAlloc) -> f64 {
    let layout = Layout::new::<[u64; 8]>();
    let run = |_| {
        let start = Instant::now();
        for _ in 0..1_000_000 {
            // SAFETY: the layout has a size, and the memory is freed once.
            unsafe { allocator.dealloc(black_box(allocator.alloc(layout)), layout) };
        }
        start.elapsed()
    };
    (0..9).map(run).min().expect("there are runs").as_secs_f64() * 1e9 / 2e6
}

fn allocator() {
    let both = || (time_calls(&System), time_calls(&Allocator::new(System)));
    let rows = [("an OS thread", both()), ("a virtual thread", runtime(1, true).run(both))];
    for (caller, (bare, wrapped)) in rows {
        println!("allocator: a call on {caller} takes {bare:.1} ns bare, {wrapped:.1} ns wrapped");
    }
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
    let [staying, roaming] = [0, 1].map(|kind| median(rounds.iter().map(|r| r[kind]).collect()));
    let gain: f64 = staying.div_duration_f64(roaming);
    println!("uneven: staying {staying:.1?}, roaming {roaming:.1?}, {gain:.2} times as fast");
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
    if wanted("allocator") {
        allocator();
    }
    if wanted("memory") {
        let number =
            |index: usize| arguments.get(index).map(|word| word.parse().expect("a number"));
        memory(number(1).unwrap_or(100_000), number(2).unwrap_or(256) << 10);
    }
}
