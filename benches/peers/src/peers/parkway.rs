//! parkway, with its default settings or with sharing threads.

#[path = "blocking.rs"]
mod workloads;

use std::hint::black_box;
use std::io;

use parkway::net::{TcpListener, TcpStream};
use parkway::sync::mpsc::sync_channel;
use parkway::sync::{Barrier, Mutex, mpsc};
use parkway::thread::{JoinHandle, sleep, spawn, yield_now};
use parkway::{Continuation, Runtime, Step, Yielder};

use super::Run;
use crate::workload::{Stopwatch, Workload, check_sum};

/// Eight such stacks share a page of page tables.
const SHARING_STACK: usize = 256 << 10;

pub fn start(carriers: usize, is_sharing: bool) -> io::Result<Run> {
    let mut builder = Runtime::builder().carriers(carriers);
    if is_sharing {
        // SAFETY: no workload switches while it uses a thread-local or holds stdout's lock.
        builder = unsafe { builder.stack_size(SHARING_STACK).share_thread_locals() };
    }
    let runtime: Runtime = builder.build()?;
    Ok(Box::new(move |workload, size| match workload {
        Workload::Switch => switch(size),
        _ => runtime.run(|| workloads::run(workload, size)),
    }))
}

fn pair_channel() -> (mpsc::SyncSender<u64>, mpsc::Receiver<u64>) {
    sync_channel(1)
}

fn switch(size: u64) -> f64 {
    let count =
        move |yielder: &Yielder<(), u64>, ()| (0..size).for_each(|number| yielder.suspend(number));
    let mut numbers = black_box(Continuation::new(count));
    let (stopwatch, mut total) = (Stopwatch::start(), 0);
    while let Step::Yielded(number) = numbers.resume(()) {
        total += number;
    }
    check_sum(total, size);
    stopwatch.nanos_each(size)
}
