//! Private futexes. Roaming threads wait in a table here, everybody else waits in the kernel, and
//! a wake looks in both. Like the kernel's, these waits may end for no reason.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use libc::{FUTEX_CMP_REQUEUE, FUTEX_PRIVATE_FLAG, FUTEX_REQUEUE, FUTEX_WAKE_OP};
use libc::{FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET, SYS_futex};

use super::{Reply, gate, raw, relay, sleep};
use crate::sys::{Deadline, fork};
use crate::wait::{Blocker, Wait, WaitQueue};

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
    /// Likewise for those who wait in the kernel.
    blocked: AtomicU32,
}

static TABLE: [Bucket; BUCKETS] = [const {
    Bucket { waiters: WaitQueue::new(()), parked: AtomicU32::new(0), blocked: AtomicU32::new(0) }
}; BUCKETS];

/// Fibonacci hashing, because the addresses of many threads' words differ only in their high bits.
#[inline]
fn index(address: usize) -> usize {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BUCKETS.ilog2())
}

/// # Safety
/// The arguments are valid for the `futex` system call.
#[inline]
pub(super) unsafe fn call(arguments: [usize; 6]) -> Reply {
    let [address, operation, _, _, other, bits] = arguments;
    // SAFETY: the caller's promise.
    unsafe {
        // Other processes can wake a futex that is not private, and only the kernel tells the time
        // by the real-time clock. Either flag makes the operation match nothing here.
        match operation as c_int ^ FUTEX_PRIVATE_FLAG {
            FUTEX_WAIT => wait(arguments, ANY, false),
            FUTEX_WAIT_BITSET => wait(arguments, bits as u32, true),
            FUTEX_WAKE => wake(arguments, ANY),
            FUTEX_WAKE_BITSET => wake(arguments, bits as u32),
            operation @ (FUTEX_REQUEUE | FUTEX_CMP_REQUEUE | FUTEX_WAKE_OP) => {
                let count: usize = raw(SYS_futex, arguments)?;
                if operation == FUTEX_WAKE_OP {
                    wake_parked(other, usize::MAX, ANY);
                }
                Ok(count + wake_parked(address, usize::MAX, ANY))
            }
            _ => raw(SYS_futex, arguments),
        }
    }
}

/// # Safety
/// As for [`call`].
#[inline]
unsafe fn wait(arguments: [usize; 6], bits: u32, is_absolute: bool) -> Reply {
    // SAFETY: the caller's promise.
    unsafe {
        if gate::is_virtual()
            && let Some(reply) = park(&arguments, bits, is_absolute)
        {
            return reply;
        }
        let blocked: &AtomicU32 = &TABLE[index(arguments[0])].blocked;
        // Pairs with the fence in `wake`: that sees this count, or the kernel sees the new word.
        blocked.fetch_add(1, SeqCst);
        let reply: Reply = raw(SYS_futex, arguments);
        blocked.fetch_sub(1, Relaxed);
        reply
    }
}

/// # Safety
/// As for [`call`].
#[inline(never)]
#[allow(improper_ctypes_definitions, reason = "the ABI is there to end a panic")]
unsafe extern "C" fn park(arguments: &[usize; 6], bits: u32, is_absolute: bool) -> Option<Reply> {
    let &[address, _, expected, time, ..] = arguments;
    if !gate::may_unmount() || address == 0 || address % 4 != 0 || bits == 0 {
        return None;
    }
    // SAFETY: a time that is given can be read.
    let deadline = match unsafe { ptr::with_exposed_provenance::<libc::timespec>(time).as_ref() } {
        Some(time) => sleep::deadline(time, is_absolute)?,
        None => Deadline::NEVER,
    };
    // SAFETY: the word is aligned, and its waiter keeps it alive.
    let word = unsafe { AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(address)) };
    let bucket: &Bucket = &TABLE[index(address)];
    gate::serve(|| {
        // A waker writes the word, passes a barrier and reads this count: it sees this thread, or
        // this thread sees the word.
        bucket.parked.fetch_add(1, SeqCst);
        let waiters = bucket.waiters.lock();
        let reply: Reply = if word.load(SeqCst) == expected as u32 {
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

/// Where both kinds are waiting, it wakes its number of each. Preferring either would starve the
/// other, and a parked thread may need the very carrier that is blocked in the kernel.
///
/// # Safety
/// As for [`call`].
#[inline]
unsafe fn wake(arguments: [usize; 6], bits: u32) -> Reply {
    // The kernel, too, wakes one when asked for none.
    let (address, most) = (arguments[0], (arguments[2] as c_int).max(1) as usize);
    let bucket: &Bucket = &TABLE[index(address)];
    // SAFETY: the caller's promise.
    let wake_blocked = || unsafe { raw(SYS_futex, arguments) };
    if bucket.parked.load(Relaxed) == 0 || bits == 0 {
        // The kernel's wake begins with the barrier that `park` counts on, so none is paid here.
        let blocked: usize = wake_blocked()?;
        if bucket.parked.load(SeqCst) == 0 {
            return Ok(blocked);
        }
        return Ok(most.min(blocked + wake_parked(address, most, bits)));
    }
    let parked: usize = wake_parked(address, most, bits);
    if parked == most && bucket.blocked.load(SeqCst) == 0 {
        return Ok(parked);
    }
    Ok(most.min(parked + wake_blocked()?))
}

/// Returns how many it is known to have woken.
#[inline(never)]
extern "C" fn wake_parked(address: usize, most: usize, bits: u32) -> usize {
    let index: usize = index(address);
    // Orders the caller's write of the word before its reading of either count.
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

/// Wakes all in bucket `index` whose address is `chosen`.
pub(super) fn wake_all(index: usize, chosen: impl Fn(usize) -> bool) {
    TABLE[index].waiters.lock().notify_where(0, usize::MAX, |waiter| chosen(waiter.address));
}
