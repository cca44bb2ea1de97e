//! Noticing `fork`. The child has no carriers, and shares the parent's epoll instances.

use std::io;
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

static FORKED: AtomicBool = AtomicBool::new(false);

/// The process that started a runtime, or zero.
static PROCESS: AtomicU32 = AtomicU32::new(0);

pub(crate) const MESSAGE: &str = "parkway cannot be used in the child of a fork; call exec first";

/// From now on, [`check`] fails in the child of a fork, which also runs `in_child`.
pub(crate) fn watch(in_child: extern "C" fn()) {
    extern "C" fn mark() {
        FORKED.store(true, Relaxed);
    }
    static REGISTER: Once = Once::new();
    // SAFETY: both handlers are safe functions that live as long as this library.
    REGISTER.call_once(|| unsafe {
        PROCESS.store(std::process::id(), Relaxed);
        libc::pthread_atfork(None, None, Some(mark));
        libc::pthread_atfork(None, None, Some(in_child));
    });
}

static CHILD: AtomicBool = AtomicBool::new(false);

/// From now on, [`is_child`] is true in the child of a fork. Unlike [`watch`], it forbids nothing.
pub(crate) fn notice() {
    extern "C" fn mark() {
        CHILD.store(true, Relaxed);
    }
    // Not a `Once`, for which a child could wait for ever. Registering twice does no harm.
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.load(Acquire) {
        // SAFETY: the handler is a safe function that lives as long as this library.
        unsafe { libc::pthread_atfork(None, None, Some(mark)) };
        REGISTERED.store(true, Release);
    }
}

pub(crate) fn is_child() -> bool {
    CHILD.load(Relaxed)
}

/// Whether this process was forked from one that had started a runtime.
#[inline]
pub(crate) fn forked() -> bool {
    FORKED.load(Relaxed)
}

/// The same by asking the kernel, which also tells the child of a `vfork` from its parent.
pub(crate) fn is_other_process() -> bool {
    ![0, std::process::id()].contains(&PROCESS.load(Relaxed))
}

#[inline]
pub(crate) fn check() -> io::Result<()> {
    if forked() { Err(io::Error::new(io::ErrorKind::Unsupported, MESSAGE)) } else { Ok(()) }
}
