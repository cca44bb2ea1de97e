//! How to enter a routine of `asm/x86_64.S`.

/// The length of the `nop` that the trampoline begins with.
pub(super) const NOP_SIZE: usize = 1;

/// An `asm!` that loses every register but the two that the routines save.
macro_rules! switch {
    ($($templates_and_operands:tt)*) => {
        std::arch::asm!(
            $($templates_and_operands)*
            lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _,
            clobber_abi("C"),
        )
    };
}

/// Enters a routine with a call, perhaps after writing the thread pointer, with a jump that control comes back from, or for good.
macro_rules! enter {
    (call $routine:ident($word:ident, $to:expr => $frozen:tt, $link:expr => $back:tt $(, $more:expr)?) $(with $pointer:ident)?) => {
        super::arch::switch!(
            $(concat!("wrfsbase r8 /* ", stringify!($pointer), " */"),)?
            "call {}", sym $routine,
            inlateout("rdi") $word, inlateout("rsi") $to => $frozen, inlateout("rdx") $link => $back,
            $(in("rcx") $more,)? $(in("r8") $pointer,)?
        )
    };
    (jump $routine:ident($word:ident, $link:expr) -> $command:ident) => {
        super::arch::switch!(
            "lea rax, [rip + 2f]", "jmp {}", "2:",
            sym $routine, inlateout("rdi") $word, in("rdx") $link, lateout("rcx") $command,
        )
    };
    (leave $routine:ident($word:expr, $link:expr)) => {
        std::arch::asm!("jmp {}", sym $routine, in("rdi") $word, in("rdx") $link, options(noreturn))
    };
}
pub(super) use {enter, switch};
