//! What threads that compute or block cost the others, beside the same program on OS threads.
//!
//! The runtime has a carrier for each core, so `taskset` chooses the size of both.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use parkway::{Runtime, pinned, thread};

const TICK: Duration = Duration::from_millis(1);

fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

/// Prints how late a sleep of a tick ends, while `hogs` threads compute for 50 ticks between sleeps.
macro_rules! oversleep {
    ($name:literal, $($thread:ident)::+, $hogs:expr) => {{
        use $($thread)::+::{scope, sleep};
        let done = AtomicBool::new(false);
        let hog = || {
            while !done.load(Relaxed) {
                spin(50 * TICK);
                sleep(TICK);
            }
        };
        let lateness = |_| {
            let start = Instant::now();
            sleep(TICK);
            start.elapsed() - TICK
        };
        let mut late: Vec<_> = scope(|scope| {
            (0..$hogs).for_each(|_| drop(scope.spawn(hog)));
            ((0..1000).map(lateness).collect(), done.store(true, Relaxed)).0
        });
        late.sort_unstable();
        let (mean, p99) = (late.iter().sum::<Duration>() / 1000, late[990]);
        println!("oversleep beside {} that compute, {}: {mean:.1?}, p99 {p99:.1?}", $hogs, $name);
    }};
}

fn burst(count: usize) {
    let (begun, gate) = (AtomicUsize::new(0), std::sync::RwLock::new(()));
    let block = || pinned(|| (begun.fetch_add(1, Relaxed), drop(gate.read())));
    let runtime = Runtime::builder().watchdog(None).build().unwrap();
    std::thread::scope(|outside| {
        let (_closed, start) = (gate.write(), Instant::now());
        let all = || thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(block))));
        let runtime = &runtime;
        outside.spawn(move || runtime.run(all));
        while begun.load(Relaxed) < count {
            std::thread::sleep(TICK);
        }
        println!("burst: {count} blocking calls have begun after {:.0?}", start.elapsed());
    });
}

fn crowd(count: usize, each: Duration) {
    let (running, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let cpu = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let compute = || {
        most.fetch_max(running.fetch_add(1, Relaxed) + 1, Relaxed);
        let end = cpu() + each;
        while cpu() < end {
            spin(TICK / 10);
        }
        running.fetch_sub(1, Relaxed);
    };
    let runtime = Runtime::builder().watchdog(None).build().unwrap();
    runtime.run(|| thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(compute)))));
    println!("crowd: of {count} threads that compute for {each:?}, {most:?} did at once");
}

fn main() {
    for hogs in [1, 4] {
        Runtime::builder().build().unwrap().run(|| oversleep!("parkway", parkway::thread, hogs));
        oversleep!("OS threads", std::thread, hogs);
    }
    burst(1000);
    burst(10_000);
    crowd(1000, 3 * TICK);
    crowd(100, 50 * TICK);
}
