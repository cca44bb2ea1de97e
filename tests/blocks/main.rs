//! A thread's control block: what moves with it, what libc makes of it, and what it costs.

#[path = "../common/child.rs"]
mod child;
#[path = "../common/roaming.rs"]
mod roaming;
#[path = "../common/usage.rs"]
mod usage;

mod allocator;
#[cfg(target_env = "gnu")]
mod heap;
mod identity;
mod keys;
mod libc_calls;
mod lifetime;
#[cfg(not(target_feature = "crt-static"))]
mod loading;
mod making;
#[cfg(not(target_feature = "crt-static"))]
mod plugin;
#[cfg(not(target_feature = "crt-static"))]
mod preloaded;
mod process;
#[cfg(target_env = "gnu")]
mod rseq;

use std::time::{Duration, Instant};

use parkway::sync::Barrier;
use parkway::thread;
use roaming::{PATIENCE, block_for, gettid, hop, relayed, runtime, wait_until};

/// Returns what `measure` says while `count` threads, which have each run `work`, are parked.
fn while_parked<T>(count: usize, work: impl Fn() + Sync, measure: impl FnOnce() -> T) -> T {
    let barrier = Barrier::new(count + 1);
    thread::scope(|scope| {
        for _ in 0..count {
            scope.spawn(|| {
                work();
                barrier.wait();
                barrier.wait();
            });
        }
        barrier.wait();
        let measured = measure();
        barrier.wait();
        measured
    })
}

/// A pthread mutex that knows its owner.
fn checking_mutex() -> libc::pthread_mutex_t {
    // SAFETY: zeros are valid for both, and neither libc minds that an unlocked mutex moves.
    unsafe {
        let (mut attributes, mut mutex) = std::mem::zeroed();
        libc::pthread_mutexattr_settype(&mut attributes, libc::PTHREAD_MUTEX_ERRORCHECK);
        assert_eq!(libc::pthread_mutex_init(&mut mutex, &attributes), 0);
        mutex
    }
}

/// Moves the caller off its carrier, by having an anchored thread block that.
fn change_carrier() {
    let before: i32 = gettid();
    let start = Instant::now();
    while gettid() == before {
        assert!(start.elapsed() < PATIENCE, "the thread never moved");
        let blocker = thread::Builder::new().roaming(false);
        let blocker = blocker.spawn(|| block_for(Duration::from_millis(3))).unwrap();
        thread::yield_now();
        // On a spare, only this brings it back to a carrier.
        if gettid() == before {
            blocker.join().unwrap();
        }
    }
}
