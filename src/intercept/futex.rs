//! Private futexes. Threads that can unmount wait in a table here, and all others in the kernel. A
//! wake looks in both. Like the kernel's, these waits may end for no reason.

use std::ffi::{c_int, c_long};
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize, fence};

use libc::{FUTEX_CMP_REQUEUE, FUTEX_PRIVATE_FLAG, FUTEX_REQUEUE, FUTEX_WAKE_OP};
use libc::{FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET, SYS_futex};

use super::{Reply, gate, raw, relay, sleep};
use crate::sched::wait::{Blocker, Wait, WaitQueue};
use crate::sys::{Deadline, fork};

pub(super) const BUCKETS: usize = 4096;
/// The bit set that matches every other.
const ANY: u32 = u32::MAX;

struct Waiter {
    address: usize,
    bits: u32,
}

#[repr(align(64))]
struct Bucket {
    waiters: WaitQueue<(), Waiter>,
    /// How many threads are in `waiters`, or on their way in or out.
    parked: AtomicU32,
    /// Where anybody has ever waited in the kernel. A count would cost each such wait two
    /// read-modify-writes, and all that forgetting could save is a wake that std always makes.
    blocked: Addresses,
}

/// A set of addresses that is exact up to one, and beyond that holds them all.
pub(super) struct Addresses(AtomicUsize);

impl Addresses {
    const ALL: usize = usize::MAX;

    pub(super) const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline]
    pub(super) fn contains(&self, address: usize) -> bool {
        let held = self.0.load(SeqCst);
        held == address || held == Self::ALL
    }

    #[cold]
    pub(super) fn insert(&self, address: usize) {
        let add = |held| Some(if held == 0 || held == address { address } else { Self::ALL });
        // The update always succeeds.
        let _ = self.0.fetch_update(SeqCst, Relaxed, add);
    }

    /// Empties the set, and returns what it held, if anything.
    pub(super) fn take(&self) -> Option<Self> {
        (self.0.load(Relaxed) != 0).then(|| Self(self.0.swap(0, SeqCst).into()))
    }
}

static TABLE: [Bucket; BUCKETS] = [const {
    Bucket { waiters: WaitQueue::new(()), parked: AtomicU32::new(0), blocked: Addresses::new() }
}; BUCKETS];

/// Fibonacci hashing, because the addresses of many threads' words differ only in their high bits.
#[inline]
fn index(address: usize) -> usize {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BUCKETS.ilog2())
}

/// The calls that std and `parking_lot` make from an OS thread go to the kernel from here.
///
/// # Safety
/// The arguments are valid for the `futex` system call.
#[inline(always)]
pub(super) unsafe fn call(arguments: [usize; 6]) -> c_long {
    /// Takes the arguments one by one, so that they stay in their registers.
    #[inline(never)]
    unsafe fn in_full(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
        gate::conclude(Request([a, b, c, d, e, f]).dispatch())
    }

    let [address, operation, value, time, other, bits] = arguments;
    let (request, bucket) = (Request(arguments), &TABLE[index(address)]);
    match operation as c_int ^ FUTEX_PRIVATE_FLAG {
        FUTEX_WAKE if bucket.parked.load(Relaxed) == 0 => {
            gate::conclude(request.wake_blocked_first(ANY))
        }
        FUTEX_WAIT | FUTEX_WAIT_BITSET
            if bucket.blocked.contains(address) && !gate::is_virtual() =>
        {
            gate::conclude(request.pass_on())
        }
        // SAFETY: these are the caller's arguments.
        _ => unsafe { in_full(address, operation, value, time, other, bits) },
    }
}

/// Arguments that are valid for the `futex` system call. Only [`call`] makes one.
#[derive(Clone, Copy)]
struct Request([usize; 6]);

impl Request {
    /// Has the kernel serve it.
    #[inline(always)]
    fn pass_on(self) -> Reply {
        // SAFETY: a request's arguments are valid.
        unsafe { raw(SYS_futex, self.0) }
    }

    #[inline]
    fn dispatch(self) -> Reply {
        let [address, operation, _, _, other, bits] = self.0;
        // Other processes can wake a futex that is not private, and only the kernel tells the time
        // by the real-time clock. Either flag makes the operation match nothing here.
        match operation as c_int ^ FUTEX_PRIVATE_FLAG {
            FUTEX_WAIT => self.wait(ANY, false),
            FUTEX_WAIT_BITSET => self.wait(bits as u32, true),
            FUTEX_WAKE => self.wake(ANY),
            FUTEX_WAKE_BITSET => self.wake(bits as u32),
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => self.wake_everybody(&[address]),
            FUTEX_WAKE_OP => self.wake_everybody(&[address, other]),
            _ => self.pass_on(),
        }
    }

