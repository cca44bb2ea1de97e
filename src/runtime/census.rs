//! Finding every thread of the process.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::custom;
use super::shared::Shared;
use crate::sched::{Thread, current};
use crate::sys::StaticLock;

static RUNTIMES: StaticLock<Vec<Weak<Shared>>> = StaticLock::new(Vec::new());

pub(super) fn enter(runtime: &Arc<Shared>) {
    let mut runtimes = RUNTIMES.lock();
    runtimes.retain(|other| other.strong_count() > 0);
    runtimes.push(Arc::downgrade(runtime));
}

/// Threads that are run in the same way.
pub(crate) struct Household {
    pub(crate) threads: Vec<Thread>,
    runtime: Option<Arc<Shared>>,
}

impl Household {
    /// The id of the thread that is mounted on this carrier, if the threads have a runtime.
    pub(crate) fn mounted_on(&self, carrier: usize) -> Option<u64> {
        let id: u64 = self.runtime.as_ref()?.carriers.get(carrier)?.pulse.running.load(Relaxed);
        (id != 0).then_some(id)
    }
}

/// Each runtime's threads, those of custom schedulers, and the OS threads that have used parkway.
pub(crate) fn households() -> Vec<Household> {
    let runtimes: Vec<Weak<Shared>> = RUNTIMES.lock().clone();
    let runtimes = runtimes.iter().filter_map(Weak::upgrade);
    let others = [custom::threads(), current::os_threads()];
    runtimes
        .map(|runtime| Household { threads: runtime.threads(), runtime: Some(runtime) })
        .chain(others.map(|threads| Household { threads, runtime: None }))
        .collect()
}
