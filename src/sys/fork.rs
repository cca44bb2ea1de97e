//! Noticing `fork`. The child has no carriers, and shares the parent's epoll instances.

use std::io;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static FORKED: AtomicBool = AtomicBool::new(false);

pub(crate) const MESSAGE: &str = "parkway cannot be used in the child of a fork; call exec first";

/// From now on, [`check`] fails in the child of a fork, which also runs `in_child`.
pub(crate) fn watch(in_child: extern "C" fn()) {
    extern "C" fn mark() {
        FORKED.store(true, Relaxed);
    }
    static REGISTER: Once = Once::new();
    // SAFETY: both handlers are safe functions that live as long as this library.
    REGISTER.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(mark));
        libc::pthread_atfork(None, None, Some(in_child));
    });
}

/// Whether this process was forked from one that had started a runtime.
#[inline]
pub(crate) fn forked() -> bool {
    FORKED.load(Relaxed)
}

#[inline]
pub(crate) fn check() -> io::Result<()> {
    if forked() { Err(io::Error::new(io::ErrorKind::Unsupported, MESSAGE)) } else { Ok(()) }
}
