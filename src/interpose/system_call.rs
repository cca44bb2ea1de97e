//! What each system call means for a virtual thread.

#![allow(non_upper_case_globals, reason = "libc names the system calls")]

use std::ffi::{c_int, c_long};

use libc::*;

use super::{clocks, names, signals};
use crate::sched::{identity, stay};
use crate::sys::interpose::weak;
use crate::sys::kernel::{self, Reply};
use crate::{sys, tcb};

pub(super) type Arguments = [usize; 6];

/// From the kernel's `ioprio.h`.
const IOPRIO_WHO_PROCESS: c_int = 1;

/// Whether this option of `prctl` only reads, or concerns the whole process. Any other, known or not,
/// is taken to change the caller. The `libc` crate lacks the names of some.
fn is_harmless(option: c_int) -> bool {
    const PR_SVE_GET_VL: c_int = 51;
    const PR_GET_SPECULATION_CTRL: c_int = 52;
    const PR_GET_TAGGED_ADDR_CTRL: c_int = 56;
    const PR_GET_AUXV: c_int = 0x4155_5856;
    let reads = [
        PR_GET_PDEATHSIG,
        PR_GET_DUMPABLE,
        PR_GET_KEEPCAPS,
        PR_GET_SECCOMP,
        PR_CAPBSET_READ,
        PR_GET_TSC,
        PR_GET_SECUREBITS,
        PR_GET_TIMERSLACK,
        PR_MCE_KILL_GET,
        PR_GET_CHILD_SUBREAPER,
        PR_GET_NO_NEW_PRIVS,
        PR_GET_TID_ADDRESS,
        PR_GET_THP_DISABLE,
        PR_SVE_GET_VL,
        PR_GET_SPECULATION_CTRL,
        PR_GET_TAGGED_ADDR_CTRL,
        PR_GET_MDWE,
        PR_GET_AUXV,
    ];
    let for_process = [
        PR_SET_DUMPABLE,
        PR_SET_MM,
        PR_SET_CHILD_SUBREAPER,
        PR_SET_THP_DISABLE,
        PR_SET_MDWE,
        PR_SET_VMA,
        PR_SET_PTRACER,
    ];
    reads.contains(&option) || for_process.contains(&option)
}

/// What a call does to what the kernel keeps for a thread.
enum Effect {
    None,
    /// It changes the caller's, or makes the caller the owner of something.
    OnCaller,
    /// It changes that of the thread whose id is this argument, or for zero the caller's.
    Changes(usize),
    /// It reads that.
    Reads(usize),
}

fn effect(number: c_long, arguments: Arguments) -> Effect {
    let [first, second, ..] = arguments.map(|argument| argument as c_int);
    match number {
        SYS_sched_setaffinity | SYS_sched_setscheduler | SYS_sched_setparam | SYS_sched_setattr => {
            Effect::Changes(0)
        }
        SYS_sched_getaffinity
        | SYS_sched_getscheduler
        | SYS_sched_getparam
        | SYS_sched_getattr
        | SYS_sched_rr_get_interval => Effect::Reads(0),
        SYS_setpriority if first == PRIO_PROCESS as c_int => Effect::Changes(1),
        SYS_getpriority if first == PRIO_PROCESS as c_int => Effect::Reads(1),
        SYS_ioprio_set if first == IOPRIO_WHO_PROCESS => Effect::Changes(1),
        SYS_ioprio_get if first == IOPRIO_WHO_PROCESS => Effect::Reads(1),
        SYS_perf_event_open | SYS_rt_tgsigqueueinfo => Effect::Changes(1),
        SYS_prctl if is_harmless(first) => Effect::None,
        SYS_prctl if first == PR_CAP_AMBIENT && second == PR_CAP_AMBIENT_IS_SET => Effect::None,
        // These are asked with a value that means no change.
        SYS_personality | SYS_setfsuid | SYS_setfsgid if first == -1 => Effect::None,
        SYS_prctl
        | SYS_landlock_restrict_self
        | SYS_seccomp
        | SYS_unshare
        | SYS_setns
        | SYS_personality
        | SYS_capset
        | SYS_setfsuid
        | SYS_setfsgid
        | SYS_setuid
        | SYS_setgid
        | SYS_setreuid
        | SYS_setregid
        | SYS_setresuid
        | SYS_setresgid
        | SYS_setgroups
        | SYS_keyctl
        | SYS_set_mempolicy
        | SYS_pkey_alloc
        | SYS_io_uring_setup
        | SYS_io_uring_enter
        | SYS_io_uring_register
        | SYS_set_robust_list
        | SYS_rseq
        | SYS_ptrace => Effect::OnCaller,
        _ => Effect::None,
    }
}

