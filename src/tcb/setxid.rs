//! Keeping `setuid` and its kin working.
//!
//! The kernel keeps credentials per thread, so glibc marks every thread's descriptor and signals
//! the thread until its handler has made the same call and cleared the mark. That handler finds
//! the descriptor through the thread pointer. On a borrowed block it would clear the wrong mark,
//! and `setuid` would never return. So it is wrapped in one that goes back to the OS thread's own
//! block first.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::sync::OnceLock;

use super::glibc::{Glibc, Refusal};
use super::probe::require;
use super::{at, set_thread_pointer, thread_pointer};
use crate::sys::kernel;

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

struct Wrapped {
    handler: Handler,
    thread_lists: [usize; 2],
    list: isize,
    tid: isize,
}

static WRAPPED: OnceLock<Wrapped> = OnceLock::new();

/// Wraps glibc's handler, which it installs once, when the first thread is made. Called once.
pub(super) fn redirect(glibc: &Glibc) -> Result<(), Refusal> {
    let mut action = Action::default();
    let address = &raw mut action as usize;
    // SAFETY: the kernel fills `action`, whose mask has 8 bytes.
    unsafe { kernel::syscall(libc::SYS_rt_sigaction, [SIGSETXID, 0, address, 8, 0, 0]) };
    let handled = action.handler > libc::SIG_IGN && action.flags & libc::SA_SIGINFO as u64 != 0;
    require(handled, "handle signal 33 for setuid")?;
    // SAFETY: with `SA_SIGINFO`, that is a handler's type.
    let handler = unsafe { transmute::<usize, Handler>(action.handler) };
    let &Glibc { thread_lists, list, tid, .. } = glibc;
    WRAPPED.get_or_init(|| Wrapped { handler, thread_lists, list, tid });
    action.handler = on_own_block as Handler as usize;
    let address = &raw const action as usize;
    // SAFETY: the kernel reads `action`, and the new handler does all that the old one did.
    let status =
        unsafe { kernel::syscall(libc::SYS_rt_sigaction, [SIGSETXID, address, 0, 8, 0, 0]) };
    require(status == 0, "let its handler for setuid be wrapped")
}

unsafe extern "C" fn on_own_block(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let wrapped = WRAPPED.wait();
    let borrowed = thread_pointer();
    // SAFETY: `info` is the kernel's. Only glibc sends this signal from within the process, and it
    // keeps its lists of threads locked until the handler has answered. An OS thread's own block
    // is always free for it, and this function uses no thread-local.
    unsafe {
        let process = kernel::syscall(libc::SYS_getpid, [0; 6]) as libc::pid_t;
        if (*info).si_code == libc::SI_TKILL && (*info).si_pid() == process {
            set_thread_pointer(own_block(wrapped).unwrap_or(borrowed));
        }
        (wrapped.handler)(signal, info, context);
        set_thread_pointer(borrowed);
    }
}

/// The thread pointer that this OS thread started with.
///
/// # Safety
/// glibc's lists of threads must be locked.
unsafe fn own_block(wrapped: &Wrapped) -> Option<usize> {
    // SAFETY: the lists are rings, whose every node but the head is inside a descriptor.
    unsafe {
        let tid = kernel::syscall(libc::SYS_gettid, [0; 6]) as u32;
        wrapped.thread_lists.into_iter().find_map(|head| {
            std::iter::successors(Some(*at::<usize>(head, 0)), |&node| Some(*at(node, 0)))
                .take_while(|&node| node != head)
                .map(|node| node.wrapping_add_signed(-wrapped.list))
                .find(|&pointer| at::<u32>(pointer, wrapped.tid).read_volatile() == tid)
        })
    }
}
