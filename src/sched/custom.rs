//! Threads that a user's [`Scheduler`](super::Scheduler) runs.
//!
//! Their home is the one carrier of the *background* scheduler. It counts them, and its OS thread
//! serves their timers and sockets, but it runs none of them.

use std::any::Any;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::{Arc, OnceLock};

use super::carrier::Progress;
use super::worker::Role;
use super::{Carrier, Clock, Header, Runnable, Sched, Scheduler, Worker, current, visit};
use crate::sys;

/// What a thread has only if its scheduler is a user's.
pub(super) struct Custom {
    pub(super) scheduler: Arc<dyn Scheduler>,
    /// The scheduler's answers. They are needed in the middle of waits, where its code cannot run.
    clock: Option<Clock>,
    switches_at_every_call: bool,
    /// The OS thread that first ran an anchored thread.
    pub(super) anchor: OnceLock<std::thread::ThreadId>,
    pub(super) data: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Custom {
    #[cold]
    pub(super) fn new(scheduler: Arc<dyn Scheduler>) -> Box<Self> {
        Box::new(Self {
            clock: scheduler.clock(),
            switches_at_every_call: scheduler.switches_at_every_call(),
            scheduler,
            anchor: OnceLock::new(),
            data: OnceLock::new(),
        })
    }
}

impl Header {
    #[inline]
    pub(super) fn custom(&self) -> Option<&Custom> {
        self.extras.as_ref()?.custom.as_deref()
    }

    #[inline]
    pub(crate) fn clock(&self) -> Option<&Clock> {
        self.custom()?.clock.as_ref()
    }

    #[inline]
    pub(super) fn switches_at_every_call(&self) -> bool {
        self.custom().is_some_and(|custom| custom.switches_at_every_call)
    }
}

/// Whether the caller's scheduler has taken charge of time or of switching. Real time must then
/// decide nothing, or a run would not repeat.
pub(crate) fn is_simulated() -> bool {
    current::virtual_thread().is_some_and(|me| me.clock().is_some() || me.switches_at_every_call())
}

/// A number below `count`: the choice of the caller's scheduler, or else a random one.
pub(crate) fn choose(count: usize) -> usize {
    let scheduler = current::virtual_thread().and_then(|me| me.scheduler().cloned());
    scheduler.map_or_else(|| at_random(count), |scheduler| scheduler.choose(count) % count)
}

pub(super) fn at_random(count: usize) -> usize {
    RandomState::new().hash_one(()) as usize % count
}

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
    let progress = Progress { os_thread: sys::thread::cached_id().into(), ..Progress::default() };
    match Worker::with((&background, 0), Role::Guest, &progress, run) {
        Some(again) => again.submit_slowly(),
        // If the thread has ended, there is memory to trim.
        None => background.rouse(),
    }
}
