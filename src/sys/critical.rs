//! Marks the stretches in which a call into libc must not come back into the runtime.
//!
//! Code that holds a spin lock or is using its dispatcher may allocate, and an allocator may wait
//! on a futex or wake one. The `intercept` feature reads the mark. Without it, this is all empty.

use std::marker::PhantomData;
#[cfg(feature = "intercept")]
use std::{cell::Cell, sync::atomic::Ordering::SeqCst, sync::atomic::compiler_fence};

#[cfg(feature = "intercept")]
thread_local! {
    // Has no destructor and needs no initialising, so a signal handler may use it.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// The mark, until it is dropped. Its holder must not unmount.
pub(crate) struct Critical(PhantomData<*const ()>);

impl Critical {
    #[inline(always)]
    pub(crate) fn enter() -> Self {
        #[cfg(feature = "intercept")]
        {
            DEPTH.set(DEPTH.get() + 1);
            // The compiler assumes that an allocator reads none of the program's memory.
            compiler_fence(SeqCst);
        }
        Self(PhantomData)
    }

    /// Calls `f`, whose calls into libc go straight to the kernel.
    #[inline(always)]
    pub(crate) fn during<R>(f: impl FnOnce() -> R) -> R {
        let _critical = Self::enter();
        f()
    }

    #[cfg(feature = "intercept")]
    #[inline(always)]
    pub(crate) fn is_entered() -> bool {
        DEPTH.get() != 0
    }
}

#[cfg(feature = "intercept")]
impl Drop for Critical {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        DEPTH.set(DEPTH.get() - 1);
    }
}
