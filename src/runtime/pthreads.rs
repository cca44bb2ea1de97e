//! Which calls of `pthread_create` start a virtual thread.

#![cfg(feature = "intercept")]

use std::ptr;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::settings;
use crate::continuation::chain;
use crate::sched::current;
use crate::sys::{Critical, fatal, fork};

/// Whether the caller's `pthread_create` is to start a virtual thread. The runtime starts its own
/// OS threads inside [`Critical`], or from a worker that has no thread mounted.
pub(crate) fn are_virtual() -> bool {
    let me = current::virtual_thread();
    let is_runtimes =
        Critical::is_entered() || me.is_none() && current::with_worker(|_| ()).is_some();
    if is_runtimes || fork::forked() {
        return false;
    }
    // SAFETY: the chain is the caller's, and does not change during the call.
    let has_pin = || unsafe { chain::pin_between(chain::top(), ptr::null()) }.is_some();
    let is_pinned = me.as_ref().map_or_else(has_pin, |me| !me.can_unmount());
    !is_pinned && for_process().unwrap_or_else(|| me.is_some_and(|me| me.virtual_pthreads))
}

/// What the variable said when it was first needed.
fn for_process() -> Option<bool> {
    const VALUES: [Option<bool>; 3] = [None, Some(false), Some(true)];
    // Not a `OnceLock`, for which the child of a fork could wait for ever.
    static INDEX: AtomicU8 = AtomicU8::new(u8::MAX);
    VALUES.get(usize::from(INDEX.load(Relaxed))).copied().unwrap_or_else(|| {
        let value = Critical::during(settings::virtual_pthreads_variable);
        let value = value.unwrap_or_else(|error| fatal(format_args!("{error}")));
        INDEX.store(value.map_or(0, |on| 1 + u8::from(on)), Relaxed);
        value
    })
}
