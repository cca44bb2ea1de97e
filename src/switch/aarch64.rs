//! How to enter a routine of `asm/aarch64.S`.

/// The length of the `nop` that the trampoline begins with.
pub(super) const NOP_SIZE: usize = 4;

/// An `asm!` that loses every register but the two that the routines save.
macro_rules! switch {
    ($($templates_and_operands:tt)*) => {
        std::arch::asm!(
            $($templates_and_operands)*
            lateout("x20") _, lateout("x21") _, lateout("x22") _, lateout("x23") _,
            lateout("x24") _, lateout("x25") _, lateout("x26") _, lateout("x27") _,
            lateout("x28") _,
            clobber_abi("C"),
        )
    };
}

/// Enters a routine with a call, perhaps after writing the thread pointer, with a jump that control comes back from, or for good.
macro_rules! enter {
    (call $routine:ident($word:ident, $to:expr => $frozen:tt, $link:expr => $back:tt $(, $more:expr)?) $(with $pointer:ident)?) => {
        super::arch::switch!(
            $(concat!("msr tpidr_el0, x4 /* ", stringify!($pointer), " */"),)?
            "bl {}", sym $routine,
            inlateout("x0") $word, inlateout("x1") $to => $frozen, inlateout("x2") $link => $back,
            $(in("x3") $more,)? $(in("x4") $pointer,)?
        )
    };
    (jump $routine:ident($word:ident, $link:expr) -> $command:ident) => {
        super::arch::switch!(
            "adr x30, 2f", "b {}", "2: hint 36", // bti j
            sym $routine, inlateout("x0") $word, in("x2") $link, lateout("x3") $command,
        )
    };
    (leave $routine:ident($word:expr, $link:expr)) => {
        std::arch::asm!("b {}", sym $routine, in("x0") $word, in("x2") $link, options(noreturn))
    };
}
pub(super) use {enter, switch};
