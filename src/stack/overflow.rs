//! Turns a fault in a guard into a report that says whose stack overflowed and what to do about it.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fmt::{self, Write};
use std::ops::Range;
use std::sync::{Once, OnceLock};
use std::{io, mem, ptr};

use super::budget::Runner;
use super::chain::{self, Frame};
use super::{Slot, guards, os};
use crate::sys::{self, fatal};

/// The signals that an instruction can raise. Both kinds of guard raise the first and no other.
const FAULTS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];

/// What handled each of them before, by its number.
static PREVIOUS: [OnceLock<libc::sigaction>; 12] = [const { OnceLock::new() }; _];

/// Gets a handler's arguments, and returns whether it has dealt with the fault.
type Catcher = unsafe fn(c_int, *mut libc::siginfo_t, *mut c_void) -> bool;

static CATCHER: OnceLock<Catcher> = OnceLock::new();

thread_local! {
    static PROTECTED: Cell<bool> = const { Cell::new(false) };
    static SIGNAL_STACK: Cell<Option<SignalStack>> = const { Cell::new(None) };
}

/// Makes sure that an overflow on this OS thread is reported: that the handler is installed, and
/// has a stack to run on.
#[inline]
pub(crate) fn protect_this_thread() -> io::Result<()> {
    if PROTECTED.with(Cell::get) { Ok(()) } else { protect() }
}

/// For thread-locals that are not an OS thread's own, and run only on protected ones.
#[inline]
pub(crate) fn assume_protected() {
    PROTECTED.with(|protected| protected.set(true));
}

#[cold]
fn protect() -> io::Result<()> {
    install_handler_once();
    if current_signal_stack().ss_flags & libc::SS_DISABLE != 0 {
        let stack = SignalStack::map().map_err(explain)?;
        // A thread that is past its destructors goes without: its overflow is a plain SIGSEGV.
        let _ = SIGNAL_STACK.try_with(|cell| cell.set(Some(stack.install())));
    }
    assume_protected();
    Ok(())
}

/// Does all that can fail in protecting an OS thread that has yet to start.
pub(crate) fn prepare_protection() -> io::Result<SignalStack> {
    install_handler_once();
    guards::rebalance();
    SignalStack::map().map_err(explain)
}

fn install_handler_once() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| install_handler(FAULTS[0]));
}

/// From now on `catcher` sees every fault first, an overflow too. Only the first call counts.
#[inline]
pub(crate) fn catch_faults(catcher: Catcher) {
    CATCHER.get_or_init(|| {
        install_handler_once();
        FAULTS[1..].iter().copied().for_each(install_handler);
        catcher
    });
}

fn explain(error: io::Error) -> io::Error {
    let message =
        format!("cannot map a signal stack: {error}; check RLIMIT_AS and vm.max_map_count");
    io::Error::new(error.kind(), message)
}

fn current_signal_stack() -> libc::stack_t {
    let mut current = NO_SIGNAL_STACK;
    // SAFETY: the call only writes `current`.
    unsafe { libc::sigaltstack(ptr::null(), &mut current) };
    current
}

const NO_SIGNAL_STACK: libc::stack_t =
    libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };

/// The alternate signal stack of an OS thread, with a guard below it. Where guards move, making one
/// fails unless there is also room for the guard of a stack that the OS thread runs.
///
/// Making one needs neither the allocator nor the loader, whose locks a stalled thread may hold.
pub(crate) struct SignalStack {
    bottom: usize,
    /// The stack and its guard, unless they are a part of the OS thread's own.
    mapping: Option<Range<usize>>,
    _runner: Runner,
}

impl SignalStack {
    /// The size of the stack, and of its guard.
    const SIZE: usize = 64 << 10;

    /// The error is the system's own.
    pub(crate) fn map() -> io::Result<Self> {
        let _runner = Runner::new(2)?;
        guards::shed();
        let mapping = os::map(2 * Self::SIZE)?;
        let guard = mapping.start..mapping.start + Self::SIZE;
        let stack = Self { bottom: guard.end, mapping: Some(mapping), _runner };
        // SAFETY: the mapping is new.
        unsafe { os::protect(&guard) }?;
        Ok(stack)
    }

    /// As [`map`](Self::map), but it takes the far end of the calling OS thread's own stack, and so
    /// no mapping. That is for OS threads of which there may be thousands.
    ///
    /// # Safety
    /// The OS thread drops the result, and until then comes nowhere near the end of its stack.
    pub(crate) unsafe fn within_own() -> io::Result<Self> {
        let own = sys::thread::stack();
        if own.len() < 4 * Self::SIZE {
            return Self::map();
        }
        let _runner = Runner::new(1)?;
        guards::shed();
        Ok(Self { bottom: own.start, mapping: None, _runner })
    }

