//! Starting OS threads on behalf of one that has changed.
//!
//! An OS thread inherits most of what the kernel keeps for its creator. The runtime's own serve
//! every thread, so a changed OS thread must not create them. It asks its monitor, on which no
//! user's code ever runs. The monitor may not allocate, so it starts an OS thread for the errand.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr};

use nix::errno::Errno;

use super::Retirement;
use crate::sched::kernel_state::stay;
use crate::sched::{Sched, current};
use crate::sys::thread::Errand;
use crate::sys::{self, Deadline, Event, Mutex, fork, os_thread_local};

/// Takes one errand at a time.
pub(super) struct Errands {
    turn: Mutex<()>,
    /// Points at the asker's [`Errand`], until the monitor has taken that.
    waiting: AtomicPtr<()>,
    /// Zero, or why the errand got no OS thread.
    refusal: AtomicI32,
    done: Event,
}

impl Errands {
    pub(super) fn new() -> Self {
        let (turn, waiting, refusal) = Default::default();
        Self { turn, waiting, refusal, done: Event::new() }
    }
}

os_thread_local! {
    static PASSES_ON: Cell<bool> = const { Cell::new(false) };
}

/// Calls `start`, whose OS threads are the caller's own and so inherit what it has changed.
pub(crate) fn inheriting<R>(start: impl FnOnce() -> R) -> R {
    let before = PASSES_ON.with(|flag| flag.replace(true));
    let result = start();
    PASSES_ON.with(|flag| flag.set(before));
    result
}

/// The scheduler that starts OS threads for the caller, if the caller's own has changed: it has
/// retired, holds something of its thread's for the moment, or is the child of one that has retired.
pub(in crate::sched) fn starter() -> Option<Arc<Sched>> {
    if PASSES_ON.with(Cell::get) {
        return None;
    }
    Retirement::sched().or_else(|| {
        let me =
            current::known_thread().filter(|me| me.scheduler().is_none() && !fork::forked())?;
        let sched = me.sched()?;
        let stays = me.is_virtual() && me.kernel.stays();
        (stays || stay::needs_os_thread_for_child(&sched)).then_some(sched)
    })
}

/// Runs `errand` on an OS thread that has not changed, which may be the caller's.
pub(in crate::sched) fn delegate(mut errand: Errand<'_>) -> Result<(), Errno> {
    let Some(sched) = starter() else {
        errand();
        return Ok(());
    };
    let errands = &sched.spares.errands;
    let _turn = errands.turn.lock();
    // Release pairs with the swap in `serve`.
    errands.waiting.store((&raw mut errand).cast(), Release);
    sched.monitor.notify();
    errands.done.wait(Deadline::NEVER);
    match errands.refusal.swap(0, Relaxed) {
        0 => Ok(()),
        refusal => Err(Errno::from_raw(refusal)),
    }
}

/// The monitor's side.
pub(super) fn serve(sched: &Arc<Sched>) {
    let errands = &sched.spares.errands;
    let address = errands.waiting.swap(ptr::null_mut(), Acquire).expose_provenance();
    if address == 0 {
        return;
    }
    let own = sched.clone();
    let started = sys::thread::spawn_bare(c"parkway-errand", move || {
        // SAFETY: the asker lends the errand, which is `Send`, until `done` is notified.
        unsafe { (*ptr::with_exposed_provenance_mut::<Errand<'_>>(address))() };
        own.spares.errands.done.notify();
    });
    if let Err(errno) = started {
        errands.refusal.store(errno as i32, Relaxed);
        errands.done.notify();
    }
}
