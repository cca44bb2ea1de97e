//! Knowing when the caller is a signal handler. A handler may have interrupted anything, the
//! scheduler included, so its calls must go to libc and never park.
//!
//! Asking the kernel would cost every call another, so each handler is installed behind a
//! trampoline that holds a [`Critical`] while it runs. When the program asks which handler is
//! installed, it is shown its own, never a trampoline.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::{mem, ptr};

use libc::{SA_SIGINFO, SIG_DFL, SIG_ERR, SIG_IGN, sighandler_t, siginfo_t};

use super::entry::entry_points;
use super::gate;
use crate::sched::kernel_state::signals;
use crate::stack::remaining_stack;
use crate::sys::{Critical, kernel};

entry_points! {
    wrapping {
        fn sigaction(number: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int
            = set_action;
        fn signal(number: c_int, handler: sighandler_t) -> sighandler_t
            = set_handler;
        // What `signal` means in strict ISO C.
        fn __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t
            = set_handler;
    }
}

/// The kernel calls every handler like this, and one that wants less ignores the rest.
type Handler = unsafe extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);

/// For each signal, the last handler without `SA_SIGINFO` and the last with it. They are apart so
/// that a signal which arrives during a change never finds a handler of the other kind.
static HANDLERS: [[AtomicUsize; 2]; 65] = [const { [const { AtomicUsize::new(0) }; 2] }; 65];

unsafe extern "C-unwind" fn trampoline<const KIND: usize>(
    number: c_int,
    info: *mut siginfo_t,
    context: *mut c_void,
) {
    // A handler that wants `SA_SIGINFO` would lose it on the way.
    if KIND == 0 && signals::pass_to_main(number) {
        return;
    }
    // Acquire pairs with the swap in `Change::new`.
    let handler = HANDLERS[number as usize][KIND].load(Acquire);
    // SAFETY: a trampoline is installed only once the program's handler is in its place.
    let handle = || unsafe { mem::transmute::<usize, Handler>(handler)(number, info, context) };
    // glibc would not see that a jump leaves a signal stack which lies within the thread's stack.
    // A thread that has one does not unmount, and a mark that is left on only makes waits block.
    if gate::is_virtual() && !(is_on_signal_stack() && remaining_stack().is_some()) {
        let critical = Critical::enter();
        // SAFETY: that has just been checked.
        unsafe { finally(handle, || drop(critical)) }
    } else {
        Critical::during(handle);
    }
}

fn is_on_signal_stack() -> bool {
    let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: the call only writes `stack`.
    let _ =
        unsafe { kernel::call(libc::SYS_sigaltstack, [0, (&raw mut stack).expose_provenance()]) };
    stack.ss_flags & libc::SS_ONSTACK != 0
}

/// Calls `body`, and then `last`, even if an unwind or any form of `longjmp` leaves `body`.
///
/// glibc keeps a list for each thread of what to call when a jump passes a frame. It is how its
/// own locks survive one.
///
/// # Safety
/// The caller is not on a signal stack that lies within its thread's stack.
pub(super) unsafe fn finally<R, F: FnOnce()>(body: impl FnOnce() -> R, last: F) -> R {
    /// `struct _pthread_cleanup_buffer`.
    type Buffer = [usize; 4];

    unsafe extern "C" {
        fn _pthread_cleanup_push(buffer: *mut Buffer, call: Call, argument: *mut c_void);
        fn _pthread_cleanup_pop(buffer: *mut Buffer, execute: c_int);
    }
    type Call = unsafe extern "C" fn(*mut c_void);

    unsafe extern "C" fn call<F: FnOnce()>(last: *mut c_void) {
        // SAFETY: this is `last` below, whose frame has not been left yet.
        if let Some(last) = unsafe { (*last.cast::<Option<F>>()).take() } {
            last();
        }
    }

    struct Listed(*mut Buffer);

    impl Drop for Listed {
        fn drop(&mut self) {
            // SAFETY: the buffer is the last that was pushed.
            unsafe { _pthread_cleanup_pop(self.0, 1) };
        }
    }

    let (mut buffer, mut last) = ([0; 4], Some(last));
    let listed = Listed(&raw mut buffer);
    // SAFETY: both stay in place until the guard or a jump has taken the buffer off the list.
    unsafe { _pthread_cleanup_push(listed.0, call::<F>, (&raw mut last).cast()) };
    body()
}

fn trampolines() -> [sighandler_t; 2] {
    // Read from one place, since a function may have several addresses.
    static BOTH: [Handler; 2] = [trampoline::<0>, trampoline::<1>];
    std::hint::black_box(&BOTH).map(|trampoline| trampoline as sighandler_t)
}

/// One call that installs a handler, or asks which is installed.
struct Change {
    /// What libc is to be given.
    install: sighandler_t,
    /// What the trampolines stood for until now.
    before: [sighandler_t; 2],
}

impl Change {
    fn new(number: c_int, handler: sighandler_t, wants_info: bool) -> Self {
        let Some(places) = HANDLERS.get(number as usize) else {
            return Self { install: handler, before: [SIG_DFL; 2] };
        };
        let mut before = places.each_ref().map(|place| place.load(Acquire));
        if [SIG_DFL, SIG_IGN, SIG_ERR].contains(&handler) || trampolines().contains(&handler) {
            return Self { install: handler, before };
        }
        let kind = usize::from(wants_info);
        before[kind] = places[kind].swap(handler, AcqRel);
        Self { install: trampolines()[kind], before }
    }

    /// The program's name for what libc says was installed.
    fn reveal(&self, old: sighandler_t) -> sighandler_t {
        trampolines().iter().position(|&ours| ours == old).map_or(old, |kind| self.before[kind])
    }
}

/// # Safety
/// `next` is libc's `sigaction`, and the other arguments are valid for it.
unsafe fn set_action(
    next: unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int,
    number: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the caller's promise. The new action is copied, as `old` may be the same place.
    unsafe {
        let mut new = new.as_ref().copied();
        let (handler, flags) = new.map_or((SIG_DFL, 0), |new| (new.sa_sigaction, new.sa_flags));
        let change = Change::new(number, handler, flags & SA_SIGINFO != 0);
        if let Some(new) = &mut new {
            new.sa_sigaction = change.install;
        }
        let status = next(number, new.as_ref().map_or(ptr::null(), ptr::from_ref), old);
        if status == 0 && !old.is_null() {
            (*old).sa_sigaction = change.reveal((*old).sa_sigaction);
        }
        status
    }
}

/// # Safety
/// `next` is one of libc's forms of `signal`, and the other arguments are valid for it.
unsafe fn set_handler(
    next: unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t,
    number: c_int,
    handler: sighandler_t,
) -> sighandler_t {
    let change = Change::new(number, handler, false);
    // SAFETY: the caller's promise.
    change.reveal(unsafe { next(number, change.install) })
}