    /// Protects the calling OS thread until it drops the result. The handler must be installed.
    #[must_use]
    pub(crate) fn install(self) -> Self {
        let new = libc::stack_t { ss_sp: self.bottom(), ss_flags: 0, ss_size: Self::SIZE };
        // SAFETY: the stack is taken from the kernel again before it is unmapped. The call fails
        // only on a thread that is running on a signal stack, and so has one.
        unsafe { libc::sigaltstack(&new, ptr::null_mut()) };
        assume_protected();
        self
    }

    fn bottom(&self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.bottom)
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        // SAFETY: having no alternate stack is always allowed, and then nothing uses the mapping.
        unsafe {
            if current_signal_stack().ss_sp == self.bottom() {
                libc::sigaltstack(&NO_SIGNAL_STACK, ptr::null_mut());
            }
            if let Some(mapping) = &self.mapping {
                let _ = os::unmap(mapping);
            }
        }
    }
}

/// Keeps `dlclose` from unmapping signal handlers, if the crate is in a shared library.
#[cfg(not(target_feature = "crt-static"))]
pub(crate) fn stay_loaded() {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: zeros are a valid `Dl_info`, and these flags load and run nothing.
    unsafe {
        let mut object: libc::Dl_info = mem::zeroed();
        if libc::dladdr(on_fault as *const c_void, &mut object) != 0
            && libc::dlopen(object.dli_fname, flags).is_null()
        {
            // It is in the program itself. The error is not for the next caller to find.
            libc::dlerror();
        }
    }
}

fn install_handler(signal: c_int) {
    #[cfg(not(target_feature = "crt-static"))]
    stay_loaded();
    // SAFETY: zeros are a valid `sigaction`, and `on_fault` has the signature of `SA_SIGINFO`.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        PREVIOUS[signal as usize].get_or_init(|| action);
        // The earlier handler keeps the mask that it asked for.
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = action.sa_flags & libc::SA_NODEFER | libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, which has an address if the kernel raised the signal.
    let address = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr().addr()) };
    // SAFETY: these are a handler's arguments, and the kernel raised the signal.
    if address.is_some() && CATCHER.get().is_some_and(|f| unsafe { f(signal, info, context) }) {
        return;
    }
    // SAFETY: the chain is this OS thread's, and is whole at every instruction.
    for frame in unsafe { chain::walk(chain::top()) } {
        if let (Some(slot), Some(address)) = (frame.slot, address)
            && slot.guard().contains(&address)
        {
            fatal(format_args!("{}", fmt::from_fn(|out| report(frame, slot, out))));
        }
    }

    let Some(previous) = PREVIOUS[signal as usize].get() else { return };
    // SAFETY: the earlier handler is called as the kernel would have called it.
    unsafe {
        if previous.sa_sigaction == libc::SIG_IGN && address.is_none() {
            return;
        }
        let is_function = ![libc::SIG_DFL, libc::SIG_IGN].contains(&previous.sa_sigaction);
        if !is_function || previous.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        if !is_function {
            // Delivered when this handler returns.
            libc::raise(signal);
        } else if previous.sa_flags & libc::SA_SIGINFO != 0 {
            type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
            mem::transmute::<usize, Handler>(previous.sa_sigaction)(signal, info, context);
        } else {
            mem::transmute::<usize, unsafe extern "C" fn(c_int)>(previous.sa_sigaction)(signal);
        }
    }
}

/// Says that the stack of `frame`, which is on the chain of the OS thread that faulted, is too small.
fn report(frame: &Frame, slot: Slot, out: &mut dyn Write) -> fmt::Result {
    let mut remedy = "Builder::stack_size or PARKWAY_STACK_SIZE";
    if frame.is_continuation() {
        out.write_str("a continuation on ")?;
        remedy = "Stack::new and Continuation::with_stack";
    }
    // SAFETY: the chain stands still while the handler runs.
    match unsafe { chain::walk(frame) }.last().and_then(|outermost| outermost.owner) {
        // SAFETY: an owner is valid while its frame is on the chain.
        Some(owner) => unsafe { (owner.describe)(owner.data, out) }?,
        None => describe_os_thread(out)?,
    }
    let size = slot.size().div_ceil(1 << 10);
    write!(out, " has overflowed its stack of {size} KiB; raise it with {remedy}")
}

/// Asks the kernel for the name, since `std::thread::current` is not for signal handlers.
fn describe_os_thread(out: &mut dyn Write) -> fmt::Result {
    let mut name = [0_u8; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    let name = name.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    write!(out, "OS thread '{}'", name.trim_end_matches('\0').escape_debug())
}
