//! Futex wakes from callers that must not touch the runtime, such as a signal handler.
//!
//! They leave the address here, with no lock and no allocation, and an OS thread wakes everybody
//! who is parked on it. The same thread is the [`Lookout`].

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::futex::lookout::Lookout;
use super::futex::table::{self, Addresses, BUCKETS};
use super::gate;
use crate::sys::{self, Event, Mutex};

/// For each bucket, the addresses to wake.
static POSTED: [Addresses; BUCKETS] = [const { Addresses::new() }; BUCKETS];
pub(super) static BELL: Event = Event::new();
static STARTED: AtomicBool = AtomicBool::new(false);

pub(super) fn post(index: usize, address: usize) {
    POSTED[index].insert(address);
    BELL.notify();
}

/// Until this is true, no thread has parked in the table.
#[inline(always)]
pub(super) fn has_started() -> bool {
    STARTED.load(SeqCst)
}

/// Starts the relay, which never stops, unless it has been started. No thread may park on a futex
/// without it, so a caller who is told `false` waits in the kernel.
#[inline]
pub(super) fn is_running() -> bool {
    #[cold]
    fn start() -> bool {
        static STARTING: Mutex<()> = Mutex::new(());
        let _alone = STARTING.lock();
        // The caller may be waiting for the allocator's lock.
        if !STARTED.load(SeqCst) && sys::thread::spawn_bare(c"parkway-relay", run).is_ok() {
            STARTED.store(true, SeqCst);
        }
        STARTED.load(SeqCst)
    }

    has_started() || gate::serve(|| start().then_some(Ok(0))).is_some()
}

fn run() {
    let mut lookout = Lookout::new();
    loop {
        if BELL.wait(lookout.look_if_due()) {
            for (index, place) in POSTED.iter().enumerate() {
                if let Some(addresses) = place.take() {
                    table::wake_all(index, &addresses);
                }
            }
        }
    }
}
