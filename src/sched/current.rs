//! Which thread is calling, and on which worker.
//!
//! A thread with a block has its own copy of this thread-local, which every mount brings up to date.
//! So its address may be kept across a park, but the worker that it names may not.

use std::cell::Cell;
use std::ops::Deref;
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::pin::PinnedParks;
use super::{Header, Sched, Thread, Worker, os_thread};
use crate::continuation::chain::{self, Frame};
use crate::sys::{Critical, os_thread_local, rarely};

pub(super) struct Here {
    /// The mounted virtual thread.
    thread: Cell<Option<NonNull<Header>>>,
    worker: Cell<*const Worker<'static>>,
    /// The OS thread itself, once it has needed a handle.
    pub(super) os_thread: Cell<Option<NonNull<Header>>>,
    /// Its id, or zero before it has needed one.
    pub(super) os_id: Cell<u64>,
    pub(super) pinned_parks: Cell<Option<PinnedParks>>,
    /// The place of the innermost pin that the crate has made for its own purposes.
    pub(super) quiet_pin: Cell<*const Location<'static>>,
    /// The caller is inside a call that `intercept` has taken over, where no user's code may run.
    pub(super) intercepted: Cell<bool>,
}

os_thread_local! {
    static HERE: Here = const {
        Here {
            thread: Cell::new(None),
            worker: Cell::new(ptr::null()),
            os_thread: Cell::new(None),
            os_id: Cell::new(0),
            pinned_parks: Cell::new(None),
            quiet_pin: Cell::new(ptr::null()),
            intercepted: Cell::new(false),
        }
    };
}

#[inline(always)]
pub(super) fn here<R>(f: impl FnOnce(&Here) -> R) -> R {
    HERE.with(f)
}

/// The first of `count` ids that nobody else has.
pub(crate) fn new_ids(count: u64) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(count, Relaxed)
}

/// The part of the thread-locals that a mount writes.
#[derive(Clone, Copy)]
pub(super) struct Mounted {
    pub(super) thread: Option<NonNull<Header>>,
    pub(super) worker: *const Worker<'static>,
    pub(super) top: *const Frame,
}

impl Mounted {
    #[inline(always)]
    pub(super) fn get() -> Self {
        here(|here| Self {
            thread: here.thread.get(),
            worker: here.worker.get(),
            top: chain::top(),
        })
    }

    /// The worker's own code, with no thread and no chain.
    #[inline(always)]
    pub(super) fn nobody(worker: &Worker<'_>) -> Self {
        Self { thread: None, worker: ptr::from_ref(worker).cast(), top: ptr::null() }
    }

    /// # Safety
    /// The fields describe the caller, and stay valid until the next call on these thread-locals.
    #[inline(always)]
    pub(super) unsafe fn set(self) {
        here(|here| (here.thread.set(self.thread), here.worker.set(self.worker)));
        // SAFETY: the caller's promise.
        unsafe { chain::set_top(self.top) };
    }
}

/// Calls `f`, which must not park, if this OS thread is a worker.
#[inline(always)]
pub(crate) fn with_worker<R>(f: impl FnOnce(&Worker<'_>) -> R) -> Option<R> {
    let _critical = Critical::enter();
    // SAFETY: see `Mounted::set`.
    unsafe { here(|here| here.worker.get()).as_ref() }.map(f)
}

/// Runs the runtime's side of an intercepted call. The library that made the call may be holding
/// any of its locks, so a wake in `f` leaves a custom scheduler's `execute` to another OS thread.
#[cfg(feature = "intercept")]
#[inline(always)]
pub(crate) fn intercepted<R>(f: impl FnOnce() -> R) -> R {
    let before = here(|here| here.intercepted.replace(true));
    let result = f();
    here(|here| here.intercepted.set(before));
    result
}

/// The calling thread. It must not be kept across a call into users' code, which could suspend a
/// continuation and have another thread resume it.
pub(crate) struct Me(NonNull<Header>);

impl Me {
    #[inline(always)]
    pub(crate) fn as_raw(&self) -> NonNull<Header> {
        self.0
    }

    #[inline]
    pub(crate) fn handle(&self) -> Thread {
        // SAFETY: a thread lives while it runs.
        unsafe { Thread::cloned_from(self.0) }
    }

    /// The scheduler that counts the thread. For one with a custom scheduler, the background one.
    pub(crate) fn sched(&self) -> Option<Arc<Sched>> {
        self.home().map(|home| home.sched())
    }
}

impl Deref for Me {
    type Target = Header;

    #[inline(always)]
    fn deref(&self) -> &Header {
        // SAFETY: a thread lives while it runs.
        unsafe { self.0.as_ref() }
    }
}

#[inline(always)]
pub(crate) fn virtual_thread() -> Option<Me> {
    here(|here| here.thread.get()).map(Me)
}

/// The calling thread, unless it is an OS thread that parkway has not met.
#[inline(always)]
pub(crate) fn known_thread() -> Option<Me> {
    here(|here| here.thread.get().or_else(|| (rarely(), here.os_thread.get()).1)).map(Me)
}

/// The calling thread, of whichever kind.
#[inline(always)]
pub(crate) fn me() -> Me {
    known_thread().unwrap_or_else(|| Me(os_thread::adopt()))
}

/// The calling thread's id. It allocates nothing.
#[inline(always)]
pub(crate) fn thread_id() -> u64 {
    virtual_thread().map_or_else(os_id, |me| me.id)
}

#[inline]
pub(super) fn os_id() -> u64 {
    here(|here| {
        if here.os_id.get() == 0 {
            here.os_id.set(new_ids(1));
        }
        here.os_id.get()
    })
}
