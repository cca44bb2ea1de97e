//! Ending a continuation that faults, in place of the process.
//!
//! The resumer leaves a [`Catcher`] in the header. The signal handler notes the trap there, and
//! returns to the top of the continuation's stack, where [`abandon`] finishes it.

use std::cell::Cell;
use std::error::Error;
use std::ffi::{c_int, c_void};
use std::{fmt, ptr};

use super::raw::{Header, Raw};
use super::{Step, chain};
use crate::stack::overflow;
use crate::switch::word::Word;
use crate::switch::{self, Interrupted, Link, Sp, sanitizer};

/// A fault inside a continuation. See [`Continuation::resume_catching`](crate::Continuation::resume_catching).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trap {
    signal: c_int,
    address: usize,
    pc: usize,
    is_overflow: bool,
}

impl Trap {
    /// The number of the signal: `SIGSEGV`, `SIGBUS`, `SIGILL`, `SIGFPE` or `SIGTRAP`.
    pub fn signal(&self) -> i32 {
        self.signal
    }

    /// The kernel's `si_addr`. For the first two signals, it is the address that could not be used.
    pub fn address(&self) -> usize {
        self.address
    }

    /// The program counter at the fault, by which an interpreter can tell its guest's code from its own.
    pub fn pc(&self) -> usize {
        self.pc
    }

    /// Whether the continuation ran into the guard of its stack.
    pub fn is_overflow(&self) -> bool {
        self.is_overflow
    }
}

impl fmt::Display for Trap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.signal {
            _ if self.is_overflow => f.write_str("stack overflow"),
            libc::SIGSEGV | libc::SIGBUS => write!(f, "invalid access to {:#x}", self.address),
            libc::SIGILL => f.write_str("illegal instruction"),
            libc::SIGFPE => f.write_str("arithmetic fault"),
            _ => f.write_str("breakpoint"),
        }?;
        write!(f, " in a continuation, at {:#x}", self.pc)
    }
}

impl Error for Trap {}

/// On the resumer's stack, for one call.
pub(super) struct Catcher<'a> {
    accept: &'a dyn Fn(&Trap) -> bool,
    caught: Cell<Option<Trap>>,
}

impl<In, Out, Ret> Raw<In, Out, Ret> {
    /// # Safety
    /// As for [`Continuation::resume_catching`](crate::Continuation::resume_catching).
    #[track_caller]
    pub(super) unsafe fn resume_catching(
        &mut self,
        input: In,
        accept: &dyn Fn(&Trap) -> bool,
    ) -> Result<Step<Out, Ret>, Trap> {
        overflow::catch_faults(catch);
        let catcher = Catcher { accept, caught: Cell::new(None) };
        // `run` unwinds only if the body has ended, and then nothing reads this.
        self.header().catcher.set(ptr::from_ref(&catcher).cast());
        let sent = self.run(input);
        self.header().catcher.set(ptr::null());
        // SAFETY: the word is received only without a trap.
        catcher.caught.get().map_or_else(|| Ok(unsafe { self.receive(sent) }), Err)
    }
}

/// Returns whether the fault is caught.
///
/// # Safety
/// The arguments are those of the handler of a signal that an instruction raised.
unsafe fn catch(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) -> bool {
    // SAFETY: the chain is whole at every instruction. A continuation on it has a resumer that
    // waits, and keeps its catcher. The stack pointer shows that the switch into it is over, and
    // the resumer has promised that the frames may be abandoned.
    unsafe {
        let (code, innermost) = (Interrupted::new(context), chain::walk(chain::top()).next());
        let Some(frame) = innermost.filter(|frame| frame.is_continuation()) else { return false };
        let (header, stack, guard) = (Header::of(frame), frame.bounds(), frame.guard());
        let Some(catcher) = header.catcher.get().as_ref() else { return false };
        let address = (*info).si_addr().addr();
        let is_overflow = signal == libc::SIGSEGV && guard.contains(&address);
        let trap = Trap { signal, address, pc: code.pc(), is_overflow };
        if !((stack.contains(&code.sp()) || guard.contains(&code.sp())) && (catcher.accept)(&trap))
        {
            return false;
        }
        catcher.caught.set(Some(trap));
        sanitizer::forget_frames(stack);
        code.restart(ptr::from_ref(header).cast(), &header.link, abandon);
    }
    true
}

/// # Safety
/// It runs in place of the body of the continuation that has this link.
unsafe extern "C" fn abandon(_: Word, _: Sp, link: *const Link, _: usize) -> ! {
    // SAFETY: the caller's promise.
    unsafe { switch::finish(link, Word::uninit()) }
}
