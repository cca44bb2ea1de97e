//! The registers that a signal handler returns to.

use std::ffi::c_void;

use super::{Entry, Link, asm_restart};

/// The code that a signal has interrupted.
pub(crate) struct Interrupted(*mut libc::mcontext_t);

impl Interrupted {
    /// # Safety
    /// `context` is the third argument of a signal handler, which outlasts the result.
    pub(crate) unsafe fn new(context: *mut c_void) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { &raw mut (*context.cast::<libc::ucontext_t>()).uc_mcontext })
    }

    /// The program counter and the stack pointer; those for the entry function, the frame pointer
    /// and the link.
    fn registers(&self) -> [*mut usize; 5] {
        // SAFETY: the context is valid, and these are its fields.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            return [libc::REG_RIP, libc::REG_RSP, libc::REG_RBX, libc::REG_RBP, libc::REG_RDX]
                .map(|index| (&raw mut (*self.0).gregs[index as usize]).cast());
            #[cfg(target_arch = "aarch64")]
            {
                let [entry, frame, link] = [19, 29, 2].map(|index| &raw mut (*self.0).regs[index]);
                [&raw mut (*self.0).pc, &raw mut (*self.0).sp, entry, frame, link].map(|r| r.cast())
            }
        }
    }

    pub(crate) fn pc(&self) -> usize {
        // SAFETY: the context is valid.
        unsafe { *self.registers()[0] }
    }

    pub(crate) fn sp(&self) -> usize {
        // SAFETY: the context is valid.
        unsafe { *self.registers()[1] }
    }

    /// Makes the handler return into `entry`, on the stack below `top`. Of its arguments only the
    /// link has a meaning.
    ///
    /// # Safety
    /// The interrupted code runs in the continuation that has this link and this stack, whose frames
    /// may be abandoned. `top` is 16-aligned.
    pub(crate) unsafe fn restart(self, top: *const u8, link: *const Link, entry: Entry) {
        let (top, link) = (top.expose_provenance(), link.expose_provenance());
        let values = [asm_restart as *const () as usize, top, entry as usize, link, link];
        for (register, value) in self.registers().into_iter().zip(values) {
            // SAFETY: the context is valid, and the caller vouches for the values.
            unsafe { *register = value };
        }
    }
}
