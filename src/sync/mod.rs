//! Locks and channels that park a virtual thread where [`std::sync`]'s would block its carrier.
//!
//! Everything stable in `std::sync` is here under the same name, with the same signatures,
//! poisoning and errors. A thread may park while it holds any of these locks, and its carrier goes
//! on to other threads. Every type also works from an OS thread, which it blocks, and between the
//! two kinds.
//!
//! Beyond std there are [`Semaphore`], [`mpmc`] channels and [`Select`], and most waits have a
//! variant that ends at a timeout (`_timeout`) or at an interrupt (`_interruptibly`). The calls that
//! std has ignore interrupts, and leave the flag set.
//!
//! ```
//! use parkway::sync::{Arc, Mutex};
//! use parkway::thread;
//! use std::time::Duration;
//!
//! let total = Arc::new(Mutex::new(0));
//! let threads = [1, 2, 3].map(|amount| {
//!     let total = Arc::clone(&total);
//!     thread::spawn(move || {
//!         let mut total = total.lock().unwrap();
//!         thread::sleep(Duration::from_millis(1)); // frees the carrier, and keeps the lock
//!         *total += amount;
//!     })
//! });
//! threads.into_iter().for_each(|thread| thread.join().unwrap());
//! assert_eq!(*total.lock().unwrap(), 6);
//! ```

/// A `Debug` that shows only the type's name, as that of its std counterpart does.
macro_rules! opaque_debug {
    ($name:ident $(<$parameter:ident>)?) => {
        impl$(<$parameter>)? std::fmt::Debug for $name$(<$parameter>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

mod barrier;
mod channel;
mod condvar;
mod lazy_lock;
#[cfg(all(test, parkway_loom))]
mod loom_tests;
pub mod mpmc;
pub mod mpsc;
mod mutex;
mod once;
mod once_lock;
mod poison;
mod rwlock;
mod select;
mod semaphore;
mod wait_mode;

#[doc(no_inline)]
pub use std::sync::{Arc, LockResult, PoisonError, TryLockError, TryLockResult, Weak, atomic};

pub use barrier::{Barrier, BarrierWaitResult};
pub use condvar::{Condvar, WaitTimeoutResult};
pub use lazy_lock::LazyLock;
pub use mutex::{Mutex, MutexGuard};
#[cfg(not(all(test, parkway_loom)))]
#[allow(deprecated)]
pub use once::ONCE_INIT;
pub use once::{Once, OnceState};
pub use once_lock::OnceLock;
pub use rwlock::{RwLock, RwLockReadGuard, RwLockWriteGuard};
pub use select::{Select, SelectReceiver, SelectSender};
pub use semaphore::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
