//! Thread control blocks: what gives a virtual thread thread-locals of its own.
//!
//! Everything that Rust and C keep per thread is found from one register, the thread pointer. A
//! [`Block`] is the memory that glibc builds for a thread, without the thread. Code that always
//! runs with its own block in that register may move between OS threads: every address that the
//! compiler kept stays right.
//!
//! | Step | Where | What happens |
//! |---|---|---|
//! | check | `glibc`, `probe` | Once: find glibc's symbols and fields, and try them on one block. |
//! | make | `template`, `slots` | Copy a block that glibc made, or failing that use a `donor`. |
//! | enter | `register` | Write the register, and carry along what belongs to the OS thread. |
//! | use | `user` | [`begin`], the user's code, [`run_destructors`]. |
//! | wipe | `modules` | Thread-locals get their first values back, all but libc's own. |
//! | keep | `pool` | In a [`Cache`] or the shared pool, until [`trim`]. |
//! | retire | `template`, `donor` | Free what libc keeps for the block, and then its slot. |
//!
//! `setxid` and `host` mend the calls in which glibc takes a block for the OS thread. This layer
//! knows nothing of virtual threads. `docs/blocks.md` lists what it assumes of glibc.

pub(crate) mod create;
mod donor;
mod glibc;
mod host;
mod identity;
mod modules;
mod pool;
mod probe;
mod register;
mod setxid;
mod slots;
mod template;
#[cfg(test)]
mod tests;
mod user;

pub(crate) use host::{Routine, create_os_thread};
#[allow(unused_imports, reason = "the calls that ask who a thread is use these")]
pub(crate) use identity::{block_of, id_of, is_block_id, pthread_of, user_word};
pub(crate) use pool::{Block, Cache, trim, trim_all};
pub(crate) use probe::support;
pub(crate) use register::{on_host, set_thread_pointer, thread_pointer, visit};
pub(crate) use user::{begin, run_destructors, set_stack_bounds};

/// The address `offset` bytes from `base`, in memory that glibc laid out.
#[inline(always)]
fn at<T>(base: usize, offset: isize) -> *mut T {
    std::ptr::with_exposed_provenance_mut(base.wrapping_add_signed(offset))
}
