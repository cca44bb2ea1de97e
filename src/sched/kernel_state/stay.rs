//! Threads that stay on their OS thread, because the kernel keeps something there for them.
//!
//! Such a thread's waits block the OS thread, as pinned ones do. One that is *bound* stays for life:
//! its carrier goes on with another OS thread, and this one ends with the thread.

use std::ffi::c_int;
use std::time::Duration;

use nix::errno::Errno;

use super::Flags;
use super::identity::Visit;
use crate::sched::{Header, Sched, current, spare, wait};
use crate::send_continuation::Resumer;
use crate::sys::kernel::Reply;
use crate::sys::{Deadline, fork};
use crate::tcb::Lineage;

/// How often a thread that has asked for another to be bound looks whether it is.
const LOOK_AGAIN: Duration = Duration::from_micros(100);

/// Keeps a calling virtual thread on its OS thread until it calls [`leave`]. If it ends first, it
/// takes the OS thread with it.
pub(crate) fn enter() {
    if let Some(me) = current::virtual_thread() {
        me.kernel.stays.set(me.kernel.stays.get() + 1);
    }
}

/// Undoes one call of [`enter`].
pub(crate) fn leave() {
    if let Some(me) = current::virtual_thread() {
        let for_life = u32::from(me.kernel.has(Flags::BOUND));
        me.kernel.stays.set(me.kernel.stays.get().saturating_sub(1).max(for_life));
    }
}

/// Whether the caller is a virtual thread that has its OS thread for life.
pub(crate) fn is_bound() -> bool {
    current::virtual_thread().is_some_and(|me| me.kernel.has(Flags::BOUND))
}

/// Call this before changing what the kernel keeps for the calling OS thread.
pub(crate) fn before_change() -> Result<(), c_int> {
    match current::virtual_thread() {
        Some(me) if me.kernel.has(Flags::BOUND) => Ok(()),
        // The child of a `vfork` runs on its parent's stack and thread-locals.
        _ if fork::is_other_process() => Ok(()),
        Some(me) => bind(&me),
        None => {
            Lineage::start();
            // SAFETY: the resumer could make the same change at any point.
            Resumer::get().map_or(Ok(()), |resumer| unsafe { resumer.run(before_change) })
        }
    }
}

/// Whether a child of the caller must be an OS thread, because the workers of `sched` have another
/// state in the kernel than it is to inherit.
pub(crate) fn needs_os_thread_for_child(sched: &Sched) -> bool {
    match current::virtual_thread() {
        Some(me) => me.kernel.has(Flags::BOUND),
        None => Lineage::own() != sched.lineage,
    }
}

/// Binds the caller, `me`, which may move to do so.
pub(super) fn bind(me: &Header) -> Result<(), c_int> {
    bind_by(me, spare::retire).map_err(|errno| errno as c_int)
}

/// A custom scheduler's OS thread is its user's own, and is left to that user.
fn bind_by(me: &Header, retire: fn() -> Result<(), Errno>) -> Result<(), Errno> {
    if !me.kernel.has(Flags::BOUND) {
        retire()?;
        if me.scheduler().is_none() && me.kernel.set(Flags::BOUND) {
            Lineage::start();
            me.kernel.stays.set(me.kernel.stays.get() + 1);
        }
    }
    Ok(())
}

fn retire_in_place() -> Result<(), Errno> {
    current::with_worker(|worker| worker.retire()).unwrap_or_else(spare::retire_pool_thread)
}

/// A pinned thread, `me`, is back from the pool. What it changed there has ended with that OS thread.
pub(in crate::sched) fn forget_pool_thread(me: &Header) {
    if current::with_worker(|worker| worker.is_retired()) == Some(false)
        && me.kernel.take(Flags::BOUND)
    {
        me.kernel.stays.set(me.kernel.stays.get() - 1);
    }
}

/// Binds the caller, `me`, if another thread has asked for that.
pub(super) fn bind_if_wanted(me: &Header) {
    if me.kernel.has(Flags::WANTED) {
        // If this OS thread cannot be spared, the thread tries again at its next switch.
        let _ = bind_by(me, retire_in_place);
    }
}

/// Keeps visitors from changing the caller's OS thread, until the caller is on the pool or drops this.
pub(in crate::sched) struct Departure<'a>(&'a Header);

impl<'a> Departure<'a> {
    /// `None` if the caller, `me`, must stay where it is.
    pub(in crate::sched) fn begin(me: &'a Header) -> Option<Self> {
        // The two flags share a word, so this sees a visitor's or the visitor sees this one.
        me.kernel.set(Flags::DEPARTING);
        let departure = Self(me);
        bind_if_wanted(me);
        (!me.kernel.stays()).then_some(departure)
    }
}

impl Drop for Departure<'_> {
    fn drop(&mut self) {
        self.0.kernel.take(Flags::DEPARTING);
    }
}

/// Has the OS thread end once the thread that has changed it is off it.
pub(super) fn retire() {
    // One whose thread-locals others share must go on.
    let _ = retire_in_place();
}

/// Binds the virtual thread `id`, which is not the caller, and calls `change` with its OS thread.
pub(crate) fn change_other(id: i32, change: impl FnOnce(i32) -> Reply) -> Reply {
    loop {
        let visit = Visit::to(id)?;
        if visit.thread().scheduler().is_some() {
            return Err(libc::ENOTSUP);
        }
        // A thread that is running binds itself before it would leave.
        if let Some(os_thread) = visit.locate(Flags::WANTED)
            && !visit.thread().kernel.has(Flags::DEPARTING)
        {
            return change(os_thread);
        }
        visit.rouse();
        let _ = wait::sleep(Deadline::after(LOOK_AGAIN), false);
    }
}

/// Calls `ask` with an OS thread whose state is that of the virtual thread `id`.
pub(crate) fn ask_other(id: i32, ask: impl FnOnce(i32) -> Reply) -> Reply {
    let is_changed = |visit: Visit| {
        let state = &visit.thread().kernel;
        state.has(Flags::BOUND) || state.has(Flags::WANTED)
    };
    if is_changed(Visit::to(id)?) {
        // Even a bound thread is on no OS thread for a moment, as it finds that it cannot leave.
        return change_other(id, ask);
    }
    let is_on_carrier = current::virtual_thread().is_some() && !is_bound();
    ask(if is_on_carrier { 0 } else { std::process::id() as i32 })
}
