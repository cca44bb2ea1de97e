//! Futex wakes from callers that must not touch the runtime, such as a signal handler.
//!
//! They leave the address here, with no lock and no allocation, and an OS thread wakes everybody
//! who is parked on it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::{io, thread};

use super::futex::{self, Addresses, BUCKETS};
use crate::sys::{self, Deadline};

/// For each bucket, the addresses to wake.
static POSTED: [Addresses; BUCKETS] = [const { Addresses::new() }; BUCKETS];
/// One if anything has been posted since the relay last began to look.
static BELL: AtomicU32 = AtomicU32::new(0);

pub(super) fn post(index: usize, address: usize) {
    POSTED[index].insert(address);
    // Release pairs with the swap in `run`.
    if BELL.swap(1, Release) == 0 {
        sys::futex_wake(&BELL);
    }
}

/// Starts the relay, which never stops.
pub(super) fn start() -> io::Result<()> {
    let started = thread::Builder::new().name("parkway-relay".into()).spawn(run);
    started.map(drop).map_err(|cause| {
        let limits = "check the limits on threads (RLIMIT_NPROC, pids.max) and on memory";
        io::Error::new(
            cause.kind(),
            format!("cannot start `intercept`'s thread: {cause}; {limits}"),
        )
    })
}

fn run() {
    loop {
        while BELL.swap(0, AcqRel) == 0 {
            sys::futex_wait(&BELL, 0, Deadline::NEVER);
        }
        for (index, place) in POSTED.iter().enumerate() {
            if let Some(addresses) = place.take() {
                futex::wake_all(index, &addresses);
            }
        }
    }
}
