//! The ways in which a thread gives up its worker. Each begins a transition, and then [leaves](leave).

use std::ptr::{self, NonNull};

use super::current::{self, Mounted};
use super::mount::{Note, leave};
use super::state::Hears;
use super::wait::Wait;
use super::{Header, Priority, Runnable};
use crate::continuation::chain;
use crate::stack::guards_move;
use crate::sys::{self, Critical, LockGuard, rarely};

/// Parks until there is a wake that `hears` includes. The caller then looks at why.
///
/// # Safety
/// The caller is `me`, and [can unmount](Header::can_unmount).
#[inline]
pub(super) unsafe fn park(me: NonNull<Header>, hears: Hears, wait: &Wait<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        me.as_ref().waiting.set(ptr::from_ref(wait).cast());
        if let Some(word) = me.as_ref().state.begin_park(hears) {
            leave(me, Note::Parking(word));
        }
    }
}

/// Unlocks `guard`, and may park once as [`park`] does for a wait that hears only notices.
///
/// If another thread is ready, the lock is kept for the few nanoseconds that the switch takes. No
/// wake can come meanwhile, which saves the compare-and-swap that would look for one.
///
/// # Safety
/// As for [`park`]. The caller is not notified, and goes on borrowing the lock, until somebody else
/// has taken it.
#[inline(always)]
pub(super) unsafe fn unlock_and_park<T>(
    me: NonNull<Header>,
    guard: LockGuard<'_, T>,
    wait: &Wait<'_>,
) {
    // SAFETY: the caller's promise, by which the lock outlasts the note.
    unsafe {
        let (worker, hears) = (&*Mounted::get().worker, Hears { permit: false, interrupt: false });
        me.as_ref().waiting.set(ptr::from_ref(wait).cast());
        // Claiming a guard that moves may take a system call.
        if worker.choose_next_without_lock()
            && !guards_move()
            && me.as_ref().state.begin_park(hears).is_some()
        {
            leave(me, Note::ParkingUnder(Some(guard.hand_over())));
        } else {
            rarely();
            let _critical = Critical::enter();
            drop(guard);
            worker.demote_next();
        }
    }
}

/// Has `child` run next, and may park once as [`park`] does for a wait that hears only notices. The
/// child cannot notify before the switch is over, which saves a compare-and-swap here too.
///
/// # Safety
/// As for [`park`]. The child is one that the caller's worker has claimed, and only it notifies.
#[inline(always)]
pub(super) unsafe fn run_and_park(me: NonNull<Header>, child: Runnable, wait: &Wait<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        let (worker, hears) = (&*Mounted::get().worker, Hears { permit: false, interrupt: false });
        me.as_ref().waiting.set(ptr::from_ref(wait).cast());
        if let Err(child) = worker.queue.put_next(child) {
            rarely();
            child.submit(Priority::Normal);
        } else if me.as_ref().state.begin_park(hears).is_some() {
            leave(me, Note::ParkingUnder(None));
        }
    }
}

/// Freezes the thread until the OS thread that runs its offloaded call submits it again.
///
/// # Safety
/// As for [`park`], and such an OS thread will come.
pub(super) unsafe fn leave_for_pool(me: NonNull<Header>, wait: &Wait<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        let thread = me.as_ref();
        thread.waiting.set(ptr::from_ref(wait).cast());
        thread.top.set(chain::top());
        leave(me, Note::Parking(thread.state.begin_offload()));
        thread.top.set(ptr::null());
    }
}

/// Lets the other threads of this carrier run. Returns `false` on an OS thread.
#[inline]
pub(crate) fn yield_now() -> bool {
    let Some(me) = current::virtual_thread() else { return false };
    if me.kernel.stays() {
        rarely();
        sys::thread::yield_now();
    } else if me.pinned_at().is_none() {
        current::with_worker(|worker| worker.favour_unstarted());
        me.state.begin_yield();
        // SAFETY: this is the calling thread, it is not pinned, and it is Yielding.
        unsafe { leave(me.as_raw(), Note::Yielding) };
    }
    true
}
