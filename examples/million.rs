//! Parks a million threads at once, measures what each takes, then wakes and joins them all.
//!
//!     cargo run --release --example million [THREADS] [STACK-KIB]
//!
//! It needs about 10 GB. The stacks are of 256 KiB, which takes fewer page tables than the default.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, hint, io};

use parkway::thread::{self, JoinHandle, State};

/// Resident memory and page tables, in bytes.
fn footprint() -> io::Result<u64> {
    let status: String = fs::read_to_string("/proc/self/status")?;
    let lines =
        status.lines().filter(|line| line.starts_with("VmRSS:") || line.starts_with("VmPTE:"));
    Ok(lines.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum::<u64>()
        << 10)
}

fn argument(place: usize, name: &str, default: u32) -> Result<u32, String> {
    let Some(text) = env::args().nth(place) else { return Ok(default) };
    text.parse().map_err(|error| format!("{name} is {text:?}: {error}"))
}

fn main() -> Result<(), Box<dyn Error>> {
    let wanted: u64 = argument(1, "THREADS", 1_000_000)?.into();
    let stack_size: usize = (argument(2, "STACK-KIB", 256)? as usize) << 10;
    let released = Arc::new(AtomicBool::new(false));
    let (before, start) = (footprint()?, Instant::now());

    let mut threads: Vec<JoinHandle<u64>> = Vec::new();
    let mut refusal: Option<io::Error> = None;
    for number in 0..wanted {
        let released = Arc::clone(&released);
        let spawned = thread::Builder::new().stack_size(stack_size).spawn(move || {
            // Real threads allocate, so whatever the allocator keeps for a thread is counted too.
            let number: Box<u64> = hint::black_box(Box::new(number));
            while !released.load(Ordering::Acquire) {
                thread::park();
            }
            *number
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
