//! Signal masks, signal stacks, and signals for one thread.

use std::ffi::c_int;

use libc::{SIG_BLOCK, SIG_UNBLOCK, SYS_rt_sigprocmask, SYS_tgkill, pid_t};

use super::system_call::{self, Arguments, call};
use crate::sched::kernel_state::{carried, mask, signals};
use crate::sched::{current, identity};
use crate::send_continuation::Resumer;
use crate::sys::interpose::weak;
use crate::sys::kernel::{self, Reply, conclude};
use crate::sys::signals::{FIRST_QUEUED, Set, only, reserved};
use crate::{sys, tcb};

weak! {
    fn sigprocmask(how: c_int, new: *const Set, old: *mut Set) -> c_int
        = conclude(change_mask_as_libc(how, new, old)) as c_int;
    fn pthread_sigmask(how: c_int, new: *const Set, old: *mut Set) -> c_int
        = change_mask_as_libc(how, new, old).err().unwrap_or(0);

    fn raise(signal: c_int) -> c_int
        = conclude(kill(sys::thread::id(), signal)) as c_int;
}

/// libc's sets are longer than the kernel's, and begin with it.
///
/// # Safety
/// Each pointer is null or points to a set.
unsafe fn change_mask_as_libc(how: c_int, new: *const Set, old: *mut Set) -> Reply {
    // SAFETY: the caller's promise.
    unsafe {
        let new = new.as_ref().map(|new| new & !reserved());
        let new = new.as_ref().map_or(0, |new| std::ptr::from_ref(new) as usize);
        change_mask([how as usize, new, old as usize, size_of::<Set>(), 0, 0])
    }
}

/// # Safety
/// The arguments are valid for `rt_sigprocmask`.
pub(super) unsafe fn change_mask([how, new, old, size, ..]: Arguments) -> Reply {
    // SAFETY: the caller's promise.
    unsafe {
        let is_shared = current::virtual_thread().is_some() && identity::caller().is_none();
        if new == 0 || is_shared {
            return kernel::call(SYS_rt_sigprocmask, [how, new, old, size]);
        }
        let change = || {
            let mut before: Set = 0;
            kernel::call(SYS_rt_sigprocmask, [how, new, &raw mut before as usize, size])?;
            let given = (new as *const Set).read_unaligned();
            let after = match how as c_int {
                SIG_BLOCK => before | given,
                SIG_UNBLOCK => before & !given,
                _ => given,
            };
            Ok((before, after & !(only(libc::SIGKILL) | only(libc::SIGSTOP))))
        };
        let before = mask::set(change)?;
        if old != 0 {
            (old as *mut Set).write_unaligned(before);
        }
    }
    Ok(0)
}

/// # Safety
/// The arguments are valid for `sigaltstack`.
pub(super) unsafe fn signal_stack(new: *const [u64; 3], old: *mut [u64; 3]) -> Reply {
    // SAFETY: the caller's promise.
    unsafe {
        match (identity::caller(), Resumer::get()) {
            (Some(me), _) => carried::signal_stack(&me, new, old),
            (None, Some(resumer)) => resumer.run(|| signal_stack(new, old)),
            (None, None) => kernel::call(libc::SYS_sigaltstack, [new as usize, old as usize]),
        }
    }
}

/// `pthread_kill`, for which a thread that has ended is no error.
pub(super) fn kill(id: pid_t, signal: c_int) -> Reply {
    // musl's `pthread_cancel` sends one of its own signals this way.
    if cfg!(target_env = "gnu") && (FIRST_QUEUED..libc::SIGRTMIN()).contains(&signal) {
        return Err(libc::EINVAL);
    }
    let reply = send(std::process::id() as pid_t, id, signal);
    if reply == Err(libc::ESRCH) { Ok(0) } else { reply }
}

/// `tgkill`.
pub(super) fn send(process: pid_t, id: pid_t, signal: c_int) -> Reply {
    // SAFETY: the call takes integers.
    let to =
        |id| unsafe { kernel::call(SYS_tgkill, [process as usize, id as usize, signal as usize]) };
    let is_caller = identity::is_caller(id) || id == sys::thread::id();
    if process as u32 != std::process::id() {
        to(id)
    } else if !(0..=64).contains(&signal) {
        // The kernel looks for the thread first, and knows no virtual one.
        if tcb::is_block_id(id) { Err(libc::EINVAL) } else { to(id) }
    } else if is_caller {
        if let Some(me) = identity::caller().filter(|_| signal != 0) {
            signals::before_raise(&me, signal)?;
        }
        to(sys::thread::id())
    } else if !tcb::is_block_id(id) {
        to(id)
    } else if signal < FIRST_QUEUED {
        signals::send(id, signal).map(|()| 0)
    } else {
        // Only the kernel can queue signals, and only for an OS thread.
        system_call::change(id, to)
    }
}

/// `pthread_sigqueue`.
pub(super) fn queue(id: pid_t, signal: c_int, value: usize) -> Reply {
    /// The kernel's `siginfo_t`, as it is for such a signal.
    #[repr(C)]
    struct Info {
        head: [c_int; 4],
        sender: [c_int; 2],
        value: usize,
        rest: [usize; 12],
    }

    // SAFETY: the first two calls take nothing, and the third only reads `info`.
    unsafe {
        let (head, sender) =
            ([signal, 0, libc::SI_QUEUE, 0], [libc::getpid(), libc::getuid() as _]);
        let info = Info { head, sender, value, rest: [0; _] };
        let arguments =
            [sender[0] as usize, id as usize, signal as usize, &raw const info as usize];
        call(libc::SYS_rt_tgsigqueueinfo, arguments)
    }
}
