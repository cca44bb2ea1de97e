//! A program of std's threads and channels, with one call around `main`. It starts a chain of
//! threads, passes a number down it, and prints what that took.
//!
//!     cargo run --release --features intercept --example std_only [THREADS]
//!
//! With `PARKWAY_VIRTUAL_PTHREADS=0` it runs on OS threads. `benches/std_only` compares the two.

use std::error::Error;
use std::sync::mpsc;
use std::time::Instant;
use std::{env, fs, thread};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const LAPS: u32 = 10;

fn main() -> Result<()> {
    parkway::run(chain)
}

fn chain() -> Result<()> {
    let count: u32 = env::args().nth(1).map_or(Ok(10_000), |text| text.parse())?;
    let (before, start) = (memory()?, Instant::now());

    let (first, mut last) = mpsc::sync_channel(0);
    let mut threads = Vec::new();
    for _ in 0..count {
        let (to_next, from_this) = mpsc::sync_channel(0);
        let from_previous = std::mem::replace(&mut last, from_this);
        let pass_on = move || from_previous.iter().try_for_each(|sum: u32| to_next.send(sum + 1));
        threads.push(thread::Builder::new().spawn(pass_on)?);
    }
    let lap = || -> Result<()> {
        first.send(0)?;
        assert_eq!(last.recv()?, count);
        Ok(())
    };
    lap()?;
    let (started, count) = (start.elapsed(), count.max(1));
    println!("threads: {}", threads.len());
    println!("OS threads: {}", status("Threads:")?);
    println!("memory for each: {} bytes", memory()?.saturating_sub(before) / u64::from(count));
    println!("to start one: {:.2?}", started / count);

    let start = Instant::now();
    (0..LAPS).try_for_each(|_| lap())?;
    println!("to pass a message: {:.2?}", start.elapsed() / LAPS / count);

    drop(first);
    threads.into_iter().try_for_each(|thread| Ok(thread.join().expect("none panics")?))
}

/// Resident memory and page tables, in bytes. What else the kernel keeps for a thread is left out.
fn memory() -> Result<u64> {
    Ok((status("VmRSS:")? + status("VmPTE:")?) << 10)
}

fn status(field: &str) -> Result<u64> {
    let text = fs::read_to_string("/proc/self/status")?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(value.ok_or("/proc/self/status lacks a field")?.parse()?)
}
