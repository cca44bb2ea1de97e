//! `fork` and `pthread_create`, which pass on state of the OS thread that a block does not have.

use std::ffi::{c_int, c_void};

use super::glibc::EXITING;
use super::{at, on_host, probe, register, thread_pointer};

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

/// A thread's start routine.
pub(crate) type Routine = extern "C" fn(*mut c_void) -> *mut c_void;

/// The C library's own `pthread_create`, called on the host. It always starts an OS thread.
///
/// glibc registers a new thread's rseq area only if its creator's is registered, and a block's is
/// not. A thread without one would slow down or crash code that relies on `__rseq_size`.
///
/// # Safety
/// As for `pthread_create`.
pub(crate) unsafe extern "C" fn create_os_thread(
    thread: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    let create = next::create();
    // SAFETY: the caller's promise. The call does not unmount, and the host is not inside it.
    unsafe { on_host(|| create(thread, attributes, routine, argument)) }
}

type Create = unsafe extern "C" fn(
    *mut libc::pthread_t,
    *const libc::pthread_attr_t,
    Routine,
    *mut c_void,
) -> c_int;

#[cfg(not(all(target_env = "gnu", not(target_feature = "crt-static"))))]
mod next {
    pub(super) fn create() -> super::Create {
        libc::pthread_create
    }
}

#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
mod next {
    use std::ffi::c_void;
    use std::mem::transmute;
    use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

    use super::Create;
    use crate::sys::fatal;

    // A program can be linked statically although this crate was not built for that. There `dlsym`
    // finds nothing, and glibc's function is linked under its internal name, for `timer_create`.
    std::arch::global_asm!(
        ".pushsection .data.{next}, \"aw\"",
        ".weak __pthread_create",
        ".p2align 3; .globl {next}; .hidden {next}",
        "{next}: .quad __pthread_create, timer_create",
        ".popsection",
        next = sym NEXT,
    );

    unsafe extern "C" {
        /// glibc's function, or null in a dynamic program until it has been looked up.
        #[link_name = concat!("parkway_next_pthread_create", env!("PARKWAY_SYMBOL_SUFFIX"))]
        safe static NEXT: AtomicPtr<c_void>;
    }

    pub(super) fn create() -> Create {
        // SAFETY: the name ends in a zero byte, and is that of a function of this type.
        let next = unsafe {
            if NEXT.load(Relaxed).is_null() {
                NEXT.store(libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr()), Relaxed);
            }
            transmute::<*mut c_void, Option<Create>>(NEXT.load(Relaxed))
        };
        next.unwrap_or_else(|| fatal(format_args!("cannot find libc's own pthread_create")))
    }
}
