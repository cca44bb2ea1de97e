//! The stubs for `asm/aarch64.S`.

use std::arch::asm;

use super::{Landing, Sp, Word};

/// The length of the `nop` that the trampoline begins with.
pub(super) const NOP_SIZE: usize = 4;

/// An `asm!` that loses every register but the two that the routines save.
macro_rules! switch {
    ($($templates_and_operands:tt)*) => {
        asm!(
            $($templates_and_operands)*
            lateout("x20") _, lateout("x21") _, lateout("x22") _, lateout("x23") _,
            lateout("x24") _, lateout("x25") _, lateout("x26") _, lateout("x27") _,
            lateout("x28") _,
            clobber_abi("C"),
        )
    };
}
#[cfg(test)]
pub(super) use switch;

/// Freezes the caller into `*link` and thaws `to`, which gets `word`, `link` and `command`. Returns
/// the word that comes back and the continuation's frozen stack, which is null if it has finished.
///
/// # Safety
/// `to` came from `prepare` or from this function, and is thawed once. `link` stays valid.
#[inline(always)]
pub(crate) unsafe fn thaw(to: Sp, link: *mut Sp, mut word: Word, command: usize) -> (Word, Sp) {
    let mut sp: Sp = to;
    // SAFETY: control comes back with the stack pointer and the saved registers as they were.
    unsafe {
        switch!(
            "bl {}",
            sym super::asm_thaw,
            inlateout("x0") word, inlateout("x1") sp.0, in("x2") link, in("x3") command,
        );
    }
    (word, sp)
}

/// Freezes the caller and returns `word` from the [`thaw`] that wrote `*link`. Returns the `word`
/// and `command` of the next one.
///
/// # Safety
/// That call to `thaw` has not returned yet, and the caller runs inside it.
#[inline(always)]
pub(crate) unsafe fn freeze(link: *mut Sp, mut word: Word) -> (Word, usize) {
    let command: usize;
    // SAFETY: as in `thaw`.
    unsafe {
        switch!(
            "adr x30, 2f",
            "b {}",
            "2: hint 36", // bti j
            sym super::asm_freeze,
            inlateout("x0") word, in("x2") link, lateout("x3") command,
        );
    }
    (word, command)
}

/// Leaves this stack for good, and returns `word` from the [`thaw`] that wrote `*link`.
///
/// # Safety
/// As for [`freeze`], and nothing on this stack is left to drop.
#[inline(always)]
pub(crate) unsafe fn finish(link: *mut Sp, word: Word) -> ! {
    // SAFETY: `*link` is a frozen stack that waits for this.
    unsafe {
        asm!("b {}", sym super::asm_finish, in("x0") word, in("x2") link, options(noreturn));
    }
}

/// Freezes the caller into `*save` and thaws `to` with `arg`. Returns the `arg` of whoever thaws
/// the caller.
///
/// # Safety
/// `save` is writable. `to` was frozen by this function or by [`launch`], and is thawed once.
#[inline(always)]
pub(crate) unsafe fn transfer(save: *mut Sp, to: Sp, mut arg: usize) -> usize {
    // SAFETY: as in `thaw`.
    unsafe {
        switch!(
            "bl {}",
            sym super::asm_transfer,
            inlateout("x0") arg, in("x1") to.0, in("x2") save,
        );
    }
    arg
}

/// Freezes the caller as [`transfer`] does, and calls `entry(arg)` on the stack below `top`.
///
/// # Safety
/// `save` is writable. `top` is 16-aligned, with an unused, guarded stack below it. `entry` may be
/// called with `arg`, and its [`Landing`] is one that `transfer` would accept.
#[inline(always)]
pub(crate) unsafe fn launch(
    save: *mut Sp,
    top: *mut u8,
    entry: unsafe extern "C" fn(usize) -> Landing,
    mut arg: usize,
) -> usize {
    // SAFETY: as in `thaw`.
    unsafe {
        switch!(
            "bl {}",
            sym super::asm_launch,
            inlateout("x0") arg, in("x1") top, in("x2") save, in("x3") entry,
        );
    }
    arg
}
