//! The calls that take a `pthread_t`, and would give the kernel an id that it does not know.

use std::ffi::{c_char, c_int, c_void};
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
use std::{ops::Range, time::Duration};

use libc::{clockid_t, pid_t, pthread_attr_t, pthread_t, sched_param};

use super::system_call::call;
use super::{names, plain, signals};
use crate::sched::{identity, stay};
use crate::send_continuation::Resumer;
use crate::sys::interpose::weak;
use crate::sys::kernel::Reply;
use crate::sys::{self, fork};
use crate::tcb;
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
use crate::{
    sched::{current, identity::Visit, wait},
    stack::os,
    sys::Deadline,
};

/// Each row says what the call does for the thread with a given id. An OS thread gets libc's own
/// function, except in a static program, which has none. What is in brackets comes before that.
macro_rules! by_id {
    ($(fn $name:ident($id:ident $(, $argument:ident: $type:ty)*) $([$before:ident])? = $call:expr;)*) => {
        weak! {$(
            fn $name(thread: pthread_t $(, $argument: $type)*) -> c_int |next|
                = match (virtual_id(thread), next) {
                    (None, Some(next)) => {
                        $(if let Err(errno) = $before(thread) {
                            return errno;
                        })?
                        next(thread $(, $argument)*)
                    }
                    (id, _) => status(id.map_or_else(|| os_id(thread), Ok).and_then(|$id| $call)),
                };
        )*}
    };
}

by_id! {
    fn pthread_kill(id, signal: c_int) = signals::kill(id, signal);
    fn pthread_sigqueue(id, signal: c_int, value: usize) = signals::queue(id, signal, value);
    fn pthread_setname_np(id, name: *const c_char) = names::set(id, name);
    fn pthread_getname_np(id, name: *mut c_char, room: usize) = names::get(id, name, room);
    fn pthread_getcpuclockid(id, clock: *mut clockid_t) = {
        clock.write(sys::thread::clock_of(id));
        Ok(0)
    };
    fn pthread_setaffinity_np(id, size: usize, cpus: *const c_void) [before_change]
        = call(libc::SYS_sched_setaffinity, [id as usize, size, cpus as usize]);
    fn pthread_getaffinity_np(id, size: usize, cpus: *mut u8) = plain::affinity(id, size, cpus);
    fn pthread_setschedparam(id, policy: c_int, priority: *const sched_param) [before_change]
        = call(libc::SYS_sched_setscheduler, [id as usize, policy as usize, priority as usize]);
    fn pthread_setschedprio(id, priority: c_int) [before_change]
        = call(libc::SYS_sched_setparam, [id as usize, &raw const priority as usize]);
    fn pthread_getschedparam(id, policy: *mut c_int, priority: *mut sched_param)
        = call(libc::SYS_sched_getparam, [id as usize, priority as usize])
            .and_then(|_| call(libc::SYS_sched_getscheduler, [id as usize]))
            .inspect(|&found| policy.write(found as c_int));
}

weak! {
    // A static libc's own reads the bounds that the block has. glibc's also asks for this.
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    fn __pthread_getaffinity_np(thread: pthread_t, size: usize, cpus: *mut u8) -> c_int
        = libc::pthread_getaffinity_np(thread, size, cpus.cast());

    #[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
    fn pthread_getattr_np(thread: pthread_t, attributes: *mut pthread_attr_t) -> c_int |next|
        = match (virtual_id(thread), next) {
            (Some(id), _) => status(stack_of(id).and_then(|stack| describe(stack, attributes))),
            (None, Some(next)) => next(thread, attributes),
            (None, None) => libc::ENOSYS,
        };
}

/// libc's function makes its system call unseen. `thread` is an OS thread, which may be the caller,
/// or the carrier whose thread-locals the caller shares.
fn before_change(thread: pthread_t) -> Result<(), c_int> {
    // SAFETY: the call has no precondition.
    if thread == unsafe { libc::pthread_self() } { stay::before_change() } else { Ok(()) }
}

fn status(reply: Reply) -> c_int {
    reply.err().unwrap_or(0)
}

/// In the child of a fork, the block of its one thread has that OS thread's id.
///
/// # Safety
/// `thread` is valid.
unsafe fn virtual_id(thread: pthread_t) -> Option<pid_t> {
    // A `SendContinuation` has a block but no thread, and stands for the OS thread beneath it.
    // SAFETY: the call has no precondition.
    if Resumer::get().is_some() && thread == unsafe { libc::pthread_self() } {
        return Some(sys::thread::id());
    }
    // SAFETY: the caller's promise.
    (!fork::forked()).then(|| unsafe { identity::id_of(thread) })?
}

/// # Safety
/// `thread` is valid.
unsafe fn os_id(thread: pthread_t) -> Result<pid_t, c_int> {
    // SAFETY: the caller's promise. Where libc keeps the id is found by the check for blocks.
    unsafe {
        if thread == libc::pthread_self() {
            return Ok(sys::thread::id());
        }
        let id = tcb::id_of(thread).or_else(|| tcb::support().ok().and(tcb::id_of(thread)));
        id.ok_or(libc::ENOSYS).and_then(|id| if id > 0 { Ok(id) } else { Err(libc::ESRCH) })
    }
}

/// The stack on which the code of the virtual thread `id` runs.
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
fn stack_of(id: pid_t) -> Result<Range<usize>, c_int> {
    if let Some(resumer) = Resumer::get().filter(|_| id == sys::thread::id()) {
        return Ok(resumer.continuations_stack());
    }
    if identity::is_caller(id) && current::with_worker(|_| ()).is_none() {
        // SAFETY: the caller is in `blocking`, and libc only reads the host's descriptor.
        return Ok(unsafe { tcb::on_host(sys::thread::stack) });
    }
    loop {
        if let Some(stack) = Visit::to(id)?.stack() {
            return Ok(stack);
        }
        let _ = wait::sleep(Deadline::after(Duration::from_micros(100)), false);
    }
}

/// # Safety
/// `attributes` can be written.
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
unsafe fn describe(stack: Range<usize>, attributes: *mut pthread_attr_t) -> Reply {
    /// glibc refuses a stack under `PTHREAD_STACK_MIN`, which is 128 KiB on aarch64. So it is given
    /// one of this size with the same top, and the size is then put right.
    const STAND_IN: usize = 1 << 30;
    // SAFETY: the caller's promise. Attributes are words, and none of the others holds that value.
    unsafe {
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setstack(attributes, stack.end.wrapping_sub(STAND_IN) as _, STAND_IN);
        // std refuses to run a thread that has none.
        libc::pthread_attr_setguardsize(attributes, os::page_size());
        let words = &mut *attributes.cast::<[usize; size_of::<pthread_attr_t>() / 8]>();
        *words.iter_mut().find(|word| **word == STAND_IN).ok_or(libc::ENOSYS)? = stack.len();
    }
    Ok(0)
}