    #[inline]
    fn wait(self, bits: u32, is_absolute: bool) -> Reply {
        if gate::is_virtual()
            && let Some(reply) = self.park(bits, is_absolute)
        {
            return reply;
        }
        let (address, blocked) = (self.0[0], &TABLE[index(self.0[0])].blocked);
        // The kernel passes a barrier before it reads the word, which pairs with the fence in
        // `wake_parked`: a waker sees this address, or the kernel sees the new word.
        if !blocked.contains(address) {
            blocked.insert(address);
        }
        self.pass_on()
    }

    #[inline(never)]
    #[allow(improper_ctypes_definitions, reason = "the ABI is there to end a panic")]
    extern "C" fn park(&self, bits: u32, is_absolute: bool) -> Option<Reply> {
        let [address, _, expected, time, ..] = self.0;
        let is_valid = address != 0 && address % 4 == 0 && bits != 0;
        if !gate::may_unmount() || !is_valid || !relay::is_running() {
            return None;
        }
        // SAFETY: in a valid wait, a time that is given can be read.
        let time = unsafe { ptr::with_exposed_provenance::<libc::timespec>(time).as_ref() };
        let deadline = time.map_or(Some(Deadline::NEVER), |it| sleep::deadline(it, is_absolute))?;
        // SAFETY: the word is aligned, and its waiter keeps it alive.
        let word = unsafe { AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(address)) };
        let bucket = &TABLE[index(address)];
        gate::serve(|| {
            // A waker writes the word, passes a barrier and reads this count: it sees this thread,
            // or this thread sees the word.
            bucket.parked.fetch_add(1, SeqCst);
            let waiters = bucket.waiters.lock();
            let reply = if word.load(SeqCst) == expected as u32 {
                let wait = Wait::new(Blocker::Lock { kind: "futex", address, holder: None });
                let woken = waiters.wait(0, &mut Waiter { address, bits }, &wait.until(deadline));
                woken.map_or(Err(libc::ETIMEDOUT), |()| Ok(0))
            } else {
                Err(libc::EAGAIN)
            };
            bucket.parked.fetch_sub(1, Relaxed);
            Some(reply)
        })
    }

    /// Where both kinds are waiting, it wakes its number of each. Preferring either would starve
    /// the other, and a parked thread may need the very carrier that is blocked in the kernel.
    #[inline]
    fn wake(self, bits: u32) -> Reply {
        let (address, most) = (self.0[0], most(self.0[2]));
        let bucket = &TABLE[index(address)];
        if bucket.parked.load(Relaxed) == 0 || bits == 0 {
            return self.wake_blocked_first(bits);
        }
        let parked = wake_parked(address, most, bits);
        if parked == most && !bucket.blocked.contains(address) {
            return Ok(parked);
        }
        Ok(most.min(parked + self.pass_on()?))
    }

    /// The kernel's wake begins with the barrier that `park` counts on, so none is paid here.
    #[inline(always)]
    fn wake_blocked_first(self, bits: u32) -> Reply {
        #[cold]
        fn with_parked(blocked: usize, address: usize, asked: usize, bits: u32) -> usize {
            most(asked).min(blocked + wake_parked(address, most(asked), bits))
        }

        let ([address, _, asked, ..], blocked) = (self.0, self.pass_on()?);
        let is_alone = TABLE[index(address)].parked.load(SeqCst) == 0;
        Ok(if is_alone { blocked } else { with_parked(blocked, address, asked, bits) })
    }

    /// Parked threads are not moved or chosen among: they all wake, and look for themselves.
    #[cold]
    fn wake_everybody(self, addresses: &[usize]) -> Reply {
        let blocked = self.pass_on()?;
        Ok(addresses.iter().fold(blocked, |sum, &at| sum + wake_parked(at, usize::MAX, ANY)))
    }
}

/// The kernel, too, wakes one when asked for none.
fn most(asked: usize) -> usize {
    (asked as c_int).max(1) as usize
}

/// Returns how many it is known to have woken.
#[inline(never)]
extern "C" fn wake_parked(address: usize, most: usize, bits: u32) -> usize {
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
    let chosen = |waiter: &mut Waiter| waiter.address == address && waiter.bits & bits != 0;
    let count = gate::serve(|| Some(Ok(TABLE[index].waiters.lock().notify_where(0, most, chosen))));
    count.and_then(Result::ok).unwrap_or(0)
}

/// Wakes all in bucket `index` who wait at one of `addresses`.
pub(super) fn wake_all(index: usize, addresses: &Addresses) {
    let chosen = |waiter: &mut Waiter| addresses.contains(waiter.address);
    TABLE[index].waiters.lock().notify_where(0, usize::MAX, chosen);
}
