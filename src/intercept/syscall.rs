//! libc's `syscall`, which is how std and `parking_lot` reach the kernel's futexes.

use std::ffi::c_long;

use super::{futex, gate, raw};

/// libc's is variadic, which stable Rust cannot define. Both architectures pass such arguments as
/// they do others, and the jump hides the difference in type from link-time optimisation.
#[cfg_attr(all(target_env = "gnu", not(target_feature = "crt-static")), unsafe(no_mangle))]
#[unsafe(naked)]
unsafe extern "C" fn syscall() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("endbr64", "jmp {}", sym system_call);
    // The hint is `bti c`.
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("hint 34", "b {}", sym system_call);
}

unsafe extern "C-unwind" fn system_call(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    // SAFETY: the caller owes this function what it owes the kernel.
    unsafe {
        if number != libc::SYS_futex {
            return gate::conclude(raw(number, [a, b, c, d, e, f]));
        }
        futex::call([a, b, c, d, e, f])
    }
}
