//! OS threads behind parkway's API. Some are *adopted*: somebody else started them, and they have
//! called into the crate. The others were spawned where no block can be made.
//!
//! Both kinds end as their OS thread exits, after their thread-locals have been dropped.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::thread::Builder;

use super::registry::{Listed, Registry};
use super::{Extras, Header, Kind, Priority, Runnable, Sched, Spec, Thread, body, current, life};
use crate::sys::{self, AtExit, StaticLock, fork};

/// The adopted threads, for dumps. In the child of a fork it may be locked for good, and is left
/// alone.
static ADOPTED: StaticLock<Registry> = StaticLock::new(Registry::new());

pub(super) fn adopted() -> Vec<Thread> {
    if fork::is_child() { Vec::new() } else { Registry::snapshot(|| ADOPTED.lock()) }
}

/// Makes a thread for the calling OS thread.
#[cold]
pub(super) fn adopt() -> NonNull<Header> {
    let extras =
        Extras::new(named_by_std().as_ref().and_then(std::thread::Thread::name), None, None);
    let thread = body::create_bodiless(Spec { extras, ..Spec::bare(current::os_id(), Kind::Os) });
    fork::notice();
    if !fork::is_child() {
        // SAFETY: the thread is new, and `end` takes it out.
        unsafe { ADOPTED.lock().add(thread) };
    }
    // SAFETY: the thread is the caller's from now on.
    unsafe { become_thread(thread) };
    thread
}

/// The caller, if std has a name for it. `std::thread::current` panics late in a thread's exit, where a key's
/// destructor may still wait. A scope does not, and shows no name from then on.
pub(super) fn named_by_std() -> Option<std::thread::Thread> {
    let is_named = std::thread::scope(|scope| format!("{scope:?}")).contains("name: Some(");
    is_named.then(std::thread::current)
}

/// Runs a new thread as an OS thread, which `sched` counts and waits for.
pub(crate) fn start(sched: &Arc<Sched>, runnable: Runnable) -> io::Result<()> {
    let thread = runnable.header();
    let mut builder = Builder::new().stack_size(thread.class.size());
    if let Some(name) = thread.name() {
        builder = builder.name(name.into());
    }
    sched.admit_elsewhere(&runnable)?;
    let started = sys::thread::spawn_with(builder, move || {
        let thread = runnable.into_raw();
        // SAFETY: the runnable has made this OS thread the owner.
        unsafe {
            become_thread(thread);
            (thread.as_ref().vtable.run)(thread, true);
        }
    });
    started.map(drop).inspect_err(|_| sched.recheck_if_closed())
}

/// # Safety
/// The caller owns `thread`, which has not run, and is no other thread.
unsafe fn become_thread(thread: NonNull<Header>) {
    // SAFETY: the caller's promise.
    let header = unsafe { thread.as_ref() };
    header.state.start();
    header.state.run();
    current::here(|here| (here.os_thread.set(Some(thread)), here.os_id.set(header.id)));
    static END: AtExit = AtExit::new(end);
    // A model's threads are not pthreads.
    if cfg!(not(all(test, parkway_loom))) {
        END.arm();
    }
}

/// Ends the calling OS thread's thread. If it calls into the crate again, it is adopted anew.
fn end() {
    let Some(thread) = current::here(|here| here.os_thread.get()) else { return };
    // SAFETY: the thread is the caller's, and its code is over. It is in `ADOPTED` if it has no
    // home: if this is no child of a fork, it was none when `adopt` ran.
    unsafe {
        let sched = thread.as_ref().home().map(|home| home.sched());
        if sched.is_none() && !fork::is_child() {
            ADOPTED.lock().remove(thread);
        }
        current::here(|here| here.os_thread.set(None));
        drop(life::terminate(thread, Priority::Normal));
        // Only a carrier notices that the last thread has gone.
        sched.inspect(|sched| sched.recheck_if_closed());
    }
}
