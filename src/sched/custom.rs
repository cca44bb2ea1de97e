//! Threads that a user's [`Scheduler`](super::Scheduler) runs.
//!
//! Their home is the one carrier of the *background* scheduler. It counts them, and its OS thread
//! serves their timers and sockets, but it runs none of them.

use std::io;

use super::carrier::Progress;
use super::worker::Role;
use super::{Carrier, Runnable, Sched, Worker, current, visit};

/// Hands a new thread to its scheduler.
pub(crate) fn start(background: &Sched, runnable: Runnable) -> io::Result<()> {
    background.admit_elsewhere(&runnable)?;
    runnable.submit_slowly();
    Ok(())
}

/// Calls the thread's scheduler, or has the OS thread of `home` call it.
pub(super) fn submit(runnable: Runnable, home: &Carrier) {
    if current::here(|here| here.intercepted.get()) {
        return home.push([runnable]);
    }
    // A copy, because the thread may end and take its own with it before `execute` returns.
    let scheduler = runnable.header().scheduler().expect("it is custom").clone();
    visit::call_out(move || scheduler.execute(runnable));
}

/// Runs the thread on the calling OS thread until it parks, yields or ends.
pub(super) fn run(runnable: Runnable) {
    let background = runnable.header().home().expect("it has been started").sched();
    let run = |worker: &Worker<'_>| worker.run(runnable);
    match Worker::with((&background, 0), Role::Guest, &Progress::default(), run) {
        Some(again) => again.submit_slowly(),
        // If the thread has ended, there is memory to trim.
        None => background.rouse(),
    }
}
