//! The thread pointer, `fs` on x86_64 and `tpidr_el0` on aarch64, and the words that go with it.
//!
//! The block that an OS thread started with is its *host*. Three words belong to the OS thread
//! whichever block it is on, so each write of the register copies them to the new block: the host's
//! thread pointer, and malloc's cache and arena.

use std::arch::asm;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use super::at;

/// The offsets of those words, in that order. They are zero until the probe has found them, which
/// happens before any block is acquired.
#[repr(align(32))]
struct Carried([AtomicIsize; 3]);

static CARRIED: Carried = Carried([const { AtomicIsize::new(0) }; 3]);

/// Has [`set_thread_pointer`] keep the host's thread pointer at `host`, which is zero in a new OS
/// thread's block, and copy up to two words of malloc's.
pub(super) fn carry(host: isize, malloc: &[isize]) {
    for (index, offset) in CARRIED.0[1..].iter().enumerate() {
        offset.store(malloc.get(index).copied().unwrap_or(host), Relaxed);
    }
    CARRIED.0[0].store(host, Relaxed);
}

/// The thread pointer that this OS thread started with.
#[inline(always)]
pub(super) fn host() -> usize {
    let (current, offset) = (thread_pointer(), CARRIED.0[0].load(Relaxed));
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
/// A [`Block`](super::Block) must have been acquired, which shows that the CPU allows this.
/// `pointer` must be that of a block which no other OS thread is on, or this OS thread's host. The
/// compiler takes a thread-local's address to be the same throughout a function, inlined callees
/// included, so a function may use thread-locals, `errno` or the allocator on one block only.
#[inline(always)]
pub(crate) unsafe fn set_thread_pointer(pointer: usize) {
    let current = thread_pointer();
    let [host, cache, arena] = &CARRIED.0;
    let (host, cache, arena) = (host.load(Relaxed), cache.load(Relaxed), arena.load(Relaxed));
    // SAFETY: the caller's promise. The words are in both blocks, and the host's is written last,
    // since its offset stands in for those of malloc's that were not found.
    unsafe {
        let own = *at::<usize>(current, host);
        *at::<usize>(pointer, cache) = *at(current, cache);
        *at::<usize>(pointer, arena) = *at(current, arena);
        *at(pointer, host) = if own == 0 { current } else { own };
        #[cfg(target_arch = "x86_64")]
        asm!("wrfsbase {}", in(reg) pointer, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("msr tpidr_el0, {}", in(reg) pointer, options(nostack, preserves_flags));
    }
}

/// Whether the CPU and the kernel allow [`set_thread_pointer`].
pub(super) fn is_writable() -> bool {
    /// From the kernel's `asm/hwcap2.h`.
    const HWCAP2_FSGSBASE: libc::c_ulong = 1 << 1;
    // SAFETY: the call only reads the auxiliary vector.
    cfg!(target_arch = "aarch64")
        || unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0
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
pub(super) unsafe fn on_block<R>(pointer: usize, body: impl FnOnce() -> R) -> R {
    let (mut body, mut result) = (Some(body), None);
    // SAFETY: the caller's promise.
    unsafe { visit(pointer, &mut || result = body.take().map(|body| body())) };
    result.expect("the visit has run")
}
