//! The thread pointer: `fs` on x86_64, `tpidr_el0` on aarch64.

use std::arch::asm;

/// The thread pointer, read afresh at each call.
#[inline(always)]
pub(crate) fn thread_pointer() -> usize {
    let pointer: usize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI has the first word of every thread block point to itself.
    unsafe {
        asm!("mov {}, qword ptr fs:[0]", out(reg) pointer, options(nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: any program may read this register.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags));
    }
    pointer
}

/// Moves this OS thread onto another thread block.
///
/// # Safety
/// A [`Block`](super::Block) must have been acquired, which shows that the CPU allows this.
/// `pointer` must be that of a block which no other OS thread is on, or this OS thread's own. The
/// compiler takes a thread-local's address to be the same throughout a function, inlined callees
/// included, so a function may use thread-locals, `errno` or the allocator on one block only.
#[inline(always)]
pub(crate) unsafe fn set_thread_pointer(pointer: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's promise.
    unsafe {
        asm!("wrfsbase {}", in(reg) pointer, options(nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the caller's promise.
    unsafe {
        asm!("msr tpidr_el0, {}", in(reg) pointer, options(nostack, preserves_flags));
    }
}

/// Whether the CPU and the kernel allow [`set_thread_pointer`].
pub(super) fn is_writable() -> bool {
    /// From the kernel's `asm/hwcap2.h`.
    const HWCAP2_FSGSBASE: libc::c_ulong = 1 << 1;
    // SAFETY: the call only reads the auxiliary vector.
    cfg!(target_arch = "aarch64")
        || unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0
}

/// Runs `body` on the block at `pointer`, and comes back. A panic in it aborts. It stands alone, so
/// that a caller's reading of the thread pointer cannot be moved to between its two writes.
///
/// # Safety
/// As for [`set_thread_pointer`], except that the last rule is seen to here.
#[inline(never)]
pub(crate) unsafe fn visit(pointer: usize, mut body: &mut dyn FnMut()) {
    /// Keeps the thread-locals of `body` in a function of their own.
    #[inline(never)]
    extern "C" fn call(body: &mut &mut dyn FnMut()) {
        body();
    }
    let home = thread_pointer();
    // SAFETY: the caller vouches for the block, and only `call` runs on it.
    unsafe {
        set_thread_pointer(pointer);
        std::hint::black_box(call as extern "C" fn(&mut &mut dyn FnMut()))(&mut body);
        set_thread_pointer(home);
    }
}
