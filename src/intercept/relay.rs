//! Futex wakes from callers that must not touch the runtime, such as a signal handler.
//!
//! They leave the address here, with no lock and no allocation, and an OS thread wakes everybody
//! who is parked on it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::futex::{self, Addresses, BUCKETS};
use super::gate;
use crate::sys::{self, Deadline, Event, Mutex};

/// For each bucket, the addresses to wake.
static POSTED: [Addresses; BUCKETS] = [const { Addresses::new() }; BUCKETS];
static BELL: Event = Event::new();

pub(super) fn post(index: usize, address: usize) {
    POSTED[index].insert(address);
    BELL.notify();
}

/// Starts the relay, which never stops, unless it has been started. No thread may park on a futex
/// without it, so a caller who is told `false` waits in the kernel.
#[inline]
pub(super) fn is_running() -> bool {
    static STARTED: AtomicBool = AtomicBool::new(false);

    #[cold]
    fn start() -> bool {
        static STARTING: Mutex<()> = Mutex::new(());
        let _alone = STARTING.lock();
        // The caller may be waiting for the allocator's lock.
        if !STARTED.load(Relaxed) && sys::thread::spawn_bare(c"parkway-relay", run).is_ok() {
            STARTED.store(true, Relaxed);
        }
        STARTED.load(Relaxed)
    }

    STARTED.load(Relaxed) || gate::serve(|| start().then_some(Ok(0))).is_some()
}

fn run() {
    while BELL.wait(Deadline::NEVER) {
        for (index, place) in POSTED.iter().enumerate() {
            if let Some(addresses) = place.take() {
                futex::wake_all(index, &addresses);
            }
        }
    }
}
