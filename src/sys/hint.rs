//! Telling the processor and the compiler what to expect.

/// The size of a cache line on nearly every processor. A wrong guess costs only time.
const LINE: usize = 64;

/// Starts to load the `bytes` bytes at `address`, which need not be mapped.
#[inline(always)]
pub(crate) fn prefetch(address: usize, bytes: usize) {
    for line in 0..=(bytes - 1).div_ceil(LINE) {
        let at = address.wrapping_add((line * LINE).min(bytes - 1));
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch cannot fault, and has no effect that a program can see.
        unsafe {
            std::arch::asm!("prefetcht0 [{}]", in(reg) at, options(nomem, nostack, preserves_flags));
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as above.
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) at, options(nomem, nostack, preserves_flags));
        }
    }
}

/// Has the compiler lay its caller's branch out of the way.
#[cold]
#[inline]
pub(crate) fn rarely() {}

/// The numbers below `count`, a power of two, with no two steps in a row alike.
///
/// Memory for threads is handed out in this order. A carrier that met its threads at equal distances
/// would have its processor fetch ahead along that line, into the threads of another carrier.
pub(crate) fn scrambled(count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |index| index.reverse_bits() >> (usize::BITS - count.ilog2()))
}
