//! The way into `asm/*.S`: small stubs that tell the compiler which registers a switch loses.
//!
//! There are two families, and a stack is thawed by the family that froze it. [`thaw`] and
//! [`freeze`] go into and out of a continuation; [`transfer`] and [`launch`] go between threads.
//! All leave the same [`Frozen`] frame, so a debugger or a dump reads any of them alike.
//!
//! | File | Job |
//! |---|---|
//! | `stubs`, `x86_64`, `aarch64` | Entering each routine. |
//! | `link`, `word` | A continuation's way back to its resumer, and the value that goes along. |
//! | `fault` | Making a signal handler return to an empty stack. |
//! | `sanitizer` | Telling AddressSanitizer and ThreadSanitizer of each switch. |

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod fault;
mod link;
pub(crate) mod sanitizer;
mod stubs;
#[cfg(test)]
mod tests;
pub(crate) mod word;

use std::arch::asm;
use std::ptr;

pub(crate) use fault::Interrupted;
pub(crate) use link::Link;
pub(crate) use stubs::{call_on_resumer, finish, freeze, launch, thaw, transfer};

use word::Word;

/// How far below its top a fresh stack is written before any function's frame is: the frozen frame
/// and the red zone.
pub(crate) const FRESH_REACH: usize = size_of::<Frozen>() + 128;

/// What a continuation starts in. Its arguments are those of [`thaw`].
pub(crate) type Entry = unsafe extern "C" fn(Word, Sp, *const Link, usize) -> !;

/// What a frozen stack's pointer points at. The stack pointer to go on with is just past it.
#[repr(C)]
pub(crate) struct Frozen {
    /// `rbx` or `x19`.
    pub(crate) base: usize,
    #[cfg(target_arch = "aarch64")]
    padding: Word,
    /// `rbp` or `x29`.
    pub(crate) frame_pointer: usize,
    pub(crate) pc: usize,
}

/// The stack pointer of a frozen stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Sp(*mut Frozen);

impl Sp {
    pub(crate) const NULL: Self = Self(ptr::null_mut());

    /// The address of the [`Frozen`] frame.
    #[inline]
    pub(crate) fn addr(self) -> usize {
        self.0.expose_provenance()
    }
}

/// Where to go when a launched function has returned.
#[repr(C)]
pub(crate) struct Landing {
    /// A stack frozen by [`transfer`] or [`launch`].
    pub(crate) to: Sp,
    /// What that call returns.
    pub(crate) arg: usize,
}

// Only `call_on` is called as a function.
unsafe extern "C" {
    #[link_name = concat!("parkway_thaw", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_thaw();
    #[link_name = concat!("parkway_freeze", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_freeze();
    #[link_name = concat!("parkway_finish", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_finish();
    #[link_name = concat!("parkway_start", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_start();
    #[link_name = concat!("parkway_restart", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_restart();
    #[link_name = concat!("parkway_call_on", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_call_on(argument: *mut (), top: usize, function: unsafe extern "C" fn(*mut ()));
    #[link_name = concat!("parkway_transfer", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_transfer();
    #[link_name = concat!("parkway_launch", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_launch();
}

/// Whether `pc` is the return address of a continuation's outermost function.
pub(crate) fn returns_to_start(pc: usize) -> bool {
    unsafe extern "C" {
        #[link_name = concat!("parkway_start_return", env!("PARKWAY_SYMBOL_SUFFIX"))]
        safe static START_RETURN: usize;
    }
    pc == START_RETURN
}

/// An address on the stack that the caller is running on. That of a local variable may not be, under
/// AddressSanitizer.
#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads the register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags));
    }
    pointer
}

/// Lays out a fresh stack, which [`thaw`] starts in `entry`.
///
/// # Safety
/// `top` is 16-aligned, and the stack below it is unused. Each `thaw` of it is given `link`.
#[inline]
pub(crate) unsafe fn prepare(top: *mut u8, link: *const Link, entry: Entry) -> Sp {
    let fresh = Frozen {
        base: entry as usize,
        #[cfg(target_arch = "aarch64")]
        padding: Word::uninit(),
        frame_pointer: link.expose_provenance(),
        pc: asm_start as *const () as usize + arch::NOP_SIZE,
    };
    // SAFETY: the caller lends the memory below `top`, which is aligned.
    unsafe {
        let frame = top.cast::<Frozen>().sub(1);
        frame.write(fresh);
        Sp(frame)
    }
}