/// Makes a system call for the calling thread. The arguments that are not given are zero.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline]
pub(super) unsafe fn call<const N: usize>(number: c_long, given: [usize; N]) -> Reply {
    // SAFETY: the caller's promise.
    unsafe { dispatch(number, std::array::from_fn(|index| *given.get(index).unwrap_or(&0))) }
}

/// # Safety
/// As for [`call`].
unsafe fn dispatch(number: c_long, arguments: Arguments) -> Reply {
    let [first, second, third, ..] = arguments;
    // SAFETY: the caller's promise.
    unsafe {
        match number {
            SYS_gettid => Ok(own_id() as usize),
            SYS_prctl if matches!(first as c_int, PR_SET_NAME | PR_GET_NAME) => {
                names::prctl(first as c_int, second as _)
            }
            SYS_rt_sigprocmask => signals::change_mask(arguments),
            SYS_sigaltstack => signals::signal_stack(first as _, second as _),
            SYS_tkill => signals::send(getpid(), first as c_int, second as c_int),
            SYS_tgkill => signals::send(first as c_int, second as c_int, third as c_int),
            SYS_clock_gettime => clocks::read(first as clockid_t, second as _),
            SYS_clock_getres => clocks::resolution(first as clockid_t, second as _),
            SYS_getrusage => clocks::usage(first as c_int, second as _),
            _ => on_os_thread(number, arguments, effect(number, arguments)),
        }
    }
}

/// The id of a virtual thread is its own, except while it has pinned itself to an OS thread.
fn own_id() -> pid_t {
    identity::own_id().filter(|_| !crate::sched::is_inside_pinned()).unwrap_or_else(sys::thread::id)
}

/// # Safety
/// As for [`call`].
unsafe fn on_os_thread(number: c_long, arguments: Arguments, effect: Effect) -> Reply {
    let with = |place: usize, os_thread: pid_t| {
        let mut arguments = arguments;
        arguments[place] = os_thread as usize;
        // SAFETY: the caller's promise. Only an id differs.
        unsafe { kernel::call(number, arguments) }
    };
    match effect {
        Effect::Changes(place) => {
            change(arguments[place] as pid_t, |os_thread| with(place, os_thread))
        }
        Effect::Reads(place) => match arguments[place] as pid_t {
            id if identity::is_caller(id) => with(place, 0),
            id if tcb::is_block_id(id) => stay::ask_other(id, |os_thread| with(place, os_thread)),
            id => with(place, id),
        },
        Effect::OnCaller | Effect::None => {
            if matches!(effect, Effect::OnCaller) {
                stay::before_change()?;
            }
            // SAFETY: the caller's promise.
            unsafe { kernel::call(number, arguments) }
        }
    }
}

/// Calls `apply` with the kernel's id for the thread `id`, or for zero the caller. A virtual thread
/// is first given an OS thread to itself.
pub(super) fn change(id: pid_t, apply: impl FnOnce(pid_t) -> Reply) -> Reply {
    if id == 0 || identity::is_caller(id) || id == sys::thread::id() {
        stay::before_change()?;
        // The caller may have moved to get one.
        apply(if id == 0 { 0 } else { sys::thread::id() })
    } else if tcb::is_block_id(id) {
        stay::change_other(id, apply)
    } else {
        apply(id)
    }
}

weak! {
    fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long
        = match number {
            // This is how std and `parking_lot` wait.
            #[cfg(all(feature = "intercept", target_env = "gnu", not(target_feature = "crt-static")))]
            SYS_futex => crate::intercept::futex::call([a, b, c, d, e, f]),
            #[cfg(not(all(feature = "intercept", target_env = "gnu", not(target_feature = "crt-static"))))]
            SYS_futex => kernel::conclude(kernel::call(number, [a, b, c, d, e, f])),
            #[cfg(feature = "intercept")]
            _ if crate::intercept::gate::child::is_made_by(number) => {
                crate::intercept::gate::child::keep_apart(|| kernel::conclude(kernel::call(number, [a, b, c, d, e, f])))
            }
            _ => kernel::conclude(dispatch(number, [a, b, c, d, e, f])),
        };
}
