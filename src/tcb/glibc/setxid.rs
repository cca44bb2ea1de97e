//! Keeping `setuid` and its kin working.
//!
//! The kernel keeps credentials per thread. So glibc marks every descriptor but the caller's,
//! signals each thread until its handler has made the same call and cleared the mark, and then
//! makes the call itself. Blocks are marked as exiting, so glibc passes them over. Two things would
//! still go wrong, and a wrapper around the handler puts them right:
//!
//! - The handler finds the mark through the thread pointer, so it has to run on the host.
//! - A caller on a block signals its own host, and would make the call twice. The second can fail,
//!   or mean something else, once the first has changed the ids.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::transmute;
use std::sync::OnceLock;

use crate::sys::{Mutex, kernel};
use crate::tcb::probe::require;
use crate::tcb::{at, register, thread_pointer, visit};

/// From `internal-signals.h`. glibc's `sigaction` refuses to touch it.
const SIGSETXID: usize = 33;

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Default)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

static WRAPPED: OnceLock<Handler> = OnceLock::new();

/// Wraps glibc's handler, which it installs once, by the time that the first thread is made.
pub(super) fn redirect() -> io::Result<()> {
    static DONE: Mutex<bool> = Mutex::new(false);
    let mut done = DONE.lock();
    if *done {
        return Ok(());
    }
    let mut action = Action::default();
    let address = &raw mut action as usize;
    // SAFETY: the kernel fills `action`, whose mask has 8 bytes.
    unsafe { kernel::syscall(libc::SYS_rt_sigaction, [SIGSETXID, 0, address, 8, 0, 0]) };
    let handled = action.handler > libc::SIG_IGN && action.flags & libc::SA_SIGINFO as u64 != 0;
    require(handled, "handle signal 33 for setuid")?;
    // SAFETY: with `SA_SIGINFO`, that is a handler's type.
    let handler = unsafe { transmute::<usize, Handler>(action.handler) };
    WRAPPED.get_or_init(|| handler);
    action.handler = answer as Handler as usize;
    let address = &raw const action as usize;
    // SAFETY: the kernel reads `action`, and the new handler does all that the old one did.
    let status =
        unsafe { kernel::syscall(libc::SYS_rt_sigaction, [SIGSETXID, address, 0, 8, 0, 0]) };
    *done = status == 0;
    require(*done, "let its handler for setuid be wrapped")
}

unsafe extern "C" fn answer(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let (handler, host) = (WRAPPED.wait(), register::host());
    // SAFETY: the arguments are the kernel's. glibc's handler uses only the host's descriptor, so it
    // may interrupt anything, and this function uses no thread-local.
    unsafe {
        if host == thread_pointer() {
            handler(signal, info, context);
        } else if !fail_signal_to_self(&mut *context.cast()) {
            visit(host, &mut || handler(signal, info, context));
        }
    }
}

/// If this OS thread has just sent itself the signal, makes its `tgkill` fail and returns true.
/// glibc then takes the host to have exited, and does not wait for its answer. The kernel delivers
/// such a signal as the call returns, with the arguments still in their registers.
///
/// # Safety
/// `context` is the one that the signal interrupted.
unsafe fn fail_signal_to_self(context: &mut libc::ucontext_t) -> bool {
    // SAFETY: it is used for calls that have no arguments.
    let ask = |call| unsafe { kernel::syscall(call, [0; 6]) } as u32;
    let machine = &mut context.uc_mcontext;
    // The result has replaced the call's number on x86_64, and its first argument on aarch64.
    #[cfg(target_arch = "x86_64")]
    let (instruction, first, [next, seen @ ..], result) = {
        let names = [libc::REG_RIP, libc::REG_RDI, libc::REG_RSI, libc::REG_RDX];
        let values = names.map(|name| machine.gregs[name as usize]);
        ([0x0f, 0x05], ask(libc::SYS_getpid), values, &mut machine.gregs[libc::REG_RAX as usize])
    };
    #[cfg(target_arch = "aarch64")]
    let (instruction, first, [next, seen @ ..], result) = {
        let values = [machine.pc, machine.regs[8], machine.regs[1], machine.regs[2]];
        ([0x01, 0, 0, 0xd4], libc::SYS_tgkill as u32, values, &mut machine.regs[0])
    };
    let sent = *result == 0
        && seen.map(|word| word as u32) == [first, ask(libc::SYS_gettid), SIGSETXID as u32]
        // SAFETY: with these in its registers, the thread is in the middle of a function.
        && instruction == unsafe { *at::<[u8; _]>(next as usize, -(instruction.len() as isize)) };
    if sent {
        *result = -libc::ESRCH as _;
    }
    sent
}
