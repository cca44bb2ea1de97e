//! The five ways to switch, which are alike on both architectures.

use super::arch::enter;
use super::{Landing, Sp, Word, asm_finish, asm_freeze, asm_launch, asm_thaw, asm_transfer};

/// Freezes the caller into `*link` and thaws `to`, which gets `word`, `link` and `command`. Returns
/// the word that comes back and the continuation's frozen stack, which is null if it has finished.
///
/// # Safety
/// `to` came from `prepare` or from this function, and is thawed once. `link` stays valid.
#[inline(always)]
pub(crate) unsafe fn thaw(to: Sp, link: *mut Sp, mut word: Word, command: usize) -> (Word, Sp) {
    let frozen;
    // SAFETY: control comes back with the stack pointer and the saved registers as they were.
    unsafe { enter!(call asm_thaw(word, to.0 => frozen, link, command)) };
    (word, Sp(frozen))
}

/// Freezes the caller and returns `word` from the [`thaw`] that wrote `*link`. Returns the `word`
/// and `command` of the next one.
///
/// # Safety
/// That call to `thaw` has not returned yet, and the caller runs inside it.
#[inline(always)]
pub(crate) unsafe fn freeze(link: *mut Sp, mut word: Word) -> (Word, usize) {
    let command;
    // SAFETY: as in `thaw`.
    unsafe { enter!(jump asm_freeze(word, link) -> command) };
    (word, command)
}

/// Leaves this stack for good, and returns `word` from the [`thaw`] that wrote `*link`.
///
/// # Safety
/// As for [`freeze`], and nothing on this stack is left to drop.
#[inline(always)]
pub(crate) unsafe fn finish(link: *mut Sp, word: Word) -> ! {
    // SAFETY: `*link` is a frozen stack that waits for this.
    unsafe { enter!(leave asm_finish(word, link)) }
}

/// Freezes the caller into `*save` and thaws `to` with `arg`. Returns the `arg` of whoever thaws
/// the caller.
///
/// # Safety
/// `save` is writable. `to` was frozen by this function or by [`launch`], and is thawed once.
#[inline(always)]
pub(crate) unsafe fn transfer(save: *mut Sp, to: Sp, mut arg: usize) -> usize {
    // SAFETY: as in `thaw`.
    unsafe { enter!(call asm_transfer(arg, to.0 => _, save)) };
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
    unsafe { enter!(call asm_launch(arg, top => _, save, entry)) };
    arg
}
