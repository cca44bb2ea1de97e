//! The thread pointer, `fs` on x86_64 and `tpidr_el0` on aarch64, and the words that go with it.
//!
//! The block that an OS thread started with is its *host*. Three words belong to the OS thread
//! whichever block it is on, so each write of the register copies them to the new block: the host's
//! thread pointer, and malloc's cache and arena.

use std::arch::asm;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicIsize};

use super::at;
#[cfg(target_arch = "x86_64")]
use super::{fsgsbase, probe::refusal};

/// What a write of the register needs to know, in one cache line. The probe fills it in, before any
/// block is acquired.
#[repr(align(32))]
struct Carried {
    /// The offsets of those words. That of the host stands in for one of malloc's that there is not.
    host: AtomicIsize,
    malloc: [AtomicIsize; 2],
    /// Whether only the kernel can write the register.
    asks_kernel: AtomicBool,
}

static CARRIED: Carried = Carried {
    host: AtomicIsize::new(0),
    malloc: [const { AtomicIsize::new(0) }; 2],
    asks_kernel: AtomicBool::new(false),
};

/// Finds out how to write the register, and has [`set_thread_pointer`] keep the host's thread
/// pointer at the offset `host`, which is zero in a new OS thread's block. It may be called again.
pub(super) fn prepare(host: isize) -> io::Result<()> {
    // Acquire pairs with the release below.
    if CARRIED.host.load(Acquire) != 0 {
        return Ok(());
    }
    #[cfg(target_arch = "x86_64")]
    if !fsgsbase::works() {
        // SAFETY: the register keeps its value.
        if let status @ ..0 = unsafe { fsgsbase::ask_kernel(thread_pointer()) } {
            let error = io::Error::from_raw_os_error(-status as i32);
            return Err(refusal(&format!("there is no FSGSBASE, and arch_prctl fails: {error}")));
        }
        CARRIED.asks_kernel.store(true, Relaxed);
    }
    for offset in &CARRIED.malloc {
        let _ = offset.compare_exchange(0, host, Relaxed, Relaxed);
    }
    CARRIED.host.store(host, Release);
    Ok(())
}

/// Has [`set_thread_pointer`] copy up to two words of malloc's as well.
#[cfg(target_env = "gnu")]
pub(super) fn carry(malloc: &[isize]) {
    CARRIED.malloc.iter().zip(malloc).for_each(|(offset, &word)| offset.store(word, Relaxed));
}

/// Makes the block that this OS thread is on its host.
///
/// # Safety
/// The caller is on a block, and libc takes that for this OS thread's own.
pub(super) unsafe fn forget_host() {
    // SAFETY: the word is in this thread's descriptor.
    unsafe { *at(thread_pointer(), CARRIED.host.load(Relaxed)) = 0_usize };
}

/// The thread pointer that this OS thread started with.
#[inline(always)]
pub(super) fn host() -> usize {
    let (current, offset) = (thread_pointer(), CARRIED.host.load(Relaxed));
    // SAFETY: the word is in this thread's descriptor.
    let host = if offset == 0 { 0 } else { unsafe { *at::<usize>(current, offset) } };
    if host == 0 { current } else { host }
}

/// The thread pointer, read afresh at each call.
#[inline(always)]
pub(crate) fn thread_pointer() -> usize {
    let pointer: usize;
    // SAFETY: on x86_64 the ABI has the first word of every block point to itself. On aarch64 any
    // program may read the register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, qword ptr fs:[0]", out(reg) pointer, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags));
    }
    pointer
}

/// Moves this OS thread onto another thread block.
///
/// # Safety
/// A [`Block`](super::Block) must have been acquired, which shows that this can be done.
/// `pointer` must be that of a block which no other OS thread is on, or this OS thread's host. The
/// compiler takes a thread-local's address to be the same throughout a function, inlined callees
/// included, so a function may use thread-locals, `errno` or the allocator on one block only.
#[inline(always)]
pub(crate) unsafe fn set_thread_pointer(pointer: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if carry_words_to(pointer) {
            asm!("wrfsbase {}", in(reg) pointer, options(nostack, preserves_flags));
        } else {
            crate::sys::rarely();
            fsgsbase::ask_kernel(pointer);
        }
        #[cfg(target_arch = "aarch64")]
        if carry_words_to(pointer) {
            asm!("msr tpidr_el0, {}", in(reg) pointer, options(nostack, preserves_flags));
        }
    }
}

/// The first half of [`set_thread_pointer`]. Returns whether an instruction can write the register. If
/// so, the caller must do that before it allocates. If not, it must call that function after all.
///
/// # Safety
/// As for that function.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) unsafe fn carry_words_to(pointer: usize) -> bool {
    let current = thread_pointer();
    let Carried { host, malloc: [cache, arena], asks_kernel } = &CARRIED;
    let (host, cache, arena) = (host.load(Relaxed), cache.load(Relaxed), arena.load(Relaxed));
    // SAFETY: the caller's promise. The words are in both blocks, and the host's is written last,
    // since its offset stands in for those of malloc's that were not found.
    unsafe {
        let own = *at::<usize>(current, host);
        *at::<usize>(pointer, cache) = *at(current, cache);
        *at::<usize>(pointer, arena) = *at(current, arena);
        let own = if own == 0 { current } else { own };
        // musl copies the word to each thread that a host starts.
        *at(pointer, host) = if cfg!(target_env = "musl") && own == pointer { 0 } else { own };
    }
    cfg!(target_arch = "aarch64") || !asks_kernel.load(Relaxed)
}

/// Runs `body` on the block at `pointer`, and comes back. A panic in it aborts. It stands alone, so
/// that a caller's reading of the thread pointer cannot be moved to between its two writes.
///
/// # Safety
/// As for [`set_thread_pointer`], except that this function keeps the last rule.
#[inline(never)]
pub(crate) unsafe fn visit(pointer: usize, mut body: &mut dyn FnMut()) {
    /// Keeps the thread-locals of `body` in a function of their own.
    #[inline(never)]
    extern "C" fn call(body: &mut &mut dyn FnMut()) {
        body();
    }
    let home = thread_pointer();
    // SAFETY: the caller vouches for the block, and only `call` runs on it.
    unsafe {
        set_thread_pointer(pointer);
        std::hint::black_box(call as extern "C" fn(&mut &mut dyn FnMut()))(&mut body);
        set_thread_pointer(home);
    }
}

/// Runs `body` on this OS thread's host block.
///
/// # Safety
/// `body` must not unmount, and must suit whatever the host was doing when it left its block.
#[inline(always)]
pub(crate) unsafe fn on_host<R>(body: impl FnOnce() -> R) -> R {
    let host = host();
    // SAFETY: if the caller is on a block, nothing else can be on its host.
    if host == thread_pointer() { body() } else { unsafe { on_block(host, body) } }
}

/// # Safety
/// As for [`visit`], which this calls with a closure that has a result.
#[inline(always)]
pub(crate) unsafe fn on_block<R>(pointer: usize, body: impl FnOnce() -> R) -> R {
    let (mut body, mut result) = (Some(body), None);
    // SAFETY: the caller's promise.
    unsafe { visit(pointer, &mut || result = body.take().map(|body| body())) };
    result.expect("the visit has run")
}
