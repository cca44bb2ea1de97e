//! Private futexes. Threads that can unmount wait in a table here, and all others in the kernel. A
//! wake looks in both. Like the kernel's, these waits may end for no reason.

pub(super) mod lookout;
pub(super) mod table;

use std::ffi::{c_int, c_long};
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use libc::{FUTEX_CMP_REQUEUE, FUTEX_PRIVATE_FLAG, FUTEX_REQUEUE, FUTEX_WAKE_OP};
use libc::{FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET, SYS_futex};

use super::{gate, relay, sleep};
use crate::sched::wait::{Blocker, Wait};
use crate::sys::Deadline;
use crate::sys::kernel::{self, Reply, conclude};
use lookout::Watch;
use table::{ANY, Waiter, bucket, wake_parked};

/// Waits, as any caller may, until a wake, unless `word` differs from `expected`.
pub(super) fn wait(word: &AtomicU32, expected: u32) {
    let (address, operation) = (word.as_ptr().expose_provenance(), FUTEX_WAIT | FUTEX_PRIVATE_FLAG);
    let _ = Request([address, operation as usize, expected as usize, 0, 0, 0]).dispatch();
}

/// Wakes all who wait on `word`, which may have been freed.
pub(super) fn wake_all(word: *const AtomicU32) {
    let operation = FUTEX_WAKE | FUTEX_PRIVATE_FLAG;
    let _ = Request([word.addr(), operation as usize, c_int::MAX as usize, 0, 0, 0]).dispatch();
}

/// The calls that std and `parking_lot` make from an OS thread go to the kernel from here.
///
/// # Safety
/// The arguments are valid for the `futex` system call.
#[inline(always)]
pub(crate) unsafe fn call(arguments: [usize; 6]) -> c_long {
    /// Takes the arguments one by one, so that they stay in their registers.
    #[inline(never)]
    unsafe fn in_full(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
        conclude(Request([a, b, c, d, e, f]).dispatch())
    }

    let [address, operation, value, time, other, bits] = arguments;
    let (request, bucket) = (Request(arguments), bucket(address));
    match operation as c_int ^ FUTEX_PRIVATE_FLAG {
        FUTEX_WAKE if bucket.parked.load(Relaxed) == 0 => conclude(request.wake_blocked_first(ANY)),
        FUTEX_WAIT | FUTEX_WAIT_BITSET
            if bucket.blocked.contains(address) && !gate::is_virtual() =>
        {
            conclude(request.pass_on())
        }
        // SAFETY: these are the caller's arguments.
        _ => unsafe { in_full(address, operation, value, time, other, bits) },
    }
}

/// Arguments that are valid for the `futex` system call.
#[derive(Clone, Copy)]
struct Request([usize; 6]);

impl Request {
    /// Has the kernel serve it.
    #[inline(always)]
    fn pass_on(self) -> Reply {
        // SAFETY: a request's arguments are valid.
        unsafe { kernel::call(SYS_futex, self.0) }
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
        let (address, blocked) = (self.0[0], &bucket(self.0[0]).blocked);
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
        let bucket = bucket(address);
        gate::serve(|| {
            // A waker writes the word, passes a barrier and reads this count: it sees this thread,
            // or this thread sees the word.
            bucket.parked.fetch_add(1, SeqCst);
            lookout::rouse();
            let waiters = bucket.waiters.lock();
            let reply = if word.load(SeqCst) == expected as u32 {
                let wait = Wait::new(Blocker::Lock { kind: "futex", address, holder: None });
                // SAFETY: the watch is in the table only during the wait.
                let watch = Some(unsafe { Watch::new(word, expected as u32, &waiters) });
                let mut waiter = Waiter { address, bits, watch };
                let woken = waiters.wait(0, &mut waiter, &wait.until(deadline));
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
        let bucket = bucket(address);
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
        let is_alone = bucket(address).parked.load(SeqCst) == 0;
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
