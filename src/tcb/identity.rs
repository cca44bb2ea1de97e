//! Telling blocks from OS threads. Nothing here takes a lock, so a signal handler may ask.

use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::Relaxed};

use super::at;
use super::library::Library;
use super::probe;

/// How many ids each copy of this crate has for its blocks.
const IDS: u32 = 1 << 23;

/// The lowest id for the blocks of the copy of this crate that holds the pthread key `key`.
///
/// It is above every id that the kernel gives (2²²), and fits the id of a CPU clock (2²⁸). Each
/// process starts at a place of its own, since a lock in shared memory knows its owner by the id.
pub(super) fn first_id(key: libc::pthread_key_t) -> u32 {
    // Multiplying by 2³² over the golden ratio sets neighbouring numbers far apart.
    let place = std::process::id().wrapping_mul(0x9e37_79b9) >> (32 - IDS.ilog2());
    (key % 15 + 1) * 2 * IDS + place
}

/// What `pthread_self` gives on the block at `pointer`.
#[inline]
pub(crate) fn pthread_of(pointer: usize) -> libc::pthread_t {
    pointer.wrapping_add_signed(probe::checked().shape().descriptor) as libc::pthread_t
}

/// The thread id that libc has for a block or an OS thread. `None` until blocks have been checked.
///
/// # Safety
/// `thread` must be valid.
pub(crate) unsafe fn id_of(thread: libc::pthread_t) -> Option<i32> {
    let shape = probe::passed()?.shape();
    // SAFETY: the field is in the descriptor, and the kernel may clear it at any time.
    let id = unsafe { AtomicI32::from_ptr(at(thread as usize, shape.id - shape.descriptor)) };
    Some(id.load(Relaxed))
}

/// Whether `id` is among those of this copy's blocks.
pub(crate) fn is_block_id(id: i32) -> bool {
    probe::passed().is_some_and(|libc| (id as u32).wrapping_sub(libc.shape().first_id) < IDS)
}

/// The thread pointer of `thread`, if it is one of this copy's blocks.
///
/// # Safety
/// `thread` must be valid.
pub(crate) unsafe fn block_of(thread: libc::pthread_t) -> Option<usize> {
    // SAFETY: the caller's promise.
    let is_block = unsafe { id_of(thread) }.is_some_and(is_block_id);
    is_block.then(|| (thread as usize).wrapping_add_signed(-probe::checked().shape().descriptor))
}

/// A word that the user of a block may have. It is even until that user writes it.
///
/// # Safety
/// `pointer` must be that of a block, which lasts for as long as the word is used.
#[inline]
pub(crate) unsafe fn user_word(pointer: usize) -> &'static AtomicUsize {
    // SAFETY: the caller's promise. Only an idle block needs the word as a link.
    unsafe { AtomicUsize::from_ptr(at(pointer, probe::checked().shape().free_word)) }
}
