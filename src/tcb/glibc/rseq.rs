//! Telling libraries that threads have no restartable sequences.
//!
//! The kernel updates one rseq area for each OS thread, and moving it to a block would take two
//! system calls a switch. So a block's area is dead, and a sequence that uses it starts again for
//! ever. Code may trust the area only if `__rseq_size` is not zero, and so this makes it zero, as
//! glibc does on a kernel without rseq. glibc itself looks at each thread's area, and keeps using it.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nix::sys::mman::{ProtFlags, mprotect};

use super::symbols::Symbols;
use crate::stack::os::page_size;
use crate::sys::kernel;
use crate::tcb::at;
use crate::tcb::probe::refusal;

// In a program, this definition hides the loader's before any library's constructor can read that.
std::arch::global_asm!(
    // Link-time optimisation may put two versions' assembly in one file.
    ".ifndef __rseq_size",
    ".pushsection .data.__rseq_size, \"aw\"",
    ".p2align 2; .weak __rseq_size; .type __rseq_size, %object; .size __rseq_size, 4",
    "__rseq_size: .long 0",
    ".popsection; .endif",
    ".pushsection .data.rel.ro.{linked}, \"aw\"",
    ".p2align 3; .globl {linked}; .hidden {linked}",
    "{linked}: .quad __rseq_size",
    // A dynamic program that names it would need glibc 2.35 to start.
    #[cfg(target_feature = "crt-static")]
    ".weak __rseq_offset; .quad __rseq_offset",
    #[cfg(not(target_feature = "crt-static"))]
    ".quad 0",
    ".popsection",
    linked = sym LINKED,
);

/// glibc's two variables.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Variables {
    pub(super) size: Option<&'static AtomicU32>,
    /// Of each thread's area, from the thread pointer.
    pub(super) offset: Option<&'static isize>,
}

unsafe extern "C" {
    #[link_name = concat!("parkway_rseq_variables", env!("PARKWAY_SYMBOL_SUFFIX"))]
    safe static LINKED: Variables;
}

impl Variables {
    /// The ones that the program's libraries see.
    pub(super) fn find(symbols: &Symbols) -> io::Result<Self> {
        // SAFETY: these are the variables' types.
        let (size, offset, alias) = unsafe {
            let offset = |name| symbols.get(name).ok();
            (symbols.get(c"__rseq_size").ok(), offset(c"__rseq_offset"), offset(c"_rseq_offset"))
        };
        if !symbols.is_static {
            return Ok(Self { size, offset });
        }
        let offset = LINKED.offset.or(alias);
        if offset.is_none() && symbols.version >= (2, 35) {
            return Err(refusal(
                "this static glibc needs crt-static for every crate, not only the last",
            ));
        }
        Ok(Self { offset, ..LINKED })
    }
}

/// Clears glibc's own variable, where the definition here does not hide it: in a static program,
/// and when this crate is in a library that is loaded late.
pub(super) fn withdraw(size: Option<&AtomicU32>) {
    let Some(size) = size.filter(|size| size.load(Relaxed) != 0) else { return };
    let address = size.as_ptr().expose_provenance();
    // The kernel makes the store, so that a page that is read-only gives an error and not a signal.
    let store_zero = libc::FUTEX_OP(libc::FUTEX_OP_SET, 0, libc::FUTEX_OP_CMP_EQ, 0) as usize;
    let operation = (libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG) as usize;
    let arguments = [address, operation, 0, 0, address, store_zero];
    let page = at(address & !(page_size() - 1), 0);
    // SAFETY: zero is a value that the variable may have, and its page ends up as it was.
    unsafe {
        let clear = || kernel::syscall(libc::SYS_futex, arguments);
        let protect = |flags| mprotect(std::ptr::NonNull::new_unchecked(page), page_size(), flags);
        if clear() == -libc::EFAULT as isize
            && protect(ProtFlags::PROT_READ | ProtFlags::PROT_WRITE).is_ok()
        {
            clear();
            let _ = protect(ProtFlags::PROT_READ);
        }
    }
}
