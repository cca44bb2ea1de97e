//! libc's functions that are a system call and little more.

use std::ffi::{c_int, c_long, c_uint, c_ulong, c_void};

use libc::{PRIO_PROCESS, id_t, pid_t};

use super::system_call::call;
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
use crate::sched::stay;
use crate::sys::interpose::weak;
use crate::sys::kernel::{Reply, conclude};

/// Defines each function as the system call that the row names, with the same arguments.
macro_rules! system_calls {
    ($(fn $name:ident($($argument:ident: $type:ty),*) = $number:ident;)*) => {
        weak! {$(
            fn $name($($argument: $type),*) -> c_int
                = conclude(call(libc::$number, [$($argument as usize),*])) as c_int;
        )*}
    };
}

system_calls! {
    fn gettid() = SYS_gettid;
    fn tgkill(process: pid_t, id: pid_t, signal: c_int) = SYS_tgkill;
    fn sigaltstack(new: *const c_void, old: *mut c_void) = SYS_sigaltstack;
    fn getrusage(who: c_int, usage: *mut c_void) = SYS_getrusage;
    fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) = SYS_prctl;

    fn setpriority(which: c_int, who: id_t, priority: c_int) = SYS_setpriority;
    fn sched_setaffinity(id: pid_t, size: usize, cpus: *const c_void) = SYS_sched_setaffinity;
    fn sched_setscheduler(id: pid_t, policy: c_int, priority: *const c_void) = SYS_sched_setscheduler;
    fn sched_getscheduler(id: pid_t) = SYS_sched_getscheduler;
    fn sched_setparam(id: pid_t, priority: *const c_void) = SYS_sched_setparam;
    fn sched_getparam(id: pid_t, priority: *mut c_void) = SYS_sched_getparam;
    fn sched_setattr(id: pid_t, attributes: *const c_void, flags: c_uint) = SYS_sched_setattr;
    fn sched_getattr(id: pid_t, attributes: *mut c_void, size: c_uint, flags: c_uint) = SYS_sched_getattr;

    fn unshare(flags: c_int) = SYS_unshare;
    fn setns(fd: c_int, kind: c_int) = SYS_setns;
    fn personality(persona: c_ulong) = SYS_personality;
    fn setfsuid(user: c_uint) = SYS_setfsuid;
    fn setfsgid(group: c_uint) = SYS_setfsgid;
    fn capset(header: *mut c_void, data: *const c_void) = SYS_capset;
    fn pkey_alloc(flags: c_uint, rights: c_uint) = SYS_pkey_alloc;
}

weak! {
    fn getpriority(which: c_int, who: id_t) -> c_int
        = priority(which, who).unwrap_or_else(|errno| conclude(Err(errno)) as c_int);
    fn nice(step: c_int) -> c_int
        = be_nicer(step).unwrap_or_else(|errno| conclude(Err(errno)) as c_int);
    fn sched_getaffinity(id: pid_t, size: usize, cpus: *mut u8) -> c_int
        = conclude(affinity(id, size, cpus)) as c_int;
    fn ptrace(request: c_long, id: usize, address: usize, data: usize) -> c_long
        = trace(request as c_int, id, address, data);

    // musl has it in one object file with `capset`, which would come along and replace the one here.
    #[cfg(target_env = "musl")]
    fn capget(header: *mut c_void, data: *mut c_void) -> c_int
        = conclude(call(libc::SYS_capget, [header as usize, data as usize])) as c_int;

    // It writes a register. A thread that has made a key is bound already, but others may use it.
    #[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
    fn pkey_set(key: c_int, rights: c_uint) -> c_int |next|
        = match next.ok_or(libc::ENOSYS).and_then(|next| stay::before_change().map(|()| next)) {
            Ok(next) => next(key, rights),
            Err(errno) => conclude(Err(errno)) as c_int,
        };
}

fn priority(which: c_int, who: id_t) -> Result<c_int, c_int> {
    // SAFETY: the call takes integers.
    let reply = unsafe { call(libc::SYS_getpriority, [which as usize, who as usize]) };
    // The kernel keeps its answer positive.
    reply.map(|value| 20 - value as c_int)
}

fn be_nicer(step: c_int) -> Result<c_int, c_int> {
    let which = PRIO_PROCESS as c_int;
    if step != 0 {
        let wanted = priority(which, 0)?.saturating_add(step);
        // SAFETY: the call takes integers.
        let reply = unsafe { call(libc::SYS_setpriority, [which as usize, 0, wanted as usize]) };
        reply.map_err(|errno| if errno == libc::EACCES { libc::EPERM } else { errno })?;
    }
    priority(which, 0)
}

/// # Safety
/// `cpus` has room for `size` bytes.
pub(super) unsafe fn affinity(id: pid_t, size: usize, cpus: *mut u8) -> Reply {
    let most = size.min(c_int::MAX as usize);
    // SAFETY: the caller's promise. The kernel fills only as much as it has CPUs for.
    unsafe {
        let filled = call(libc::SYS_sched_getaffinity, [id as usize, most, cpus as usize])?;
        cpus.add(filled).write_bytes(0, size - filled);
    }
    Ok(0)
}

/// A tracer is one OS thread.
///
/// # Safety
/// The arguments are valid for `ptrace`.
unsafe fn trace(request: c_int, id: usize, address: usize, data: usize) -> c_long {
    // libc returns the word that the kernel stores for these three, and clears `errno`.
    let (peeks, mut word) = ((1..=3).contains(&request), 0);
    let data = if peeks { &raw mut word as usize } else { data };
    // SAFETY: the caller's promise.
    match unsafe { call(libc::SYS_ptrace, [request as usize, id as pid_t as usize, address, data]) }
    {
        Ok(_) if peeks => {
            conclude(Err(0));
            word
        }
        reply => conclude(reply),
    }
}
