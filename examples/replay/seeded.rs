//! A scheduler for tests: it runs one thread at a time, and a seed decides which.
//!
//! Threads change over wherever one parks or yields. The same seed gives the same interleaving, as
//! long as nothing outside takes part: a deadline, a socket or another OS thread.

use std::panic;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parkway::thread::{self, State, Thread};
use parkway::{Runnable, Scheduler};

/// With nothing to run for this long, the threads are taken to be deadlocked.
const PATIENCE: Duration = Duration::from_secs(30);

struct Inbox(mpsc::Sender<Runnable>);

impl Scheduler for Inbox {
    fn execute(&self, runnable: Runnable) {
        // After a deadlock nobody listens, and the thread is abandoned.
        let _ = self.0.send(runnable);
    }
}

/// Runs `body` as a virtual thread on the calling OS thread, until it and all its descendants have
/// ended. If it panics or they deadlock, this panics and prints the seed.
pub fn run<T: Send + 'static>(seed: u64, body: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, inbox) = mpsc::channel();
    let builder = thread::Builder::new().scheduler(Arc::new(Inbox(sender)));
    let main = builder.spawn(body).expect("the first thread starts");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut ready: Vec<Runnable> = Vec::new();
    let mut alive: usize = 0;
    loop {
        ready.extend(inbox.try_iter());
        if ready.is_empty() {
            if alive == 0 {
                break;
            }
            let woken = inbox.recv_timeout(PATIENCE);
            ready.push(woken.unwrap_or_else(|_| panic!("seed {seed}: {alive} threads are stuck")));
        }
        let runnable: Runnable = ready.swap_remove(random.usize(..ready.len()));
        let thread: Thread = runnable.thread();
        alive += usize::from(thread.state() == State::Started);
        runnable.run().expect("the caller is an ordinary OS thread");
        alive -= usize::from(thread.state() == State::Terminated);
    }
    main.join().unwrap_or_else(|payload| {
        eprintln!("the seed was {seed}");
        panic::resume_unwind(payload)
    })
}
