//! Which OS threads have the same state in the kernel: priority, confinement and the like.
//!
//! A thread that changes itself starts a *lineage*, and the OS threads that it starts belong to that.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Routine, on_host};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lineage(u64);

thread_local! {
    /// Only a host's is used.
    static OWN: Cell<Lineage> = const { Cell::new(Lineage::FIRST) };
}

impl Lineage {
    const FIRST: Self = Self(0);

    /// That of the calling OS thread.
    pub(crate) fn own() -> Self {
        // SAFETY: the closure only reads the cell.
        unsafe { on_host(|| OWN.get()) }
    }

    /// Says that the calling OS thread is being changed.
    pub(crate) fn start() {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        // SAFETY: the closure only writes the cell.
        unsafe { on_host(|| OWN.set(Self(NEXT.fetch_add(1, Relaxed)))) }
    }

    /// Calls `create`, which starts an OS thread or returns an error number, with a routine and an
    /// argument that make the new thread one of the caller's lineage.
    pub(super) fn pass_on(
        routine: Routine,
        argument: *mut c_void,
        create: impl FnOnce(Routine, *mut c_void) -> c_int,
    ) -> c_int {
        type Start = (Lineage, Routine, *mut c_void);

        // `pthread_exit` unwinds through it.
        extern "C-unwind" fn begin(start: *mut c_void) -> *mut c_void {
            type Unwinding = extern "C-unwind" fn(*mut c_void) -> *mut c_void;
            // SAFETY: the creator has given up the memory. The two types differ only in unwinding.
            unsafe {
                let (lineage, routine, argument) = start.cast::<Start>().read();
                libc::free(start);
                OWN.set(lineage);
                std::mem::transmute::<Routine, Unwinding>(routine)(argument)
            }
        }

        let lineage = Self::own();
        if lineage == Self::FIRST {
            return create(routine, argument);
        }
        // SAFETY: the memory fits a `Start`, and goes to `begin` or is freed here.
        unsafe {
            let start = libc::malloc(size_of::<Start>());
            if start.is_null() {
                return libc::EAGAIN;
            }
            start.cast::<Start>().write((lineage, routine, argument));
            let status = create(std::mem::transmute::<*const (), Routine>(begin as _), start);
            if status != 0 {
                libc::free(start);
            }
            status
        }
    }
}
