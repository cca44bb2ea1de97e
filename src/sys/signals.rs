//! An OS thread's signal mask and pending signals, straight from the kernel.

use std::ffi::c_int;
use std::ptr;

use super::kernel;

/// A set of signals as the kernel has it: bit 0 is signal 1.
pub(crate) type Set = u64;

/// The kernel queues this signal and those above it, rather than noting that one is pending.
pub(crate) const FIRST_QUEUED: c_int = 32;

/// Signals that are sent to the thread which has caused them.
pub(crate) const OWN_DOING: Set = only(libc::SIGPIPE) | only(libc::SIGXFSZ);

/// Faults. If one is blocked, the kernel ends the process without calling a handler.
pub(crate) const FAULTS: Set = only(libc::SIGSEGV)
    | only(libc::SIGBUS)
    | only(libc::SIGFPE)
    | only(libc::SIGILL)
    | only(libc::SIGTRAP)
    | only(libc::SIGSYS);

/// `signal` is from 1 to 64.
pub(crate) const fn only(signal: c_int) -> Set {
    1 << (signal - 1)
}

pub(crate) fn members(mut set: Set) -> impl Iterator<Item = c_int> {
    std::iter::from_fn(move || {
        let signal = (set != 0).then(|| set.trailing_zeros() as c_int + 1)?;
        set &= !only(signal);
        Some(signal)
    })
}

/// The signals that libc keeps for itself, and never lets a program block.
pub(crate) fn reserved() -> Set {
    only(libc::SIGRTMIN()) - only(FIRST_QUEUED)
}

/// The calling OS thread's mask.
pub(crate) fn mask() -> Set {
    change_mask(libc::SIG_BLOCK, 0)
}

/// Returns the mask from before.
pub(crate) fn set_mask(set: Set) -> Set {
    change_mask(libc::SIG_SETMASK, set)
}

fn change_mask(how: c_int, set: Set) -> Set {
    let mut before: Set = 0;
    let arguments = [how as usize, &raw const set as usize, &raw mut before as usize, 8, 0, 0];
    // SAFETY: the kernel reads one set and writes the other.
    unsafe { kernel::syscall(libc::SYS_rt_sigprocmask, arguments) };
    before
}

/// Calls `f` with the signals blocked that can be sent to a process. A thread that `f` starts
/// begins so, and never takes one that is meant for the program's threads.
pub(crate) fn while_blocked<R>(f: impl FnOnce() -> R) -> R {
    struct Restore(Set);

    impl Drop for Restore {
        fn drop(&mut self) {
            set_mask(self.0);
        }
    }

    let _restore = Restore(set_mask(!(FAULTS | reserved())));
    f()
}

/// Sends `signal` to the OS thread of this process that has the id `os_thread`.
pub(crate) fn send(os_thread: i32, signal: c_int) {
    let arguments = [std::process::id() as usize, os_thread as usize, signal as usize, 0, 0, 0];
    // SAFETY: the call takes integers. What a handler does is its installer's concern.
    unsafe { kernel::syscall(libc::SYS_tgkill, arguments) };
}

/// Takes one of the signals in `set` that is pending, the calling OS thread's own before others.
pub(crate) fn take_pending(set: Set) -> Option<c_int> {
    let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let arguments = [&raw const set as usize, 0, &raw const now as usize, 8, 0, 0];
    // SAFETY: the kernel only reads the two locals.
    let signal = unsafe { kernel::syscall(libc::SYS_rt_sigtimedwait, arguments) };
    (signal > 0).then_some(signal as c_int)
}

/// `None` if the program has no handler for `signal`, and otherwise whether calls go on after it.
pub(crate) fn handler_restarts(signal: c_int) -> Option<bool> {
    let mut action = [0_usize; 4];
    let arguments = [signal as usize, 0, ptr::from_mut(&mut action) as usize, 8, 0, 0];
    // SAFETY: the kernel writes its `struct sigaction`: a handler, flags, a restorer and a mask.
    unsafe { kernel::syscall(libc::SYS_rt_sigaction, arguments) };
    (action[0] > libc::SIG_IGN).then_some(action[1] & libc::SA_RESTART as usize != 0)
}
