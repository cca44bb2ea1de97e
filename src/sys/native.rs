//! The facade's real side. `modelled.rs` gives loom the same names.

use std::arch::asm;
use std::ptr;

use nix::time::ClockId;

pub(crate) use crossbeam_queue::SegQueue;
pub(crate) use std::sync::atomic;
pub(crate) use std::thread_local as os_thread_local;

pub(crate) use super::backoff::Backoff;
use super::{Deadline, kernel};
use atomic::AtomicU32;

#[inline]
pub(crate) fn clock_nanos() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC.now().expect("Linux always has a monotonic clock");
    now.tv_sec() as u64 * 1_000_000_000 + now.tv_nsec() as u64
}

/// A plain store, to a byte that other threads may be storing to as well.
#[inline(always)]
pub(crate) fn store_racing(byte: &atomic::AtomicU8, value: u8, order: atomic::Ordering) {
    byte.store(value, order);
}

/// Replaces the low byte of `word` with release ordering, leaving the other bytes as they are.
///
/// This has the effect of a read-modify-write at the price of a plain store. Rust cannot express
/// mixed-size atomic accesses, but both architectures define them: the store is ordered with
/// whole-word operations, and a compare-and-swap that it overtakes fails.
#[inline(always)]
pub(crate) fn store_low_byte(word: &AtomicU32, byte: u8) {
    const { assert!(cfg!(target_endian = "little")) };
    // ThreadSanitizer sees no assembly.
    if cfg!(parkway_tsan) {
        let replace = |old: u32| Some(old & !0xff | u32::from(byte));
        _ = word.fetch_update(atomic::Ordering::Release, atomic::Ordering::Relaxed, replace);
        return;
    }
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the address is that of a live atomic, and every x86 store is a release.
    unsafe {
        asm!("mov byte ptr [{}], {}", in(reg) word.as_ptr(), in(reg_byte) byte,
             options(nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the address is that of a live atomic.
    unsafe {
        asm!("stlrb {:w}, [{}]", in(reg) u32::from(byte), in(reg) word.as_ptr(),
             options(nostack, preserves_flags));
    }
}

/// Blocks this OS thread while `word` holds `expected`. It may return early; `false` means that
/// the deadline has passed.
pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, deadline: Deadline) -> bool {
    let time = deadline.timespec();
    let arguments: [usize; 6] = [
        word.as_ptr() as usize,
        (libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG) as usize,
        expected as usize,
        time.as_ref().map_or(ptr::null(), ptr::from_ref) as usize,
        0,
        libc::FUTEX_BITSET_MATCH_ANY as u32 as usize,
    ];
    // SAFETY: the kernel only reads `word` and `time`, and both outlive the call.
    unsafe { kernel::syscall(libc::SYS_futex, arguments) != -libc::ETIMEDOUT as isize }
}

/// Wakes the OS thread blocked on `word`. The word may have been freed: only its address is used,
/// and whoever waits there next tolerates an early return.
pub(crate) fn futex_wake(word: *const AtomicU32) {
    let operation = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: a private wake reads no memory.
    unsafe { kernel::syscall(libc::SYS_futex, [word as usize, operation, 1, 0, 0, 0]) };
}
