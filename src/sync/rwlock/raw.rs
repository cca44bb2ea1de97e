//! Shared and exclusive access without the data.
//!
//! Readers and writers take turns. Writers line up at a mutex. The one that holds it closes the
//! lock to new readers and waits for those inside to leave. When it is done, or gives up, it lets
//! in every reader that came meanwhile, before the next writer can close the lock again.

use std::ptr;

use crate::sched::wait::{Blocker, Cancel, WaitQueue};
use crate::sync::mutex::{Hold, RawMutex};
use crate::sync::wait_mode::WaitMode;
use crate::sys::atomic::AtomicU64;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::const_fn;

/// The holder of `writers` is inside, or is waiting for the readers to leave.
const CLOSED: u64 = 1;
/// Readers may be in line. Set only while closed, and with the queue locked.
const QUEUED: u64 = 2;
/// The rest of the word counts readers. Leaking a guard every nanosecond would take a century to
/// overflow it.
const READER: u64 = 4;

const READERS_LINE: usize = 0;
const WRITER_LINE: usize = 1;

const KIND: &str = "RwLock";

// In this order, so that readers and writers give a dump the same address.
#[repr(C)]
pub(super) struct RawRwLock {
    writers: RawMutex,
    /// Every change is a read-modify-write. Those that enter acquire, and those that leave release.
    state: AtomicU64,
    queue: WaitQueue<(), (), 2>,
}

impl RawRwLock {
    const_fn! {
        pub(super) const fn new() -> Self {
            Self { writers: RawMutex::new(), state: AtomicU64::new(0), queue: WaitQueue::new(()) }
        }
    }

    #[inline]
    pub(super) fn try_read(&self) -> bool {
        let enter = |state| (state & CLOSED == 0).then_some(state + READER);
        self.state.fetch_update(Acquire, Relaxed, enter).is_ok()
    }

    #[inline]
    pub(super) fn read(&self, mode: WaitMode) -> Result<(), Cancel> {
        if self.try_read() { Ok(()) } else { self.wait_for_writer(mode) }
    }

    #[cold]
    fn wait_for_writer(&self, mode: WaitMode) -> Result<(), Cancel> {
        let queue = self.queue.lock();
        let (Ok(before) | Err(before)) = self.state.fetch_update(Acquire, Relaxed, |state| {
            Some(if state & CLOSED == 0 { state + READER } else { state | QUEUED })
        });
        if before & CLOSED == 0 {
            return Ok(());
        }
        // Whoever notifies this reader has counted it in.
        queue.wait(READERS_LINE, &mut (), &mode.wait_for(self.writers.blocker(KIND)))
    }

    #[inline]
    pub(super) fn unlock_read(&self) {
        if self.state.fetch_sub(READER, Release) & !QUEUED == CLOSED | READER {
            self.wake_writer();
        }
    }

    #[cold]
    fn wake_writer(&self) {
        self.queue.lock().notify_one(WRITER_LINE);
    }

    #[inline]
    pub(super) fn try_write(&self) -> Option<Hold> {
        if self.state.load(Relaxed) != 0 {
            return None;
        }
        let hold = self.writers.try_lock()?;
        if self.state.compare_exchange(0, CLOSED, Acquire, Relaxed).is_ok() {
            return Some(hold);
        }
        self.writers.unlock(hold);
        None
    }

    #[inline]
    pub(super) fn write(&self, mode: WaitMode) -> Result<Hold, Cancel> {
        let hold = self.writers.lock(KIND, mode)?;
        if self.state.fetch_add(CLOSED, Acquire) >= READER {
            self.wait_for_readers(mode).inspect_err(|_| self.unlock_write(hold))?;
        }
        Ok(hold)
    }

    #[cold]
    fn wait_for_readers(&self, mode: WaitMode) -> Result<(), Cancel> {
        let address = ptr::from_ref(self).addr();
        let wait = mode.wait_for(Blocker::Lock { kind: KIND, address, holder: None });
        // A notification may be a late one that was meant for an earlier writer.
        loop {
            let queue = self.queue.lock();
            if self.state.load(Acquire) < READER {
                return Ok(());
            }
            queue.wait(WRITER_LINE, &mut (), &wait)?;
        }
    }

    #[inline]
    pub(super) fn unlock_write(&self, hold: Hold) {
        if self.state.compare_exchange(CLOSED, 0, Release, Relaxed).is_err() {
            self.admit_readers();
        }
        self.writers.unlock(hold);
    }

    /// Turns the writer into a reader, with no writer in between.
    pub(super) fn downgrade(&self, hold: Hold) {
        self.state.fetch_add(READER, Relaxed);
        self.unlock_write(hold);
    }

    /// Opens the lock, and counts in those that wait.
    #[cold]
    fn admit_readers(&self) {
        let mut queue = self.queue.lock();
        while queue.has_waiters(READERS_LINE) {
            self.state.fetch_add(READER, Relaxed);
            queue.notify_one(READERS_LINE);
        }
        self.state.fetch_and(!(CLOSED | QUEUED), Release);
    }
}
