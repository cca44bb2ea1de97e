//! The housekeeper: a runtime's OS thread for chores that may allocate, wait or take long, and that
//! would therefore hold up the monitor. It trims memory, gives warnings, and clears up at the end.
//!
//! It ticks while the carriers are at work. When they have all gone quiet and there is nothing left
//! to trim, it sleeps until one of them rouses it.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use super::bursts::Bursts;
use super::watchdog::Watchdog;
use crate::sched::rest::Sweeper;
use crate::sched::{Sched, registry};
use crate::stack::{self, Trimmer};
use crate::sys::{self, Deadline};
use crate::tcb;

/// Memory that has lain unused for a whole period goes back to the system.
const TRIM_PERIOD: Duration = Duration::from_secs(1);

/// Runs until the scheduler has stopped, and then joins `others`, the rest of its OS threads.
pub(super) fn run(sched: &Arc<Sched>, threshold: Option<Duration>, others: Vec<JoinHandle<()>>) {
    static HOUSEKEEPERS: AtomicUsize = AtomicUsize::new(0);
    HOUSEKEEPERS.fetch_add(1, Relaxed);
    tick_until_stopped(sched, threshold);
    others.into_iter().for_each(|other| other.join().expect("a panic ends the process"));
    sched.finish(|| {
        // The pools are the process's. Emptying them would slow any other runtime, which trims
        // what it does not need.
        if HOUSEKEEPERS.fetch_sub(1, Relaxed) == 1 {
            stack::trim_all();
            tcb::trim_all();
        } else {
            registry::schedulers().iter().for_each(|other| other.housekeeper.notify());
        }
    });
}

fn tick_until_stopped(sched: &Sched, threshold: Option<Duration>) {
    let mut watchdog = threshold.map(|threshold| Watchdog::new(threshold, sched.carriers.len()));
    let (mut trimmer, mut trim_at) = (None, Deadline::NEVER);
    let (mut activity, mut was_called) = (0, false);
    let (mut sweeper, mut bursts) = (Sweeper::new(), Bursts::new());
    while !sched.has_stopped() {
        let now = Deadline::now();
        let is_active = mem::replace(&mut activity, sched.activity()) != activity || was_called;
        let is_quiet = || sched.is_quiet() && sched.activity() == activity;
        let is_dormant = !is_active && sched.housekeeper.go_dormant_if(is_quiet);

        if now >= trim_at {
            let keeps_pools = bursts.await_next(sched.counts().spawned, now);
            let has_more = (keeps_pools || stack::trim() | tcb::trim()) | sweeper.tick(sched);
            trim_at = if has_more { Deadline::after(TRIM_PERIOD) } else { Deadline::NEVER };
        }
        if !is_dormant {
            sweeper.note_activity();
            trim_at = trim_at.min(now.plus(TRIM_PERIOD));
        }
        trimmer = (trim_at != Deadline::NEVER).then(|| trimmer.unwrap_or_else(Trimmer::new));

        if let Some(warning) = sched.spares.take_warning() {
            sys::warn(warning);
        }
        let watching = watchdog.as_mut().filter(|_| !is_dormant);
        let look_at = watching.map_or(Deadline::NEVER, |watchdog| watchdog.tick(sched, now));
        was_called = sched.housekeeper.wait(trim_at.min(look_at));
    }
}
