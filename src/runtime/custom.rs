//! The home of every thread that has a [`Scheduler`] of its own.

use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::{io, mem};

use super::context;
use crate::sched::{
    self, Alarms, Control, Home, Listing, Roster, Runnable, Scheduler, Thread, Turn,
};
use crate::sys::{StaticLock, fork};

struct Custom(StaticLock<Roster>);

static CUSTOM: Custom = Custom(StaticLock::new(Roster::new()));

/// Hands a new thread to its scheduler. The driver must be running.
pub(super) fn start(runnable: Runnable) -> io::Result<()> {
    static LISTING: OnceLock<Listing> = OnceLock::new();
    fork::check()?;
    let mut roster = CUSTOM.0.lock();
    LISTING.get_or_init(|| Listing::new(&roster));
    // SAFETY: the home is a static, and its `retire` takes the thread out of the roster.
    unsafe {
        runnable.set_home(&CUSTOM);
        roster.add(&runnable);
    }
    drop(roster);
    runnable.control().state.start();
    CUSTOM.submit(runnable, Turn::Last);
    Ok(())
}

pub(super) fn threads() -> Vec<Thread> {
    CUSTOM.0.lock().threads().collect()
}

impl Home for Custom {
    fn submit(&self, runnable: Runnable, _turn: Turn) {
        // A copy, because the thread may end and take its own with it before `execute` returns.
        let scheduler: Arc<dyn Scheduler> =
            runnable.control().scheduler().expect("it is custom").clone();
        // The caller may be in the middle of a wait of its own, so it must neither unmount nor
        // unwind. The panic hook has reported a panic, and dropping its payload could raise another.
        sched::pinned_quietly(|| {
            mem::forget(panic::catch_unwind(AssertUnwindSafe(move || scheduler.execute(runnable))));
        });
    }

    unsafe fn retire(&self, thread: NonNull<Control>) {
        // SAFETY: `start` added it.
        unsafe { self.0.lock().remove(thread) };
    }

    fn alarms(&self) -> &dyn Alarms {
        &context::driver().expect("it was started with the thread").carriers[0]
    }
}
