//! Roaming threads: what moves with them, what works on them, and who runs them.
//!
//! `.ci/steps/release` runs these again under fat LTO, where a stale thread-local would show.

#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;

mod ending;
mod isolation;
mod on_carrier;
mod scheduling;
mod spares;
mod std_calls;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fs, panic, thread as os};

use parkway::{Runnable, Runtime, Scheduler, thread};

/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

fn runtime(carriers: usize) -> Runtime {
    Runtime::builder().carriers(carriers).build().unwrap()
}

/// The OS thread that the caller is on.
fn gettid() -> i32 {
    nix::unistd::gettid().as_raw()
}

/// Waits in the kernel, whatever kind of thread the caller is.
fn block_for(time: Duration) {
    parkway::pinned(|| os::sleep(time));
}

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// The folders in `/proc` of this process's OS threads that have this name.
fn os_threads(name: &str) -> Vec<PathBuf> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let named = |task: &PathBuf| {
        fs::read_to_string(task.join("comm")).is_ok_and(|comm| comm.trim_end() == name)
    };
    tasks.filter(named).collect()
}

/// How often the OS threads with these names have gone to sleep.
fn sleeps_of(names: &[&str]) -> u64 {
    let sleeps = |task: PathBuf| -> Option<u64> {
        let status: String = fs::read_to_string(task.join("status")).ok()?;
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count?.trim().parse().ok()
    };
    names.iter().flat_map(|name| os_threads(name)).filter_map(sleeps).sum()
}

/// Gives each turn of a thread to a new OS thread, which exits afterwards.
struct Relay(mpsc::Sender<Runnable>);

impl Scheduler for Relay {
    fn execute(&self, runnable: Runnable) {
        self.0.send(runnable).unwrap();
    }
}

/// Runs `body` on a roaming thread that changes OS thread at every park, as its children do.
fn relayed<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, runnables) = mpsc::channel();
    let builder = thread::Builder::new().scheduler(Arc::new(Relay(sender)));
    let handle = builder.spawn(body).unwrap();
    while !handle.is_finished() {
        let runnable: Runnable = runnables.recv_timeout(PATIENCE).unwrap();
        os::spawn(|| runnable.run().unwrap()).join().unwrap();
    }
    handle.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Moves a [`relayed`] thread to another OS thread.
fn hop() {
    let before: i32 = gettid();
    thread::yield_now();
    assert_ne!(gettid(), before);
}
