//! Waiting without a futex.

use std::hint;

use super::kernel;

/// Waits for another OS thread that is a few instructions from done, or has been preempted there.
#[derive(Default)]
pub(crate) struct Backoff(u32);

impl Backoff {
    const SPINS: u32 = 8;
    const YIELDS: u32 = 16;

    /// Spins, then gives the core away, then sleeps: a yield alone would never let a thread of
    /// lower real-time priority finish.
    pub(crate) fn snooze(&mut self) {
        if self.0 < Self::SPINS {
            (0..1 << (self.0 / 2 + 1)).for_each(|_| hint::spin_loop());
        } else if self.0 < Self::SPINS + Self::YIELDS {
            // SAFETY: the call takes no arguments.
            unsafe { kernel::syscall(libc::SYS_sched_yield, [0; 6]) };
        } else {
            let nap = libc::timespec { tv_sec: 0, tv_nsec: 50_000 };
            // SAFETY: the kernel only reads `nap`.
            unsafe {
                kernel::syscall(libc::SYS_nanosleep, [&raw const nap as usize, 0, 0, 0, 0, 0])
            };
        }
        self.0 = self.0.saturating_add(1);
    }
}
