//! How the scheduler shares a carrier, gives up a core and keeps memory:
//!
//!     cargo bench --bench policy -- [shares] [crowded] [bursts]

mod common;

use std::env;
use std::hint::{black_box, spin_loop};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use common::{Kind, heading, median, medians, row};
use nix::time::ClockId;
use parkway::sync::mpsc::sync_channel;
use parkway::thread;

#[inline(never)]
fn stroke(work: u64, counted: u64) -> u64 {
    (0..work).fold(counted, |sum, _| black_box(sum + 1))
}

/// Two threads pass a ball, and count to `work` before each pass. Returns how much they counted.
fn rally(work: u64, done: &AtomicBool) -> f64 {
    let ((there, serves), (back, returns)) = (sync_channel(0), sync_channel(0));
    thread::scope(|scope| {
        scope.spawn(move || serves.iter().try_for_each(|ball| back.send(stroke(work, ball))));
        let (there, mut ball) = (there, 0);
        while !done.load(Relaxed) {
            there.send(stroke(work, ball)).unwrap();
            ball = returns.recv().unwrap();
        }
        ball as f64
    })
}

/// A pair that works for long between messages, beside one that does not, on one carrier.
fn shares() {
    let columns = [
        "Its work over the light pair's",
        "A fifth thread's median wait, in heavy turns",
        "Its p99",
    ];
    heading("A heavy pair's steps a message", &columns);
    for heavy in [100_000, 1_000_000, 3_000_000] {
        let time = |_| (Instant::now(), stroke(heavy, 0)).0.elapsed().as_secs_f64();
        let (turn, done) = (median((0..51).map(time).collect()), AtomicBool::new(false));
        let watch = || {
            let wait = |_| (Instant::now(), thread::yield_now()).0.elapsed();
            let mut waits: Vec<_> = (0..).map(wait).take_while(|_| !done.load(Relaxed)).collect();
            waits.sort_unstable();
            [50, 99].map(|part| waits[waits.len() * part / 100].as_secs_f64() / turn)
        };
        let figures = Kind::Default.runtime(1).run(|| {
            thread::scope(|scope| {
                let pairs = [heavy, 1000].map(|work| (work, &done));
                let pairs = pairs.map(|(work, done)| scope.spawn(move || rally(work, done)));
                let watcher = scope.spawn(watch);
                thread::sleep(Duration::from_secs(1));
                done.store(true, Relaxed);
                let [heavy, light] = pairs.map(|pair| pair.join().unwrap());
                let [usual, tail] = watcher.join().unwrap();
                [heavy / light, usual, tail]
            })
        });
        row(&heavy.to_string(), &figures);
    }
}

/// The process's CPU time for a round trip in microseconds, with `$pairs` pairs at once.
macro_rules! cpu_a_trip {
    ($library:ident, $pairs:expr, $($spawn:tt)+) => {{
        const TRIPS: u32 = 20_000;
        let cpu = || Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap());
        let (before, mut threads) = (cpu(), Vec::new());
        for _ in 0..$pairs {
            let channel = $library::sync::mpsc::sync_channel::<u32>;
            let ((there, serves), (back, returns)) = (channel(1), channel(1));
            let trip = move |ball| assert!(there.send(ball).is_ok() && returns.recv() == Ok(ball));
            threads.push($($spawn)+(move || (0..TRIPS).for_each(trip)));
            threads.push($($spawn)+(move || serves.iter().for_each(|ball| back.send(ball).unwrap())));
        }
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        (cpu() - before).as_secs_f64() * 1e6 / f64::from(TRIPS) / $pairs as f64
    }};
}

/// A process that wants a core, and ends by itself if it is forgotten.
struct Rival(Child);

impl Drop for Rival {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Anchored threads from outside go to each carrier in turn, so each has a carrier to itself.
fn crowded() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let rival = |_| Rival(Command::new(env::current_exe().unwrap()).arg("spin").spawn().unwrap());
    heading("CPU a round trip across two carriers (µs)", &["parkway", "OS threads"]);
    for (name, rivals, pairs) in [
        ("Alone", 0, 1),
        ("Beside a busy process for each core", cores, 1),
        ("With four carriers for each core", 0, 2 * cores),
        ("With both", cores, 2 * cores),
    ] {
        let _rivals: Vec<Rival> = (0..rivals).map(rival).collect();
        let runtime = Kind::Anchored.runtime(2 * pairs);
        let sample = |&is_ours: &bool| match is_ours {
            true => cpu_a_trip!(parkway, pairs, runtime.spawn),
            false => cpu_a_trip!(std, pairs, std::thread::spawn),
        };
        row(name, &medians(3, &[true, false], sample));
    }
}

/// The first burst finds no memory, and the second shows the period.
fn bursts() {
    const THREADS: usize = 10_000;
    let runtime = Kind::Default.runtime(1);
    let pooled = || runtime.metrics().stack_bytes_pooled as f64 / f64::from(2 << 20);
    let burst = |_| {
        let (start, gate) = (Instant::now(), parkway::sync::Barrier::new(THREADS));
        let meet = || gate.wait();
        runtime.run(|| thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(meet))));
        let each = start.elapsed().as_secs_f64() * 1e6 / THREADS as f64;
        thread::sleep(Duration::from_secs(4));
        each
    };
    let each: Vec<f64> = (0..5).map(burst).collect();
    thread::sleep(Duration::from_secs(6));
    heading(
        "Bursts of 10,000 threads, 4 s apart",
        &["First", "Second", "Later", "Stacks kept 10 s after the last"],
    );
    row("A thread (µs)", &[each[0], each[1], median(each[2..].to_vec()), pooled()]);
}

fn main() {
    let asked: Vec<String> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if asked == ["spin"] {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(120) {
            spin_loop();
        }
        return;
    }
    for (name, table) in [("shares", shares as fn()), ("crowded", crowded), ("bursts", bursts)] {
        if asked.is_empty() || asked.iter().any(|word| word == name) {
            table();
        }
    }
}
