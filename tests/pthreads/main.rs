//! Virtual pthreads: the threads that std, C and C++ start.

#![cfg(feature = "intercept")]

#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;
#[path = "../common/usage.rs"]
mod usage;

mod choice;
mod foreign;
mod os_threads;
mod standard;

use std::thread;

fn is_virtual() -> bool {
    parkway::thread::current().is_virtual()
}

/// Whether std starts a virtual thread for the caller.
fn spawns_virtual() -> bool {
    thread::spawn(is_virtual).join().unwrap()
}

/// Runs `body` beneath `run`, with a time limit.
#[track_caller]
fn beneath_run(body: impl FnOnce() + Send + 'static) {
    limit::limited(|| parkway::run(body));
}
