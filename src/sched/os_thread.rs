//! OS threads behind parkway's API. Some are *adopted*: somebody else started them, and they have
//! called into the crate. The others were spawned where no block can be made.
//!
//! Both kinds end in the destructor of a pthread key, after their thread-locals have been dropped.

use std::ffi::c_void;
use std::io;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::thread::Builder;

use super::registry::{Listed, Registry};
use super::{Control, Extras, Kind, Priority, Runnable, Sched, Spec, Thread, body, current, life};
use crate::stack::Class;
use crate::sys::{self, StaticLock, fork};

/// libc goes over a thread's keys up to four times. The thread ends in the third round, so that
/// other destructors have run before, and std's among them.
const ROUNDS: usize = 3;

/// The adopted threads, for dumps. In the child of a fork it may be locked for good, and is left
/// alone.
static ADOPTED: StaticLock<Registry> = StaticLock::new(Registry::new());

pub(super) fn adopted() -> Vec<Thread> {
    if fork::is_child() { Vec::new() } else { Registry::snapshot(|| ADOPTED.lock()) }
}

/// Makes a thread for the calling OS thread.
#[cold]
pub(super) fn adopt() -> NonNull<Control> {
    let extras = std_name().map(|name| Box::new(Extras { name: Some(name), ..Extras::default() }));
    let (id, spawned_at) = (current::os_id(), Location::caller());
    let (kind, class) = (Kind::Os, Class::THREAD);
    let spec = Spec { id, kind, class, stack: None, block: None, spawned_at, extras };
    let thread = body::create_bodiless(spec);
    fork::notice();
    if !fork::is_child() {
        // SAFETY: the thread is new, and `end` takes it out.
        unsafe { ADOPTED.lock().add(thread) };
    }
    // SAFETY: the thread is the caller's from now on.
    unsafe { become_thread(thread) };
    thread
}

/// std's name for the caller. `std::thread::current` panics late in a thread's exit, where a key's
/// destructor may still wait. A scope does not, and shows no name from then on.
fn std_name() -> Option<Box<str>> {
    let is_named = std::thread::scope(|scope| format!("{scope:?}")).contains("name: Some(");
    is_named.then(std::thread::current)?.name().map(Box::from)
}

/// Runs a new thread as an OS thread, which `sched` counts and waits for.
pub(crate) fn start(sched: &Arc<Sched>, runnable: Runnable) -> io::Result<()> {
    let thread = runnable.control();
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
unsafe fn become_thread(thread: NonNull<Control>) {
    // SAFETY: the caller's promise.
    let control = unsafe { thread.as_ref() };
    control.state.start();
    control.state.run();
    current::here(|here| (here.os_thread.set(Some(thread)), here.os_id.set(control.id)));
    at_exit::arm();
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

#[cfg(not(all(test, parkway_loom)))]
mod at_exit {
    use super::*;

    /// Has [`end`] called when this OS thread exits.
    pub(super) fn arm() {
        // While a thread-local awaits its destructor, glibc does not unload the library.
        thread_local!(static KEEPS_LIBRARY: Vec<u8> = const { Vec::new() });
        let _ = KEEPS_LIBRARY.try_with(|_| ());
        set_rounds_left(ROUNDS);
    }

    extern "C" fn count_down(rounds: *mut c_void) {
        if rounds.addr() > 1 { set_rounds_left(rounds.addr() - 1) } else { end() }
    }

    fn set_rounds_left(rounds: usize) {
        // SAFETY: the key has been made, and its value is only a number.
        if unsafe { libc::pthread_setspecific(key(), std::ptr::without_provenance(rounds)) } != 0 {
            sys::fatal(format_args!("out of memory for a pthread key's value"));
        }
    }

    /// Made without a lock, for which the child of a fork could wait for ever.
    fn key() -> libc::pthread_key_t {
        const UNMADE: u32 = u32::MAX;
        static KEY: AtomicU32 = AtomicU32::new(UNMADE);
        let mut key = KEY.load(Acquire);
        // SAFETY: the destructor takes any value. The loser of a race deletes a key that is unused.
        unsafe {
            if key == UNMADE && libc::pthread_key_create(&mut key, Some(count_down)) != 0 {
                sys::fatal(format_args!("the process has used up its pthread keys"));
            }
            match KEY.compare_exchange(UNMADE, key, AcqRel, Acquire) {
                Err(winner) if winner != key => (libc::pthread_key_delete(key), winner).1,
                _ => key,
            }
        }
    }
}

/// A model's threads are not pthreads.
#[cfg(all(test, parkway_loom))]
mod at_exit {
    pub(super) fn arm() {}
}
