//! System calls that bypass libc, so that they leave `errno` alone and nothing can intercept them.

use std::arch::asm;

/// Makes system call `number`. Returns its result, or the negated error number.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline]
pub(crate) unsafe fn syscall(number: libc::c_long, arguments: [usize; 6]) -> isize {
    let [a, b, c, d, e, f] = arguments;
    let result: isize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: these are the registers that the kernel reads and clobbers; the caller vouches for
    // what they hold.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            options(nostack),
        );
    }
    result
}

/// A call's result, or its error number.
pub(crate) type Reply = Result<usize, libc::c_int>;

/// As [`syscall`]. The arguments that are not given are zero.
///
/// # Safety
/// As for [`syscall`].
#[inline]
pub(crate) unsafe fn call<const N: usize>(number: libc::c_long, given: [usize; N]) -> Reply {
    let arguments = std::array::from_fn(|index| if index < N { given[index] } else { 0 });
    // SAFETY: the caller's promise.
    match unsafe { syscall(number, arguments) } {
        error @ -4095..0 => Err(-error as libc::c_int),
        value => Ok(value as usize),
    }
}

/// `reply` as libc gives it: -1 for an error, whose number is left in `errno`.
#[inline(always)]
pub(crate) fn conclude(reply: Reply) -> libc::c_long {
    #[inline(never)]
    fn fail(errno: libc::c_int) -> libc::c_long {
        // SAFETY: every thread has an `errno`.
        unsafe { *libc::__errno_location() = errno };
        -1
    }

    reply.map_or_else(fail, |value| value as libc::c_long)
}

/// Has every running thread of the process pass a full memory barrier. The other side of such a
/// handshake then needs only a compiler fence.
pub(crate) fn fence_everywhere() {
    // SAFETY: the call takes integers.
    let ask = |command: libc::c_int| unsafe { call(libc::SYS_membarrier, [command as usize]) };
    let expedited = || ask(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    let registered = |_| ask(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED).and(expedited());
    if expedited().or_else(registered).is_err() {
        // A filter refuses the call. No processor keeps a store to itself for this long.
        let pause = libc::timespec { tv_sec: 0, tv_nsec: 1_000_000 };
        // SAFETY: the kernel only reads `pause`.
        while unsafe { call(libc::SYS_nanosleep, [&raw const pause as usize]) } == Err(libc::EINTR)
        {
        }
    }
}
