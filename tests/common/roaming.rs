//! For tests of threads that change OS thread.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{panic, thread as os};

use parkway::{Runnable, Runtime, Scheduler, thread};

/// Only a test that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn runtime(carriers: usize) -> Runtime {
    Runtime::builder().carriers(carriers).roaming(true).build().unwrap()
}

/// The OS thread that the caller is on.
pub fn gettid() -> i32 {
    parkway::pinned(nix::unistd::gettid).as_raw()
}

/// Waits in the kernel, whatever kind of thread the caller is.
pub fn block_for(time: Duration) {
    parkway::pinned(|| os::sleep(time));
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Gives each turn of a thread to a new OS thread, which exits afterwards.
struct Relay(mpsc::Sender<Runnable>);

impl Scheduler for Relay {
    fn execute(&self, runnable: Runnable) {
        self.0.send(runnable).unwrap();
    }
}

/// Runs `body` on a roaming thread that changes OS thread at every park, as its children do.
pub fn relayed<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, runnables) = mpsc::channel();
    let builder = thread::Builder::new().roaming(true).scheduler(Arc::new(Relay(sender)));
    let handle = builder.spawn(body).unwrap();
    while !handle.is_finished() {
        let runnable: Runnable = runnables.recv_timeout(PATIENCE).unwrap();
        os::spawn(|| runnable.run().unwrap()).join().unwrap();
    }
    handle.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Moves a [`relayed`] thread to another OS thread.
pub fn hop() {
    let before: i32 = gettid();
    thread::yield_now();
    assert_ne!(gettid(), before);
}
