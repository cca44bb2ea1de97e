//! A limit on how many threads do something at once.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem, ptr};

use super::wait_mode::{WaitMode, maybe_yield, switch_point, uncancelled};
use crate::sched::wait::{Blocker, Cancel, WaitQueue, check_interrupt};
use crate::sys::const_fn;
use crate::thread::Interrupted;

const LINE: usize = 0;

/// A stock of permits that threads take and give back.
///
/// Virtual threads are too cheap to pool, so this is how to limit the use of something scarce.
/// Waiters are served strictly in the order they came, and nobody overtakes them. There is no
/// poisoning: a panic gives the permit back.
///
/// ```
/// use parkway::sync::Semaphore;
///
/// static CONNECTIONS: Semaphore = Semaphore::new(10);
///
/// let threads: Vec<_> = (0..100)
///     .map(|_| {
///         let permit = CONNECTIONS.acquire();
///         parkway::thread::spawn(move || {
///             // At most ten threads are here at once.
///             drop(permit);
///         })
///     })
///     .collect();
/// threads.into_iter().for_each(|thread| thread.join().unwrap());
/// assert_eq!(CONNECTIONS.available_permits(), 10);
/// ```
pub struct Semaphore {
    /// Counts the free permits. There are none while anybody is in line.
    queue: WaitQueue<usize>,
}

impl UnwindSafe for Semaphore {}
impl RefUnwindSafe for Semaphore {}

impl Semaphore {
    const_fn! {
        /// Makes a semaphore with `permits` free permits.
        #[must_use]
        pub const fn new(permits: usize) -> Self {
            Self { queue: WaitQueue::new(permits) }
        }
    }

    /// Waits for a permit.
    pub fn acquire(&self) -> SemaphorePermit<'_> {
        uncancelled(self.acquire_within(WaitMode::Forever))
    }

    /// Takes a permit if one is free.
    pub fn try_acquire(&self) -> Option<SemaphorePermit<'_>> {
        maybe_yield();
        let mut free = self.queue.lock();
        *free = free.checked_sub(1)?;
        Some(SemaphorePermit { semaphore: self })
    }

    /// Waits for a permit for at most `timeout`.
    pub fn acquire_timeout(&self, timeout: Duration) -> Option<SemaphorePermit<'_>> {
        self.try_acquire().or_else(|| self.acquire_within(WaitMode::after(timeout)).ok())
    }

    /// Like [`acquire`](Self::acquire), but fails if this thread is interrupted, before or while
    /// it waits.
    pub fn acquire_interruptibly(&self) -> Result<SemaphorePermit<'_>, Interrupted> {
        check_interrupt()?;
        self.acquire_within(WaitMode::Interruptible).map_err(|_| Interrupted::new())
    }

    /// Like [`acquire`](Self::acquire), but the permit borrows nothing, so it can be moved into a
    /// thread that [`spawn`](crate::thread::spawn) starts.
    ///
    /// ```
    /// use parkway::sync::{Arc, Semaphore};
    ///
    /// let uploads = Arc::new(Semaphore::new(4));
    /// for _file in 0..100 {
    ///     let permit = uploads.acquire_owned();
    ///     parkway::thread::spawn(move || {
    ///         // At most four threads are here at once.
    ///         drop(permit);
    ///     });
    /// }
    /// ```
    pub fn acquire_owned(self: &Arc<Self>) -> OwnedSemaphorePermit {
        self.own(self.acquire())
    }

    /// [`try_acquire`](Self::try_acquire), for a permit that borrows nothing.
    pub fn try_acquire_owned(self: &Arc<Self>) -> Option<OwnedSemaphorePermit> {
        self.try_acquire().map(|permit| self.own(permit))
    }

    /// [`acquire_timeout`](Self::acquire_timeout), for a permit that borrows nothing.
    pub fn acquire_owned_timeout(
        self: &Arc<Self>,
        timeout: Duration,
    ) -> Option<OwnedSemaphorePermit> {
        self.acquire_timeout(timeout).map(|permit| self.own(permit))
    }

    /// [`acquire_interruptibly`](Self::acquire_interruptibly), for a permit that borrows nothing.
    pub fn acquire_owned_interruptibly(
        self: &Arc<Self>,
    ) -> Result<OwnedSemaphorePermit, Interrupted> {
        self.acquire_interruptibly().map(|permit| self.own(permit))
    }

    fn own(self: &Arc<Self>, permit: SemaphorePermit<'_>) -> OwnedSemaphorePermit {
        permit.forget();
        OwnedSemaphorePermit { semaphore: Some(Arc::clone(self)) }
    }

    /// Adds `count` permits, which go to waiting threads first. The number of free permits stops
    /// at `usize::MAX`.
    pub fn add_permits(&self, mut count: usize) {
        switch_point();
        let mut free = self.queue.lock();
        while count > 0 && free.notify_one(LINE) {
            count -= 1;
        }
        *free = free.saturating_add(count);
    }

    /// How many permits are free at this moment.
    pub fn available_permits(&self) -> usize {
        *self.queue.lock()
    }

    fn acquire_within(&self, mode: WaitMode) -> Result<SemaphorePermit<'_>, Cancel> {
        maybe_yield();
        let mut free = self.queue.lock();
        if *free > 0 {
            *free -= 1;
        } else {
            let address = ptr::from_ref(self).addr();
            let blocker = Blocker::Lock { kind: "Semaphore", address, holder: None };
            free.wait(LINE, &mut (), &mode.wait_for(blocker))?;
        }
        Ok(SemaphorePermit { semaphore: self })
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let permits = self.available_permits();
        f.debug_struct("Semaphore").field("permits", &permits).finish_non_exhaustive()
    }
}

/// One permit of a [`Semaphore`], given back when this is dropped, by whichever thread.
#[derive(Debug)]
#[must_use = "the permit is given back as soon as it is dropped"]
#[clippy::has_significant_drop]
pub struct SemaphorePermit<'a> {
    semaphore: &'a Semaphore,
}

impl SemaphorePermit<'_> {
    /// Uses the permit up. [`Semaphore::add_permits`] can replace it later.
    pub fn forget(self) {
        mem::forget(self);
    }
}

impl Drop for SemaphorePermit<'_> {
    fn drop(&mut self) {
        self.semaphore.add_permits(1);
    }
}

/// A [`SemaphorePermit`] that keeps its semaphore alive, and so borrows nothing.
#[derive(Debug)]
#[must_use = "the permit is given back as soon as it is dropped"]
#[clippy::has_significant_drop]
pub struct OwnedSemaphorePermit {
    /// `None` once the permit is used up.
    semaphore: Option<Arc<Semaphore>>,
}

impl OwnedSemaphorePermit {
    /// Uses the permit up. [`Semaphore::add_permits`] can replace it later.
    pub fn forget(mut self) {
        self.semaphore = None;
    }
}

impl Drop for OwnedSemaphorePermit {
    fn drop(&mut self) {
        if let Some(semaphore) = &self.semaphore {
            semaphore.add_permits(1);
        }
    }
}
