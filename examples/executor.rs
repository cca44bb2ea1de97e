//! A single-threaded executor: virtual threads that all run on the main thread, in turn.
//!
//! The same loop fits inside an event loop that already owns its OS thread, such as a game's.

use std::error::Error;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parkway::{Runnable, Scheduler, thread};

struct Queue(mpsc::Sender<Runnable>);

impl Scheduler for Queue {
    fn execute(&self, runnable: Runnable) {
        // Once the loop has ended this drops the runnable, which abandons its thread.
        let _ = self.0.send(runnable);
    }
}

/// Runs `body`, and the threads that it spawns, on the calling OS thread until `body` returns.
fn run_here<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Box<dyn Error>> {
    let (sender, runnables) = mpsc::channel();
    let first = thread::Builder::new().scheduler(Arc::new(Queue(sender))).spawn(body)?;
    while !first.is_finished() {
        runnables.recv()?.run()?;
    }
    Ok(first.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload)))
}

fn tick(name: &str, period: Duration) -> u32 {
    for count in 1..=3 {
        thread::sleep(period);
        println!("{name} {count}");
    }
    3
}

fn main() -> Result<(), Box<dyn Error>> {
    let ticks: u32 = run_here(|| {
        // Children inherit the scheduler, and their sleeps overlap.
        let quick = thread::spawn(|| tick("quick", Duration::from_millis(20)));
        let slow = thread::spawn(|| tick("slow", Duration::from_millis(50)));
        quick.join().unwrap() + slow.join().unwrap()
    })?;
    println!("{ticks} ticks, all on the main thread");
    Ok(())
}
