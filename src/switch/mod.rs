//! The way into `asm/*.S`: small stubs that tell the compiler which registers a switch loses.
//!
//! There are two families, and a stack is thawed by the family that froze it. [`thaw`] and
//! [`freeze`] go into and out of a continuation; [`transfer`] and [`launch`] go between threads.
//! All leave the same [`Frozen`] frame, so a debugger or a dump reads any of them alike.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod stubs;
#[cfg(test)]
mod tests;
pub(crate) mod word;

use std::ptr;

pub(crate) use stubs::{finish, freeze, launch, thaw, transfer};

use word::Word;

/// How far below its top a fresh stack is written before any function's frame is: the frozen frame
/// and the red zone.
pub(crate) const FRESH_REACH: usize = size_of::<Frozen>() + 128;

/// What a continuation starts in. Its arguments are those of [`thaw`].
pub(crate) type Entry = unsafe extern "C" fn(Word, Sp, *mut Sp, usize) -> !;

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

// Only `launch` and `transfer` have anything like a C signature, and none is called as a function.
unsafe extern "C" {
    #[link_name = concat!("parkway_thaw", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_thaw();
    #[link_name = concat!("parkway_freeze", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_freeze();
    #[link_name = concat!("parkway_finish", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_finish();
    #[link_name = concat!("parkway_start", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_start();
    #[link_name = concat!("parkway_transfer", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_transfer();
    #[link_name = concat!("parkway_launch", env!("PARKWAY_SYMBOL_SUFFIX"))]
    fn asm_launch();
}

/// Lays out a fresh stack, which [`thaw`] starts in `entry`.
///
/// # Safety
/// `top` is 16-aligned, and the stack below it is unused.
#[inline]
pub(crate) unsafe fn prepare(top: *mut u8, entry: Entry) -> Sp {
    let fresh = Frozen {
        base: entry as usize,
        #[cfg(target_arch = "aarch64")]
        padding: Word::uninit(),
        frame_pointer: 0,
        pc: asm_start as *const () as usize + arch::NOP_SIZE,
    };
    // SAFETY: the caller lends the memory below `top`, which is aligned.
    unsafe {
        let frame = top.cast::<Frozen>().sub(1);
        frame.write(fresh);
        Sp(frame)
    }
}
