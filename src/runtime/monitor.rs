//! The runtime's background thread. It gives unused memory back, and clears up at the end.
//!
//! It ticks while carriers are at work. When they have all gone quiet and there is nothing left to
//! trim, it sleeps until one of them rouses it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, OnceLock};
use std::thread::{self as os, JoinHandle};
use std::time::Duration;

use super::relief::Relief;
use super::shared::Shared;
use super::watchdog::Watchdog;
use crate::stack::{self, Trimmer};
use crate::sys::Deadline;
use crate::tcb;

/// Memory that has lain unused for a whole period goes back to the system.
const TRIM_PERIOD: Duration = Duration::from_secs(1);

/// How others wake the monitor.
#[derive(Default)]
pub(super) struct Bell {
    /// The monitor has stopped ticking.
    dormant: AtomicBool,
    /// It has stopped looking for blocked carriers.
    dozing: AtomicBool,
    thread: OnceLock<os::Thread>,
}

impl Bell {
    /// Called by a carrier that is no longer asleep.
    #[inline]
    pub(super) fn rouse(&self) {
        // Pairs with the fence in `goes_dormant`: it sees the carrier awake, or this sees it dormant.
        fence(SeqCst);
        let clear = |flag: &AtomicBool| flag.load(Relaxed) && flag.swap(false, Relaxed);
        if clear(&self.dormant) | clear(&self.dozing) {
            self.ring();
        }
    }

    /// Whether the monitor may stop looking for blocked carriers until it is roused.
    pub(super) fn doze(&self, all_asleep: impl Fn() -> bool) -> bool {
        all_asleep() && {
            self.dozing.store(true, Relaxed);
            // Pairs with the fence in `rouse`.
            fence(SeqCst);
            all_asleep()
        }
    }

    /// Makes the monitor tick now.
    pub(super) fn ring(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }
}

pub(super) fn run(shared: &Arc<Shared>, carriers: Vec<JoinHandle<()>>) {
    shared.monitor.thread.get_or_init(os::current);
    let mut trimmer: Option<Trimmer> = None;
    let mut trim_at: Deadline = Deadline::NEVER;
    let (mut switches, mut dormant): (u64, bool) = (0, false);
    let mut relief = Relief::new(shared);
    let mut watchdog = Watchdog::new(shared);
    while !shared.has_stopped() {
        let now = Deadline::now();
        let roused: bool = dormant && !shared.monitor.dormant.load(Relaxed);
        let latest: u64 =
            shared.carriers.iter().map(|carrier| carrier.pulse.switches.load(Relaxed)).sum();
        let active: bool = std::mem::replace(&mut switches, latest) != latest || roused;
        dormant = !active && goes_dormant(shared);

        if now >= trim_at {
            let more: bool = stack::trim() | tcb::trim();
            trim_at = if more { Deadline::after(TRIM_PERIOD) } else { Deadline::NEVER };
        }
        if !dormant {
            trim_at = trim_at.min(now.plus(TRIM_PERIOD));
        }
        if trim_at == Deadline::NEVER {
            trimmer = None;
        } else {
            trimmer.get_or_insert_with(Trimmer::new);
        }
        let look_at: Deadline = if dormant { Deadline::NEVER } else { watchdog.tick(now) };
        match trim_at.min(look_at).min(relief.tick(now)) {
            Deadline::NEVER => os::park(),
            until => os::park_timeout(until.since(Deadline::now())),
        }
    }

    drop(relief);
    carriers.into_iter().for_each(|carrier| drop(carrier.join()));
    shared.pool.shutdown();
    shared.carriers.iter().for_each(|carrier| carrier.poller.close());
    drop(trimmer);
    stack::trim_all();
    tcb::trim_all();
}

fn goes_dormant(shared: &Shared) -> bool {
    shared.monitor.dormant.store(true, Relaxed);
    fence(SeqCst);
    let quiet: bool = shared.carriers.iter().all(|carrier| carrier.asleep.load(Relaxed));
    if !quiet {
        shared.monitor.dormant.store(false, Relaxed);
    }
    quiet
}
