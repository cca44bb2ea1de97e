//! Parks a million threads at once, measures what each takes, then wakes and joins them all.
//!
//! `cargo run --release --example million [THREADS]`

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use parkway::thread::{self, JoinHandle, State};

/// Resident memory and page tables, in bytes.
fn footprint() -> io::Result<u64> {
    let status: String = fs::read_to_string("/proc/self/status")?;
    let lines =
        status.lines().filter(|line| line.starts_with("VmRSS:") || line.starts_with("VmPTE:"));
    Ok(lines.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum::<u64>()
        << 10)
}

fn main() -> Result<(), Box<dyn Error>> {
    let wanted: u64 = match env::args().nth(1) {
        Some(count) => count.parse().map_err(|error| format!("THREADS is {count:?}: {error}"))?,
        None => 1_000_000,
    };
    let released = Arc::new(AtomicBool::new(false));
    let (before, start) = (footprint()?, Instant::now());

    let mut threads: Vec<JoinHandle<u64>> = Vec::new();
    let mut refusal: Option<io::Error> = None;
    for number in 0..wanted {
        let released = Arc::clone(&released);
        let spawned = thread::Builder::new().spawn(move || {
            while !released.load(Ordering::Acquire) {
                thread::park();
            }
            number
        });
        match spawned {
            Ok(handle) => threads.push(handle),
            Err(error) => {
                refusal = Some(error);
                break;
            }
        }
    }
    for handle in &threads {
        while handle.thread().state() != State::Parked {
            thread::sleep(Duration::from_millis(1));
        }
    }
    let count = threads.len() as u64;
    let each: u64 = footprint()?.saturating_sub(before) / count.max(1);
    println!("{count} threads parked in {:.2?}, {each} bytes each", start.elapsed());

    let start = Instant::now();
    released.store(true, Ordering::Release);
    threads.iter().for_each(|handle| handle.thread().unpark());
    let sum: u64 = threads.into_iter().map(|handle| handle.join().expect("none panics")).sum();
    assert_eq!(sum, (0..count).sum::<u64>());
    println!("all woken and joined in {:.2?}", start.elapsed());

    refusal.map_or(Ok(()), |error| Err(format!("thread {count} could not start: {error}").into()))
}
