//! Guards that follow the stacks that run, for kernels on which each guard costs two mappings.
//!
//! Only a running stack can overflow. So once the [`budget`](super::budget) for fixed guards is
//! spent, further stacks get a *moving* one: whoever switches to such a stack [claims](claim) its
//! guard first, and whoever runs after it [releases](release) it. A released guard stays where it is
//! until it is the oldest and its mappings are needed, so a stack that runs often makes no system call.
//!
//! | State | The guard is | Left by |
//! |---|---|---|
//! | `ABSENT` | not there | the stack's owner, who places it |
//! | `CLAIMED` | in place, and listed | the owner |
//! | `RELEASED` | in place, and listed | anyone, by compare-and-swap |
//! | `LEAVING` | being removed | whoever is removing it |
//!
//! A switch calls this, so it does not allocate.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::class::{CACHE_LINE, GUARD_SIZE, Slot};
use super::{budget, os};
use crate::sys::list::{Linked, Links, List};
use crate::sys::{Backoff, StaticLock, fatal};

const ABSENT: u8 = 0;
const CLAIMED: u8 = 1;
const RELEASED: u8 = 2;
const LEAVING: u8 = 3;

/// How many claimed guards a switch passes over in search of one to remove.
const SHORT_SEARCH: usize = 32;

/// How long a switch waits for a mapping when the process has none and every guard is claimed.
const PATIENCE: Duration = Duration::from_secs(10);

/// Lies above the top of its stack, after the link of a free list. Fresh memory is a valid one.
struct Guard {
    links: Links<Self>,
    start: Cell<usize>,
    state: AtomicU8,
}

const OFFSET: usize = size_of::<Option<Slot>>();
const _: () = assert!(OFFSET + size_of::<Guard>() <= CACHE_LINE);

impl Linked<0> for Guard {
    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

/// The guards that are in place, the oldest first.
struct Placed(List<Guard>);

// SAFETY: only the holder of the lock touches the links.
unsafe impl Send for Placed {}

static PLACED: StaticLock<Placed> = StaticLock::new(Placed(List::new()));

/// # Safety
/// The slot has a moving guard, and stays mapped during `'a`.
unsafe fn guard_of<'a>(slot: Slot) -> &'a Guard {
    // SAFETY: the caller's promise. The place is aligned, and holds zeros or an earlier `Guard`.
    unsafe { &*slot.top::<Guard>().byte_add(OFFSET) }
}

/// Sees that the slot's guard is in place, and stays there until it is released.
///
/// # Safety
/// The caller owns the slot, which has a moving guard.
pub(super) unsafe fn claim(slot: Slot) {
    // SAFETY: the caller's promise.
    let (guard, mut backoff) = (unsafe { guard_of(slot) }, Backoff::default());
    loop {
        // Acquire pairs with the store in `remove`, so that the two system calls cannot cross.
        match guard.state.compare_exchange(RELEASED, CLAIMED, Acquire, Acquire) {
            Ok(_) | Err(CLAIMED) => return,
            Err(ABSENT) => break,
            Err(_) => backoff.snooze(),
        }
    }
    // Two, so that an excess shrinks.
    for _ in 0..2 {
        let _ = budget::is_overdrawn() && remove_oldest(SHORT_SEARCH);
    }
    // SAFETY: a stack has nothing in its guard.
    if unsafe { os::protect(&slot.guard()) }.is_err() {
        insist(slot);
    }
    guard.start.set(slot.guard().start);
    guard.state.store(CLAIMED, Relaxed);
    budget::placed_moving();
    // SAFETY: an absent guard is not listed, and `withdraw` comes before its memory goes.
    unsafe { PLACED.lock().0.push_back(NonNull::from(guard)) };
}

/// Places a guard that the kernel has refused, because the rest of the process has taken mappings.
#[cold]
fn insist(slot: Slot) {
    let (start, mut backoff) = (Instant::now(), Backoff::default());
    budget::kernel_refused();
    while start.elapsed() < PATIENCE {
        shed();
        // SAFETY: a stack has nothing in its guard.
        if unsafe { os::protect(&slot.guard()) }.is_ok() {
            return;
        } else if !remove_oldest(budget::moving()) {
            backoff.snooze();
        }
    }
    fatal(format_args!(
        "cannot guard a stack that is about to run: the process has used up its memory mappings; \
         raise vm.max_map_count, or use Linux 6.13 or later"
    ))
}

/// Lets the slot's guard be removed, if it is claimed.
///
/// # Safety
/// As for [`claim`], and nothing runs on the stack before the next claim.
pub(super) unsafe fn release(slot: Slot) {
    // SAFETY: the caller's promise.
    let state = unsafe { &guard_of(slot).state };
    if state.load(Relaxed) == CLAIMED {
        // Release pairs with the swap in `remove_oldest`.
        state.store(RELEASED, Release);
    }
}

/// Removes the slot's guard, so that the slot's memory can be discarded or unmapped.
///
/// # Safety
/// As for [`claim`], and the guard is not claimed.
pub(super) unsafe fn withdraw(slot: Slot) {
    // SAFETY: the caller's promise.
    let (guard, mut backoff) = (unsafe { guard_of(slot) }, Backoff::default());
    while guard.state.load(Acquire) != ABSENT {
        let placed = PLACED.lock();
        if guard.state.compare_exchange(RELEASED, LEAVING, Acquire, Relaxed).is_ok() {
            // SAFETY: a released guard is listed, and this call has made it leave.
            unsafe {
                placed.0.remove(NonNull::from(guard));
                drop(placed);
                return remove(NonNull::from(guard));
            }
        }
        drop(placed);
        backoff.snooze();
    }
}

/// Once guards move, fits them to the mappings that the rest of the process has now. Unlike all else
/// here, it allocates.
pub(super) fn rebalance() {
    if budget::guards_move() {
        budget::recount();
        shed();
    }
}

/// Removes released guards until the rest are within the budget.
pub(super) fn shed() {
    while budget::is_overdrawn() && remove_oldest(SHORT_SEARCH) {}
}

/// Looks at up to `most` guards for a released one. Those that are claimed go to the back.
fn remove_oldest(most: usize) -> bool {
    for _ in 0..most {
        let placed = PLACED.lock();
        let Some(guard) = placed.0.pop_front() else { break };
        // SAFETY: a listed guard stays mapped while the lock is held, and one that is leaving until
        // it is absent.
        unsafe {
            if guard.as_ref().state.compare_exchange(RELEASED, LEAVING, Acquire, Relaxed).is_ok() {
                drop(placed);
                remove(guard);
                return true;
            }
            placed.0.push_back(guard);
        }
    }
    false
}

/// # Safety
/// The caller has made the guard leave, and has taken it out of the list.
unsafe fn remove(guard: NonNull<Guard>) {
    // SAFETY: nothing runs on the stack, and it stays mapped until the store.
    unsafe {
        let start = guard.as_ref().start.get();
        // If this fails, the stack has a guard for longer than it needs one.
        let _ = os::unprotect(&(start..start + GUARD_SIZE));
        budget::removed_moving();
        (*guard.as_ptr()).state.store(ABSENT, Release);
    }
}
