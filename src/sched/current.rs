//! Which thread is calling, and on which dispatcher.
//!
//! A roaming thread has its own copy of these thread-locals, which every mount brings up to date.
//! So their addresses may be kept across a park, but the dispatcher may not.

use std::cell::{Cell, OnceCell};
use std::ops::Deref;
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Control, Dispatcher, Extras, Roster, Spec, Thread, body};
use crate::sys::{Critical, StaticLock, fork, os_thread_local};

struct Here {
    /// The mounted virtual thread.
    thread: Cell<Option<NonNull<Control>>>,
    dispatcher: Cell<*const Dispatcher>,
    /// The id of the OS thread itself, or zero before it has needed one.
    os_id: Cell<u64>,
}

os_thread_local! {
    static HERE: Here = const {
        Here { thread: Cell::new(None), dispatcher: Cell::new(ptr::null()), os_id: Cell::new(0) }
    };
    static ADOPTED: OnceCell<Adopted> = const { OnceCell::new() };
}

/// The first of `count` ids that nobody else has.
pub(crate) fn new_ids(count: u64) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(count, Relaxed)
}

/// # Safety
/// `thread` is the virtual thread that runs from now on, if any.
#[inline(always)]
pub(super) unsafe fn set_thread(thread: Option<NonNull<Control>>) {
    HERE.with(|here| here.thread.set(thread));
}

/// Returns the dispatcher that was set before.
///
/// # Safety
/// `dispatcher` is null, or is this OS thread's and stays in place until it is replaced.
#[inline(always)]
pub(super) unsafe fn set_dispatcher(dispatcher: *const Dispatcher) -> *const Dispatcher {
    HERE.with(|here| here.dispatcher.replace(dispatcher))
}

/// Calls `f`, which must not park, if this OS thread has a dispatcher.
#[inline(always)]
pub(crate) fn with_dispatcher<R>(f: impl FnOnce(&Dispatcher) -> R) -> Option<R> {
    let _critical = Critical::enter();
    // SAFETY: see `set_dispatcher`.
    unsafe { dispatcher().as_ref() }.map(f)
}

/// Not null while a virtual thread is mounted.
#[inline(always)]
pub(super) fn dispatcher() -> *const Dispatcher {
    HERE.with(|here| here.dispatcher.get())
}

/// The calling thread's control block. It must not be kept across a call into users' code, which
/// could suspend a continuation and have another thread resume it.
pub(crate) struct Me {
    control: NonNull<Control>,
    /// Set for an OS thread that is past its thread-local destructors.
    _stand_in: Option<Thread>,
}

impl Me {
    #[inline(always)]
    pub(crate) fn as_raw(&self) -> NonNull<Control> {
        self.control
    }

    #[inline]
    pub(crate) fn handle(&self) -> Thread {
        // SAFETY: a thread's block lives while it runs.
        unsafe { Thread::cloned_from(self.control) }
    }
}

impl Deref for Me {
    type Target = Control;

    #[inline(always)]
    fn deref(&self) -> &Control {
        // SAFETY: a thread's block lives while it runs.
        unsafe { self.control.as_ref() }
    }
}

#[inline(always)]
pub(crate) fn virtual_thread() -> Option<Me> {
    HERE.with(|here| here.thread.get()).map(|control| Me { control, _stand_in: None })
}

/// The calling thread, of whichever kind.
#[inline(always)]
pub(crate) fn me() -> Me {
    virtual_thread().unwrap_or_else(os_thread)
}

/// The calling thread's id. It allocates nothing.
#[inline(always)]
pub(crate) fn thread_id() -> u64 {
    virtual_thread().map_or_else(os_id, |me| me.id)
}

#[inline]
fn os_id() -> u64 {
    HERE.with(|here| {
        if here.os_id.get() == 0 {
            here.os_id.set(new_ids(1));
        }
        here.os_id.get()
    })
}

#[inline(never)]
fn os_thread() -> Me {
    let adopt = || Adopted::new(block_for_os_thread(std::thread::current().name()));
    match ADOPTED.try_with(|adopted| adopted.get_or_init(adopt).0.as_raw()) {
        Ok(control) => Me { control, _stand_in: None },
        Err(_) => {
            let stand_in: Thread = block_for_os_thread(None);
            Me { control: stand_in.as_raw(), _stand_in: Some(stand_in) }
        }
    }
}

fn block_for_os_thread(name: Option<&str>) -> Thread {
    let extras = name.map(|name| Box::new(Extras { name: Some(name.into()), ..Extras::default() }));
    let spawned_at = Location::caller();
    body::create_bodiless(Spec {
        id: os_id(),
        kind: super::Kind::Os,
        stack: None,
        block: None,
        spawned_at,
        extras,
    })
}

/// An OS thread's own handle, which ends the thread when the OS thread exits.
struct Adopted(Thread);

/// The OS threads that have been adopted, for dumps. In the child of a fork it may be locked for
/// good, and is left alone.
static OS_THREADS: StaticLock<Roster> = StaticLock::new(Roster::new());

pub(crate) fn os_threads() -> Vec<Thread> {
    if fork::is_child() { Vec::new() } else { OS_THREADS.lock().threads().collect() }
}

impl Adopted {
    fn new(thread: Thread) -> Self {
        fork::notice();
        if !fork::is_child() {
            // SAFETY: the block is new, and the handle is kept until `drop` has taken it out.
            unsafe { OS_THREADS.lock().add_os_thread(&thread) };
        }
        Self(thread)
    }
}

impl Drop for Adopted {
    fn drop(&mut self) {
        if !fork::is_child() {
            // SAFETY: this was no child when `new` ran either, so that added it.
            unsafe { OS_THREADS.lock().remove(self.0.as_raw()) };
        }
        self.0.control().state.terminate();
    }
}
