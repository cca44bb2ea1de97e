//! Whether a program may write `fs` itself on x86_64, or has to ask the kernel.
//!
//! Linux says so since 5.9, and before that it keeps the instructions disabled although the CPU
//! lists them. gVisor does not say so, and yet they work. Only a trial tells those two apart.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::set_mask;
use crate::sys::kernel::syscall;

/// From the kernel's `asm/hwcap2.h`, `asm/prctl.h` and `asm/signal.h`.
const HWCAP2_FSGSBASE: libc::c_ulong = 1 << 1;
const ARCH_SET_FS: usize = 0x1002;
const ARCH_GET_FS: usize = 0x1003;
const SA_RESTORER: usize = 0x0400_0000;

/// Room for a signal frame with the largest set of registers.
const TRIAL_STACK: usize = 64 << 10;

pub(super) fn works() -> bool {
    // SAFETY: the call only reads the auxiliary vector.
    let announced = unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0;
    let listed = || __cpuid_count(0, 0).eax >= 7 && __cpuid_count(7, 0).ebx & 1 != 0;
    announced || listed() && passes(kernel_keeps_what_is_written)
}

/// Has the kernel write `fs`. Returns zero, or the negated error number.
///
/// # Safety
/// As for [`set_thread_pointer`](super::set_thread_pointer).
#[inline(always)]
pub(super) unsafe fn ask_kernel(pointer: usize) -> isize {
    // SAFETY: the caller's promise.
    unsafe { syscall(libc::SYS_arch_prctl, [ARCH_SET_FS, pointer, 0, 0, 0, 0]) }
}

/// # Safety
/// It leaves `fs` pointing nowhere.
unsafe fn kernel_keeps_what_is_written() -> bool {
    const WRITTEN: usize = 0x1000;
    let mut seen = 0_usize;
    let kept: usize;
    // SAFETY: the caller's promise, and the kernel writes only `seen`.
    unsafe {
        asm!("wrfsbase {}", in(reg) WRITTEN, options(nostack, preserves_flags));
        syscall(libc::SYS_sched_yield, [0; 6]);
        syscall(libc::SYS_arch_prctl, [ARCH_GET_FS, &raw mut seen as usize, 0, 0, 0, 0]);
        asm!("rdfsbase {}", out(reg) kept, options(nostack, preserves_flags));
    }
    seen == WRITTEN && kept == WRITTEN
}

/// Whether `trial` returns true, and meets no illegal instruction. It must use no thread-local.
///
/// It runs in a child that shares this process's memory and not its signal handlers, so the program
/// sees nothing of it: not even a `SIGCHLD`.
fn passes(trial: unsafe fn() -> bool) -> bool {
    type Trial = (unsafe fn() -> bool, AtomicBool);

    extern "C" fn leave() {
        // SAFETY: only the child runs this, and it owns nothing.
        unsafe { syscall(libc::SYS_exit, [0; 6]) };
    }
    extern "C" fn child(trial: *mut c_void) -> c_int {
        let leave = leave as extern "C" fn() as usize;
        let action = [leave, SA_RESTORER, leave, 0];
        // SAFETY: the parent waits, and `action` is the kernel's `struct sigaction`.
        unsafe {
            let (trial, passed) = &*trial.cast::<Trial>();
            let arguments = [libc::SIGILL as usize, &raw const action as usize, 0, 8, 0, 0];
            if syscall(libc::SYS_rt_sigaction, arguments) == 0 {
                set_mask(!(1 << (libc::SIGILL - 1)));
                passed.store(trial(), Relaxed);
            }
        }
        0
    }

    let trial: Trial = (trial, AtomicBool::new(false));
    let mut stack = vec![0_u128; TRIAL_STACK / size_of::<u128>()];
    let (top, flags) = (stack.as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_VFORK);
    let mask = set_mask(u64::MAX);
    // SAFETY: this thread is stopped until the child has exited, and no handler of the program's
    // runs there.
    unsafe {
        let id = libc::clone(child, top.cast(), flags, ptr::from_ref(&trial).cast_mut().cast());
        if id > 0 {
            syscall(libc::SYS_wait4, [id as usize, 0, libc::__WALL as usize, 0, 0, 0]);
        }
    }
    set_mask(mask);
    trial.1.into_inner()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trial_survives_an_illegal_instruction() {
        fn illegal() -> bool {
            // SAFETY: it only raises a signal.
            unsafe { asm!("ud2") };
            true
        }
        assert_eq!(
            [illegal as fn() -> bool, || false, || true].map(|f| passes(f)),
            [false, false, true]
        );
    }

    #[test]
    fn the_trial_agrees_with_a_kernel_that_announces_the_instructions() {
        assert_eq!(passes(kernel_keeps_what_is_written), works());
    }
}
