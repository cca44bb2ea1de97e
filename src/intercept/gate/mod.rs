//! Who may unmount in a call into libc.

pub(crate) mod child;

use crate::sched::current;
use crate::sched::kernel_state::signals;
use crate::sched::state::State;
use crate::sys::kernel::Reply;
use crate::sys::{Critical, fork};

/// The one test that an OS thread pays for.
#[inline(always)]
pub(super) fn is_virtual() -> bool {
    current::virtual_thread().is_some()
}

/// Whether the caller is a thread with its own block, in its own code, and not pinned.
///
/// A panicking thread must unmount too, or it could keep the last carrier from a lock's holder.
/// But its hook runs wherever the panic began, which may be halfway through a park or a yield.
#[inline]
pub(super) fn may_unmount() -> bool {
    !Critical::is_entered()
        && current::virtual_thread().is_some_and(|me| {
            me.has_block() && me.can_unmount() && me.state.get() == State::Running
        })
        && !fork::forked()
}

/// Whether the caller may hand a thread to its scheduler. A worker with no thread mounted is
/// running the runtime's own code.
#[inline]
pub(super) fn may_submit() -> bool {
    !Critical::is_entered() && (is_virtual() || current::with_worker(|_| ()).is_none())
}

/// Runs the runtime's side of a call. `errno` is written only if the reply is an error.
#[inline(always)]
pub(super) fn serve(call: impl FnOnce() -> Option<Reply>) -> Option<Reply> {
    setting_errno(|| current::intercepted(call))
}

/// The same, for a call whose waits a signal ends. The handler runs here, where it may jump out
/// without leaving anything of the runtime's behind.
#[inline(always)]
pub(super) fn serve_with_signals(call: impl Fn() -> Option<Reply>) -> Option<Reply> {
    setting_errno(|| {
        loop {
            let reply = current::intercepted(&call);
            let restarts = current::virtual_thread().is_some_and(|me| signals::raise_held(&me));
            if !restarts || reply != Some(Err(libc::EINTR)) {
                return reply;
            }
        }
    })
}

/// Runs bookkeeping that the caller is not to notice.
#[inline]
pub(super) fn keeping_errno<R>(work: impl FnOnce() -> R) {
    setting_errno(|| (work(), None).1);
}

#[inline(always)]
fn setting_errno(call: impl FnOnce() -> Option<Reply>) -> Option<Reply> {
    // SAFETY: the caller keeps its own `errno` wherever it runs: it has a block, or does not unmount.
    unsafe {
        let errno = libc::__errno_location();
        let before = *errno;
        let reply = call();
        *errno = reply.and_then(Result::err).unwrap_or(before);
        reply
    }
}
