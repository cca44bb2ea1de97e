//! A thread's control block: what moves with it, what libc makes of it, and what it costs.

#[path = "../common/child.rs"]
mod child;
#[path = "../common/usage.rs"]
mod usage;

mod allocator;
mod identity;
mod libc_calls;
mod lifetime;
mod loading;
mod making;
mod plugin;
mod process;

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{panic, thread as os};

use parkway::sync::Barrier;
use parkway::{Runnable, Runtime, Scheduler, thread};

/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

fn runtime(carriers: usize) -> Runtime {
    Runtime::builder().carriers(carriers).roaming(true).build().unwrap()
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

/// Returns what `measure` says while `count` threads, which have each run `work`, are parked.
fn while_parked<T>(count: usize, work: impl Fn() + Sync, measure: impl FnOnce() -> T) -> T {
    let barrier = Barrier::new(count + 1);
    thread::scope(|scope| {
        for _ in 0..count {
            scope.spawn(|| {
                work();
                barrier.wait();
                barrier.wait();
            });
        }
        barrier.wait();
        let measured = measure();
        barrier.wait();
        measured
    })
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
    let builder = thread::Builder::new().roaming(true).scheduler(Arc::new(Relay(sender)));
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

/// Moves the caller off its carrier, by having an anchored thread block that.
fn change_carrier() {
    let before: i32 = gettid();
    let start = Instant::now();
    while gettid() == before {
        assert!(start.elapsed() < PATIENCE, "the thread never moved");
        let blocker = thread::Builder::new().roaming(false);
        let blocker = blocker.spawn(|| block_for(Duration::from_millis(3))).unwrap();
        thread::yield_now();
        // On a spare, only this brings it back to a carrier.
        if gettid() == before {
            blocker.join().unwrap();
        }
    }
}
