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
            *at(block, layout.glibc.unused_word) = block;
        }
    }
    // SAFETY: the handler is a safe function that lives as long as this library.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// This crate's `pthread_create`, which calls glibc's on the host.
///
/// glibc registers a new thread's rseq area only if its creator's is registered, and a block's is
/// not. A thread without one would slow down or crash code that relies on `__rseq_size`.
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
mod create {
    use std::ffi::{c_int, c_void};
    use std::mem::transmute;
    use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

    use crate::sys::fatal;
    use crate::tcb::on_host;

    // The definition is weak, so that a program or another version of this crate may have its own.
    //
    // A program can be linked statically although this crate was not built for that. There `dlsym`
    // finds nothing, and glibc's function is linked under its internal name, for `timer_create`.
    std::arch::global_asm!(
        ".pushsection .text.pthread_create, \"ax\"",
        ".p2align 4; .weak pthread_create; .type pthread_create, %function",
        "pthread_create:",
        #[cfg(target_arch = "x86_64")]
        "endbr64; jmp {create}",
        #[cfg(target_arch = "aarch64")]
        "hint 34; b {create}", // bti c
        ".size pthread_create, . - pthread_create",
        ".popsection",
        ".pushsection .data.{next}, \"aw\"",
        ".weak __pthread_create",
        ".p2align 3; .globl {next}; .hidden {next}",
        "{next}: .quad __pthread_create, timer_create",
        ".popsection",
        create = sym create,
        next = sym NEXT,
    );

    unsafe extern "C" {
        /// glibc's function, or null in a dynamic program until it has been looked up.
        #[link_name = concat!("parkway_next_pthread_create", env!("PARKWAY_SYMBOL_SUFFIX"))]
        safe static NEXT: AtomicPtr<c_void>;
    }

    unsafe extern "C" fn create(thread: usize, attr: usize, routine: usize, arg: usize) -> c_int {
        type Create = unsafe extern "C" fn(usize, usize, usize, usize) -> c_int;
        // SAFETY: the caller owes this function what it owes glibc's, whose arguments are four
        // pointers. That one does not unmount, and the host is not inside it.
        unsafe {
            if NEXT.load(Relaxed).is_null() {
                NEXT.store(libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr()), Relaxed);
            }
            let Some(next) = transmute::<*mut c_void, Option<Create>>(NEXT.load(Relaxed)) else {
                fatal(format_args!("cannot find libc's own pthread_create"))
            };
            on_host(|| next(thread, attr, routine, arg))
        }
    }
}
