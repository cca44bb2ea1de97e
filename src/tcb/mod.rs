//! Thread control blocks: what gives a virtual thread thread-locals of its own.
//!
//! Everything that Rust and C keep per thread is found from one register, the thread pointer. A
//! [`Block`] is the memory that libc builds for a thread, without the thread. Code that always
//! runs with its own block in that register may move between OS threads: every address that the
//! compiler kept stays right.
//!
//! | Step | Where | What happens |
//! |---|---|---|
//! | check | `probe` | Once: prove what blocks rely on, or say what does not hold. |
//! | make, wipe, retire | `glibc` or `musl`, behind `library` | All that is known of a C library. |
//! | enter | `register` | Write the register, and carry along what belongs to the OS thread. |
//! | use | `user` | [`begin`], the user's code, [`run_destructors`]. |
//! | keep | `pool` | In a [`Cache`] or the shared pool, for a [`Reservation`] or until [`trim`]. |
//!
//! This layer knows nothing of virtual threads. `docs/blocks.md` lists what it assumes.

pub(crate) mod create;
#[cfg(target_arch = "x86_64")]
mod fsgsbase;
#[cfg(target_env = "gnu")]
mod glibc;
mod helper;
mod host;
mod identity;
mod library;
mod lineage;
mod loaded;
#[cfg(not(target_env = "gnu"))]
mod musl;
mod pool;
mod probe;
mod register;
mod slots;
#[cfg(test)]
mod tests;
mod user;

use std::sync::atomic::AtomicU32;

use crate::sys::kernel;
#[cfg(target_env = "gnu")]
use glibc::Layout as Libc;
#[cfg(not(target_env = "gnu"))]
use musl::Layout as Libc;

pub(crate) use host::{Routine, create_os_thread};
pub(crate) use identity::{block_of, id_of, is_block_id, pthread_of, user_word};
pub(crate) use lineage::Lineage;
pub(crate) use pool::{Block, Cache, Reservation, trim, trim_all};
pub(crate) use probe::support;
pub(crate) use register::{
    carry_words_to, on_block, on_host, set_thread_pointer, thread_pointer, visit,
};
pub(crate) use user::{begin, run_destructors, set_stack_bounds};

/// The address `offset` bytes from `base`, in memory that libc laid out.
#[inline(always)]
fn at<T>(base: usize, offset: isize) -> *mut T {
    std::ptr::with_exposed_provenance_mut(base.wrapping_add_signed(offset))
}

/// Waits on or wakes a word that loom's atomics cannot stand in for.
#[cfg_attr(not(any(target_env = "gnu", target_feature = "crt-static")), expect(dead_code))]
fn futex(word: *const AtomicU32, operation: libc::c_int, value: u32) {
    let arguments = [word as usize, operation as usize, value as usize, 0, 0, 0];
    // SAFETY: a wait with no timeout only has the kernel read `word`, and a wake reads nothing.
    unsafe { kernel::syscall(libc::SYS_futex, arguments) };
}

/// Sets the OS thread's signal mask, libc's own signals included, and returns the old one.
fn set_mask(mask: u64) -> u64 {
    let mut old = 0_u64;
    let [new, into] = [&raw const mask as usize, &raw mut old as usize];
    // SAFETY: the kernel reads one mask of 8 bytes, and writes the other.
    unsafe {
        kernel::syscall(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, new, into, 8, 0, 0])
    };
    old
}
