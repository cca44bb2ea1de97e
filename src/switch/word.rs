//! Moves a value across a switch in one register: the value itself if it fits, or else its address.

use std::mem::{ManuallyDrop, MaybeUninit};

/// A register's worth of any value, padding and pointers included.
pub(crate) type Word = MaybeUninit<*mut ()>;

const fn fits<T>() -> bool {
    size_of::<T>() <= size_of::<Word>() && align_of::<T>() <= align_of::<Word>()
}

#[inline(always)]
pub(crate) fn pack<T>(value: &ManuallyDrop<T>) -> Word {
    let value: *const T = (&raw const *value).cast();
    if !const { fits::<T>() } {
        return Word::new(value.cast_mut().cast());
    }
    let mut word = Word::uninit();
    // SAFETY: the word is large and aligned enough, and the copy is only bytes until `unpack`.
    unsafe { word.as_mut_ptr().cast::<T>().copy_from_nonoverlapping(value, 1) };
    word
}

/// # Safety
/// `word` came from [`pack`] for a `T` that is still in place, and that nobody else takes.
#[inline(always)]
pub(crate) unsafe fn unpack<T>(word: Word) -> T {
    // SAFETY: this mirrors `pack`.
    unsafe {
        if const { fits::<T>() } {
            word.as_ptr().cast::<T>().read()
        } else {
            word.assume_init().cast::<T>().read()
        }
    }
}
