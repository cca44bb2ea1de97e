//! Calling a function as an OS thread exits, after its thread-locals have been dropped.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::fatal;

/// libc goes over a thread's pthread keys up to four times. The call is made in the third round, so
/// that the destructors of other keys have run before, and std's among them.
const ROUNDS: u8 = 3;

const NO_KEY: u32 = u32::MAX;

thread_local! {
    static ROUNDS_LEFT: Cell<u8> = const { Cell::new(0) };
    /// While a thread-local awaits its destructor, glibc does not unload the library.
    static KEEPS_LIBRARY: Vec<u8> = const { Vec::new() };
}

/// A pthread key whose destructor calls `call`. A thread may arm only one at a time.
pub(crate) struct AtExit {
    key: AtomicU32,
    call: fn(),
}

impl AtExit {
    pub(crate) const fn new(call: fn()) -> Self {
        Self { key: AtomicU32::new(NO_KEY), call }
    }

    /// Has the function called when the calling OS thread exits.
    pub(crate) fn arm(&'static self) {
        let _ = KEEPS_LIBRARY.try_with(|_| ());
        ROUNDS_LEFT.set(ROUNDS);
        self.set_key();
    }

    fn set_key(&'static self) {
        // SAFETY: the key has been made, and gets the value that its destructor expects.
        if unsafe { libc::pthread_setspecific(self.key(), ptr::from_ref(self).cast()) } != 0 {
            fatal(format_args!("out of memory for a pthread key's value"));
        }
    }

    unsafe extern "C" fn count_down(this: *mut c_void) {
        // SAFETY: `set_key` stores only static references.
        let this = unsafe { &*this.cast::<Self>() };
        ROUNDS_LEFT.set(ROUNDS_LEFT.get() - 1);
        if ROUNDS_LEFT.get() > 0 { this.set_key() } else { (this.call)() }
    }

    /// Made without a lock, for which the child of a fork could wait for ever.
    fn key(&self) -> libc::pthread_key_t {
        let mut key = self.key.load(Acquire);
        // SAFETY: the destructor suits the values. The loser of a race deletes a key that is unused.
        unsafe {
            if key == NO_KEY && libc::pthread_key_create(&mut key, Some(Self::count_down)) != 0 {
                fatal(format_args!("the process has used up its pthread keys"));
            }
            match self.key.compare_exchange(NO_KEY, key, AcqRel, Acquire) {
                Err(winner) if winner != key => (libc::pthread_key_delete(key), winner).1,
                _ => key,
            }
        }
    }
}
