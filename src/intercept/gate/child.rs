//! Keeping the child of a `vfork`, `_Fork` or `clone` from being taken for its parent.
//!
//! These calls run no fork handlers, so the child looks like a thread that may unmount, and its
//! parent's other threads would then run in it. So the caller is marked as [`Critical`] across the
//! call, and only the parent takes the mark off.

use std::arch::naked_asm;
use std::ffi::{c_int, c_long};
use std::mem;

use libc::{CLONE_SETTLS, CLONE_VFORK, CLONE_VM, pid_t};

use crate::intercept::entry::entry_points;
use crate::sys::Critical;
use crate::sys::kernel::conclude;

entry_points! {
    wrapping {
        fn fork() -> pid_t = with_handlers;
        fn _Fork() -> pid_t = bare_fork;
        // libc's is variadic. Both architectures pass such arguments as they do others.
        fn clone(start: usize, stack: usize, flags: c_int, argument: usize, a: usize, b: usize, c: usize) -> c_int
            = start_child;
    }
}

/// Makes `call`, which returns zero in the child, and so leaves the mark on there.
#[inline]
pub(crate) fn keep_apart<T: From<i8> + PartialEq>(call: impl FnOnce() -> T) -> T {
    let critical = Critical::enter();
    let result = call();
    if result == T::from(0) {
        mem::forget(critical);
    }
    result
}

/// Whether system call `number` returns twice.
#[inline(always)]
pub(crate) fn is_made_by(number: c_long) -> bool {
    #[cfg(target_arch = "x86_64")]
    if number == libc::SYS_fork {
        return true;
    }
    matches!(number, libc::SYS_clone | libc::SYS_clone3)
}

/// The runtime's own handler tells this child apart, but those that were registered earlier run first.
///
/// # Safety
/// `next` is libc's `fork`.
unsafe fn with_handlers(next: unsafe extern "C" fn() -> pid_t) -> pid_t {
    // SAFETY: the caller's promise.
    Critical::during(|| unsafe { next() })
}

/// # Safety
/// `next` is libc's `_Fork`.
unsafe fn bare_fork(next: unsafe extern "C" fn() -> pid_t) -> pid_t {
    // SAFETY: the caller's promise.
    keep_apart(|| unsafe { next() })
}

/// # Safety
/// `next` is libc's `clone`, and the other arguments are valid for it.
#[allow(clippy::too_many_arguments, reason = "they are libc's")]
unsafe fn start_child(
    next: unsafe extern "C" fn(usize, usize, c_int, usize, usize, usize, usize) -> c_int,
    start: usize,
    stack: usize,
    flags: c_int,
    argument: usize,
    a: usize,
    b: usize,
    c: usize,
) -> c_int {
    let critical = Critical::enter();
    // SAFETY: the caller's promise. It returns only in the parent.
    let child = unsafe { next(start, stack, flags, argument, a, b, c) };
    // Such a child runs beside its parent, with the same thread-locals. Neither may unmount.
    if child > 0
        && flags & (CLONE_VM | CLONE_VFORK | CLONE_SETTLS) == CLONE_VM
        && super::is_virtual()
    {
        mem::forget(critical);
    }
    child
}

/// The child returns on its parent's stack and overwrites it, so there can be no frame around the
/// system call, and the return address waits in a register.
#[cfg_attr(
    all(target_env = "gnu", not(any(target_feature = "crt-static", parkway_asan, parkway_tsan))),
    unsafe(no_mangle)
)]
#[unsafe(naked)]
unsafe extern "C" fn vfork() -> pid_t {
    extern "C" fn before() {
        mem::forget(Critical::enter());
    }

    extern "C" fn in_parent(result: isize) -> pid_t {
        // SAFETY: a mark has no contents, and this is the one that `before` forgot.
        let _critical = unsafe { mem::transmute::<(), Critical>(()) };
        conclude(usize::try_from(result).map_err(|_| -result as c_int)) as pid_t
    }

    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "endbr64",
        "push rax; call {before}; pop rax",
        "pop rdi; mov eax, {number}; syscall; push rdi",
        "mov rdi, rax; test rax, rax; jnz {in_parent}",
        "ret",
        before = sym before,
        in_parent = sym in_parent,
        number = const libc::SYS_vfork,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "hint 34", // bti c
        "stp x29, x30, [sp, -16]!; bl {before}; ldp x29, x30, [sp], 16",
        "mov x0, {flags}; mov x1, 0; mov x8, {number}; svc 0",
        "cbz x0, 2f; b {in_parent}",
        "2: ret",
        before = sym before,
        in_parent = sym in_parent,
        flags = const CLONE_VM | CLONE_VFORK | libc::SIGCHLD,
        number = const libc::SYS_clone,
    );
}
