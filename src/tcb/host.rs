//! `fork` and `pthread_create`, which pass on state of the OS thread that a block does not have.

use super::glibc::EXITING;
use super::{at, probe, register, thread_pointer};

/// From now on, a block that calls `fork` becomes the host of the child's one thread.
pub(super) fn watch_forks() {
    extern "C" fn in_child() {
        let (block, host) = (thread_pointer(), register::host());
        if block == host {
            return;
        }
        let layout = probe::checked();
        // SAFETY: the child has no other thread, and the fields are in the two descriptors.
        unsafe {
            // glibc has put the old host's stack in its cache. It neither reuses nor unmaps one
            // whose thread seems alive, and the kernel still writes to the rseq area in this one.
            *at(host, layout.exit_word.offset) = layout.exit_word.while_alive;
            // The block now has the kernel's thread id, and `setuid` must reach it.
            *at::<u32>(block, layout.glibc.cancel_flags) &= !EXITING;
            *at(block, layout.glibc.unused_word()) = block;
        }
    }
    // SAFETY: the handler is a safe function that lives as long as this library.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}
