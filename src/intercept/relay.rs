//! Futex wakes from callers that must not touch the runtime, such as a signal handler.
//!
//! They leave the address here, with no lock and no allocation, and an OS thread wakes everybody
//! who is parked on it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::{io, thread};

use super::futex::{self, BUCKETS};
use crate::sys::{self, Deadline};

/// Stands for every address of a bucket, when a second is posted there.
const SEVERAL: usize = usize::MAX;

/// For each bucket, the address to wake, or zero.
static POSTED: [AtomicUsize; BUCKETS] = [const { AtomicUsize::new(0) }; BUCKETS];
/// One if anything has been posted since the relay last began to look.
static BELL: AtomicU32 = AtomicU32::new(0);

pub(super) fn post(index: usize, address: usize) {
    let add =
        |posted: usize| Some(if posted == 0 || posted == address { address } else { SEVERAL });
    // Both releases pair with the swaps in `run`. The update always succeeds.
    let _ = POSTED[index].fetch_update(Release, Relaxed, add);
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
            if place.load(Relaxed) != 0 {
                let posted: usize = place.swap(0, Acquire);
                futex::wake_all(index, |address| posted == SEVERAL || address == posted);
            }
        }
    }
}
