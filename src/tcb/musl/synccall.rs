//! Making one call on every OS thread, for `setuid`, `setgroups` and their kin.
//!
//! This replaces musl's `__synccall`, which knows threads by the descriptor that they are on. Here
//! the caller goes through its host's list, and a thread that it signals asks the kernel who it is.
//! As in musl, every thread is stopped before any makes the call, and until all have.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::{iter, mem, ptr};

use super::descriptor::Descriptor;
use super::internal;
use crate::sys::{self, fatal, kernel};
use crate::tcb::{at, futex, set_mask, thread_pointer};

/// `SIGSYNCCALL`, which musl keeps programs from blocking or handling.
const SIGNAL: c_int = 34;

type Call = (unsafe extern "C" fn(*mut c_void), *mut c_void);
type SetAction = unsafe extern "C" fn(c_int, &libc::sigaction, *mut libc::sigaction) -> c_int;

/// The id of the thread that is to stop, until it has, and then the record that it keeps.
static WANTED: AtomicU32 = AtomicU32::new(0);
static ARRIVED: AtomicPtr<Stopped> = AtomicPtr::new(ptr::null_mut());

/// On the stack of a thread that waits in the handler.
struct Stopped {
    stage: AtomicU32,
    call: Cell<Option<Call>>,
    next: Cell<*const Stopped>,
}

const WAITING: u32 = 0;
const CALLING: u32 = 1;
const RELEASED: u32 = 2;

/// Release pairs with the acquire in [`wait_while`]. The word may be gone once it is written.
///
/// # Safety
/// `word` is valid until then.
unsafe fn publish(word: *const AtomicU32, value: u32) {
    // SAFETY: the caller's promise.
    unsafe { (*word).store(value, Release) };
    futex(word, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, 1);
}

fn wait_while(word: &AtomicU32, value: u32) -> u32 {
    loop {
        match word.load(Acquire) {
            same if same == value => {
                futex(word, libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, value)
            }
            other => return other,
        }
    }
}

/// It uses no thread-local, and nor do musl's calls, so it may run on any block.
extern "C" fn stop(_: c_int) {
    if WANTED.load(Relaxed) != sys::thread::id() as u32 {
        return;
    }
    let me =
        Stopped { stage: WAITING.into(), call: None.into(), next: ptr::null::<Stopped>().into() };
    ARRIVED.store(ptr::from_ref(&me).cast_mut(), Relaxed);
    // SAFETY: both words outlast their stores, and the caller of `__synccall` vouches for the call.
    unsafe {
        publish(&WANTED, 0);
        while wait_while(&me.stage, WAITING) == CALLING {
            me.call.get().inspect(|&(function, context)| function(context));
            publish(&me.stage, WAITING);
        }
    }
}

/// Calls `function` on every OS thread in turn, or on none if one cannot be signalled.
pub(super) unsafe extern "C" fn on_every_os_thread(
    function: unsafe extern "C" fn(*mut c_void),
    context: *mut c_void,
) {
    // SAFETY: the functions have these types. The lock keeps the list whole and its threads alive,
    // and admits one caller at a time. A record lasts until its thread is released.
    unsafe {
        let step = |name| internal::<unsafe extern "C" fn()>(name);
        let (true, Some(lock), Some(unlock), Some(set_action)) = (
            Descriptor::begins_as_expected(),
            step(c"__tl_lock"),
            step(c"__tl_unlock"),
            internal::<SetAction>(c"__libc_sigaction"),
        ) else {
            fatal(format_args!("cannot change the ids of every thread with this version of musl"))
        };
        // Another caller must be able to stop this one while it waits for the lock.
        let mask = set_mask(!(1 << (SIGNAL - 1)));
        lock();
        set_mask(u64::MAX);

        let current = Descriptor::of(thread_pointer());
        let host = if (*current).host == 0 { current } else { Descriptor::of((*current).host) };
        // The child of a `vfork` sees its parent's list.
        let is_listed = (*host).id == sys::thread::id();
        let others = iter::successors(Some(host), |&thread| Some(at((*thread).next, 0)));
        let mut others = others.skip(1).take_while(|&thread| is_listed && thread != host);

        let [mut action, mut before]: [libc::sigaction; 2] = mem::zeroed();
        action.sa_sigaction = stop as extern "C" fn(c_int) as usize;
        action.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
        (&raw mut action.sa_mask).write_bytes(0xff, 1);
        set_action(SIGNAL, &action, &mut before);
        let mut first: *const Stopped = ptr::null();
        let all_stopped = others.all(|thread| {
            let stopped = catch((*thread).id as u32);
            stopped.map(|new| (*new).next.set(mem::replace(&mut first, new))).is_some()
        });
        set_action(SIGNAL, &before, ptr::null_mut());

        // It reads each link before it yields the record.
        let stopped = || iter::successors(first.as_ref(), |thread| thread.next.get().as_ref());
        if all_stopped {
            for thread in stopped() {
                thread.call.set(Some((function, context)));
                publish(&thread.stage, CALLING);
                wait_while(&thread.stage, CALLING);
            }
            function(context);
        }
        for stage in stopped().map(|thread| &raw const thread.stage) {
            publish(stage, RELEASED);
        }
        unlock();
        set_mask(mask);
    }
}

/// Signals the OS thread `id`, and waits until it has stopped.
fn catch(id: u32) -> Option<*const Stopped> {
    WANTED.store(id, Relaxed);
    // SAFETY: the call takes numbers.
    let send =
        || unsafe { kernel::syscall(libc::SYS_tkill, [id as usize, SIGNAL as usize, 0, 0, 0, 0]) };
    // The kernel's queue of signals may be full for a moment.
    if iter::repeat_with(send).find(|&status| status != -libc::EAGAIN as isize) != Some(0) {
        WANTED.store(0, Relaxed);
        return None;
    }
    wait_while(&WANTED, id);
    Some(ARRIVED.load(Relaxed))
}
