//! The processor's floating-point modes: rounding, and which exceptions trap.

use std::arch::asm;

/// On x86_64, `mxcsr` without its exception flags, below the x87 control word. On aarch64, `fpcr`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Modes(pub(crate) u64);

#[cfg(target_arch = "x86_64")]
impl Modes {
    pub(crate) const DEFAULT: Self = Self(0x037f << 32 | 0x1f80);
    const FLAGS: u32 = 0x3f;

    fn registers() -> (u32, u16) {
        let (mut vector, mut x87) = (0_u32, 0_u16);
        // SAFETY: each instruction writes the local that it is given.
        unsafe {
            asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &raw mut vector, in(reg) &raw mut x87,
                 options(nostack, preserves_flags));
        }
        (vector, x87)
    }

    pub(crate) fn get() -> Self {
        let (vector, x87) = Self::registers();
        Self(u64::from(x87) << 32 | u64::from(vector & !Self::FLAGS))
    }

    /// The caller has these from [`get`](Self::get), or makes them at a program's request.
    pub(crate) fn set(self) {
        let (vector, x87) = (self.0 as u32 | Self::registers().0 & Self::FLAGS, self.0 >> 32);
        // SAFETY: each instruction reads its local. The runtime computes with integers, so only
        // code that has asked for these modes meets them.
        unsafe {
            asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &raw const vector, in(reg) &raw const x87,
                 options(nostack, readonly));
        }
    }

    /// With the direction that C's `fesetround` calls `rounding`, if there is one.
    pub(crate) fn rounding(self, rounding: u64) -> Option<Self> {
        const BITS: u64 = 0xc00;
        let place = |bits: u64| bits << 32 | bits << 3;
        (rounding & !BITS == 0).then(|| Self(self.0 & !place(BITS) | place(rounding)))
    }
}

#[cfg(target_arch = "aarch64")]
impl Modes {
    pub(crate) const DEFAULT: Self = Self(0);

    pub(crate) fn get() -> Self {
        let modes: u64;
        // SAFETY: any program may read the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) modes, options(nomem, nostack, preserves_flags)) };
        Self(modes)
    }

    /// As on x86_64.
    pub(crate) fn set(self) {
        // SAFETY: as on x86_64.
        unsafe { asm!("msr fpcr, {}", in(reg) self.0, options(nomem, nostack)) };
    }

    /// As on x86_64.
    pub(crate) fn rounding(self, rounding: u64) -> Option<Self> {
        const BITS: u64 = 0xc0_0000;
        (rounding & !BITS == 0).then_some(Self(self.0 & !BITS | rounding))
    }
}

impl Modes {
    /// Calls `f` with these modes, which a thread that it starts inherits.
    pub(crate) fn during<R>(self, f: impl FnOnce() -> R) -> R {
        let before = Self::get();
        self.set();
        let result = f();
        before.set();
        result
    }
}
