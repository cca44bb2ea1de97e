//! The ways to switch, which are alike on both architectures.

use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::thread;

use super::arch::enter;
use super::sanitizer::{self, Fiber};
use super::{Landing, Link, Sp, Word};
use super::{asm_call_on, asm_finish, asm_freeze, asm_launch, asm_thaw, asm_transfer};

/// Freezes the caller, points `link` at it and thaws `to`, which gets `word`, `link` and `command`.
/// Returns the word that comes back, the continuation's frozen stack, which is null if it has
/// finished, and `link` again, so that the caller need not spend a saved register on it.
///
/// # Safety
/// `to` came from `prepare` or from this function, and is thawed once. `link` stays valid.
#[inline(always)]
pub(crate) unsafe fn thaw(
    to: Sp,
    link: *const Link,
    mut word: Word,
    command: usize,
) -> (Word, Sp, *const Link) {
    let (frozen, back);
    // SAFETY: control comes back with the stack pointer and the saved registers as they were.
    unsafe {
        let fiber = Fiber::leave(sanitizer::IS_ON && !(*link).has_been_thawed());
        enter!(call asm_thaw(word, to.0 => frozen, link => back, command));
        fiber.arrive();
    }
    (word, Sp(frozen), back)
}

/// Freezes the caller and returns `word` from the [`thaw`] that wrote `*link`. Returns the `word`
/// and `command` of the next one.
///
/// # Safety
/// That call to `thaw` has not returned yet, and the caller runs inside it.
#[inline(always)]
pub(crate) unsafe fn freeze(link: *const Link, mut word: Word) -> (Word, usize) {
    let command;
    // SAFETY: as in `thaw`.
    unsafe {
        let fiber = Fiber::leave(false);
        enter!(jump asm_freeze(word, link) -> command);
        fiber.arrive();
    }
    (word, command)
}

/// Leaves this stack for good, and returns `word` from the [`thaw`] that wrote `*link`.
///
/// # Safety
/// As for [`freeze`], and nothing on this stack is left to drop.
#[inline(always)]
pub(crate) unsafe fn finish(link: *const Link, word: Word) -> ! {
    sanitizer::end();
    // SAFETY: the link leads to a frozen stack that waits for this.
    unsafe { enter!(leave asm_finish(word, link)) }
}

/// Calls `f` on the resumer's stack, below where that is frozen.
///
/// # Safety
/// As for [`freeze`]. Until `f` ends, the resumer is not thawed, and nothing else runs there.
#[inline]
pub(crate) unsafe fn call_on_resumer<F: FnOnce() -> T, T>(link: &Link, f: F) -> thread::Result<T> {
    union Errand<F, T> {
        call: ManuallyDrop<F>,
        outcome: ManuallyDrop<thread::Result<T>>,
    }

    unsafe extern "C" fn run<F: FnOnce() -> T, T>(errand: *mut ()) {
        // SAFETY: the errand is the one below, and this runs once.
        unsafe {
            let errand = &mut *errand.cast::<Errand<F, T>>();
            let call = AssertUnwindSafe(ManuallyDrop::take(&mut errand.call));
            errand.outcome = ManuallyDrop::new(panic::catch_unwind(call));
        }
    }

    let mut errand = Errand::<F, T> { call: ManuallyDrop::new(f) };
    let top = link.resumer().addr() & !15;
    // SAFETY: the resumer froze in an `asm!` that may push, so it keeps nothing in its red zone.
    unsafe {
        let fiber = Fiber::visit(top);
        asm_call_on((&raw mut errand).cast(), top, run::<F, T>);
        fiber.come_back();
        ManuallyDrop::into_inner(errand.outcome)
    }
}

/// Freezes the caller into `*save` and thaws `to` with `arg`. Returns the `arg` of whoever thaws
/// the caller. A `thread_pointer` is written in the same step, so that no code of the compiler's runs
/// with one side's stack and the other's thread-locals.
///
/// # Safety
/// `save` is writable. `to` was frozen by this function or by [`launch`], and is thawed once. If there
/// is a `thread_pointer`, an instruction can write it, and the caller is thawed with its own again.
#[inline(always)]
pub(crate) unsafe fn transfer(
    save: *mut Sp,
    to: Sp,
    mut arg: usize,
    thread_pointer: Option<usize>,
) -> usize {
    // SAFETY: as in `thaw`.
    unsafe {
        let fiber = Fiber::leave(false);
        match thread_pointer {
            Some(pointer) => enter!(call asm_transfer(arg, to.0 => _, save => _) with pointer),
            None => enter!(call asm_transfer(arg, to.0 => _, save => _)),
        }
        fiber.arrive();
    }
    arg
}

/// Freezes the caller as [`transfer`] does, and calls `entry(arg)` on the stack below `top`.
///
/// # Safety
/// `save` is writable. `top` is 16-aligned, with an unused, guarded stack below it. `entry` may be
/// called with `arg`, and its [`Landing`] is one that `transfer` would accept, as is `thread_pointer`.
#[inline(always)]
pub(crate) unsafe fn launch(
    save: *mut Sp,
    top: *mut u8,
    entry: unsafe extern "C" fn(usize) -> Landing,
    mut arg: usize,
    thread_pointer: Option<usize>,
) -> usize {
    // SAFETY: as in `thaw`.
    unsafe {
        let fiber = Fiber::leave(true);
        match thread_pointer {
            Some(pointer) => enter!(call asm_launch(arg, top => _, save => _, entry) with pointer),
            None => enter!(call asm_launch(arg, top => _, save => _, entry)),
        }
        fiber.arrive();
    }
    arg
}
