//! Where threads park by address: on a futex, or on one of libc's locks.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize, fence};

use super::lookout::{Heard, Watch};
use crate::intercept::{gate, relay};
use crate::sched::wait::WaitQueue;
use crate::sys::fork;

pub(crate) const BUCKETS: usize = 4096;
/// The bit set that matches every other.
pub(crate) const ANY: u32 = u32::MAX;

pub(crate) struct Waiter {
    pub(crate) address: usize,
    pub(crate) bits: u32,
    /// The word of a futex. A lock of libc's has none.
    pub(crate) watch: Option<Watch>,
}

#[repr(align(64))]
pub(crate) struct Bucket {
    pub(crate) waiters: WaitQueue<Heard, Waiter>,
    /// How many threads are in `waiters`, or on their way in or out.
    pub(crate) parked: AtomicU32,
    /// Where anybody has ever waited in the kernel. A count would cost each such wait two
    /// read-modify-writes, and all that forgetting could save is a wake that std always makes.
    pub(super) blocked: Addresses,
}

/// A set of addresses that is exact up to one, and beyond that holds them all.
pub(crate) struct Addresses(AtomicUsize);

impl Addresses {
    const ALL: usize = usize::MAX;

    pub(crate) const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline]
    pub(super) fn contains(&self, address: usize) -> bool {
        let held = self.0.load(SeqCst);
        held == address || held == Self::ALL
    }

    #[cold]
    pub(crate) fn insert(&self, address: usize) {
        let add = |held| Some(if held == 0 || held == address { address } else { Self::ALL });
        // The update always succeeds.
        let _ = self.0.fetch_update(SeqCst, Relaxed, add);
    }

    /// Empties the set, and returns what it held, if anything.
    pub(crate) fn take(&self) -> Option<Self> {
        (self.0.load(Relaxed) != 0).then(|| Self(self.0.swap(0, SeqCst).into()))
    }
}

pub(super) static TABLE: [Bucket; BUCKETS] = [const {
    let waiters = WaitQueue::new(Heard::NOTHING);
    Bucket { waiters, parked: AtomicU32::new(0), blocked: Addresses::new() }
}; BUCKETS];

/// Fibonacci hashing, because the addresses of many threads' words differ only in their high bits.
#[inline]
fn index(address: usize) -> usize {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BUCKETS.ilog2())
}

#[inline]
pub(crate) fn bucket(address: usize) -> &'static Bucket {
    &TABLE[index(address)]
}

/// Any caller may do this. Returns how many it is known to have woken.
#[inline(never)]
pub(crate) extern "C" fn wake_parked(address: usize, most: usize, bits: u32) -> usize {
    let index = index(address);
    // Orders the caller's write of the word before its reading of the bucket.
    fence(SeqCst);
    if TABLE[index].parked.load(Relaxed) == 0 || fork::forked() {
        return 0;
    }
    if !gate::may_submit() {
        relay::post(index, address);
        return 0;
    }
    let count = gate::serve(|| {
        let (mut waiters, mut value) = (TABLE[index].waiters.lock(), None);
        let count = waiters.notify_where(0, most, |waiter| {
            let is_chosen = waiter.address == address && waiter.bits & bits != 0;
            if is_chosen && value.is_none() {
                value = waiter.watch.as_ref().map(Watch::read);
            }
            is_chosen
        });
        if let Some(value) = value {
            waiters.record(address, value);
        }
        Some(Ok(count))
    });
    count.and_then(Result::ok).unwrap_or(0)
}

/// Wakes all in bucket `index` who wait at one of `addresses`.
pub(crate) fn wake_all(index: usize, addresses: &Addresses) {
    let chosen = |waiter: &mut Waiter| addresses.contains(waiter.address);
    TABLE[index].waiters.lock().notify_where(0, usize::MAX, chosen);
}
