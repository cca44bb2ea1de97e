//! Calling a start routine, and leaving it by `pthread_exit`.
//!
//! glibc's `pthread_exit` unwinds the stack, which runs clean-up handlers and C++ destructors, and
//! then jumps to the outermost buffer that the thread has registered. That is all a virtual thread
//! needs, so this registers one around the routine, as the start of an OS thread does.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use crate::continuation::chain::{self, Frame};
use crate::intercept::entry::entry_points;
use crate::intercept::gate;
use crate::sched::joinable::Value;
use crate::sys::fatal;
use crate::tcb::Routine;

entry_points! {
    unwinding {
        fn pthread_exit(value: *mut c_void) -> ! = exit;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Outside,
    /// In the routine, which began with this frame at the top of the chain.
    Inside(*const Frame),
    Exiting(Value),
}

thread_local! {
    static STAGE: Cell<Stage> = const { Cell::new(Stage::Outside) };
}

/// Room for `__pthread_unwind_buf_t`, which takes 104 bytes on x86_64 and 216 on aarch64.
type UnwindBuffer = [u128; if cfg!(target_arch = "x86_64") { 7 } else { 14 }];

unsafe extern "C" {
    fn __sigsetjmp(buffer: *mut UnwindBuffer, saves_mask: c_int) -> c_int;
    fn __pthread_register_cancel(buffer: *mut UnwindBuffer);
    fn __pthread_unregister_cancel(buffer: *mut UnwindBuffer);
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
    fn pthread_setcanceltype(kind: c_int, old: *mut c_int) -> c_int;
}

/// Returns what the routine returns, or what it gives to `pthread_exit`.
///
/// # Safety
/// The caller is a new thread with a block, and `argument` is what `routine` expects.
#[inline(always)]
pub(super) unsafe fn call(routine: Routine, argument: usize) -> Value {
    let (mut buffer, mut old) = (MaybeUninit::uninit(), 0);
    STAGE.set(Stage::Inside(chain::top()));
    // SAFETY: the caller's promise. The buffer stays in place for as long as it is registered.
    let returned = unsafe {
        // The block's last user may have changed these from their defaults, which are zero.
        pthread_setcancelstate(0, &mut old);
        pthread_setcanceltype(0, &mut old);
        let returned = call_registered(buffer.as_mut_ptr(), routine, argument);
        __pthread_unregister_cancel(buffer.as_mut_ptr());
        returned
    };
    if let Stage::Exiting(value) = STAGE.replace(Stage::Outside) { value } else { returned }
}

/// `if (!sigsetjmp(buffer, 0)) { register(buffer); return routine(argument); }`, which Rust cannot
/// say. An unwinder takes this for the first frame, so that a C++ exception which nothing catches
/// calls `std::terminate` where it is thrown, as it does on an OS thread.
#[unsafe(naked)]
unsafe extern "C" fn call_registered(
    buffer: *mut UnwindBuffer,
    routine: Routine,
    argument: usize,
) -> Value {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc; .cfi_undefined rip",
        "endbr64; push rdi; push rsi; push rdx",
        "xor esi, esi; call {set_jump}@PLT",
        "test eax, eax; jnz 2f",
        "mov rdi, [rsp + 16]; call {register}@PLT",
        "mov rdi, [rsp]; call [rsp + 8]",
        "2: add rsp, 24; ret",
        ".cfi_endproc",
        set_jump = sym __sigsetjmp,
        register = sym __pthread_register_cancel,
    );
    // The hints are `bti c`, and `bti j` for the jump back.
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc; .cfi_undefined x30",
        "hint 34; stp x29, x30, [sp, -48]!; mov x29, sp",
        "stp x1, x2, [sp, 16]; str x0, [sp, 32]",
        "mov w1, 0; bl {set_jump}; hint 36",
        "cbnz w0, 2f",
        "ldr x0, [sp, 32]; bl {register}",
        "ldp x1, x0, [sp, 16]; blr x1",
        "2: ldp x29, x30, [sp], 48; ret",
        ".cfi_endproc",
        set_jump = sym __sigsetjmp,
        register = sym __pthread_register_cancel,
    );
}

/// # Safety
/// `next` is libc's `pthread_exit`, and the caller's frames may be unwound.
unsafe fn exit(next: unsafe extern "C-unwind" fn(*mut c_void) -> !, value: *mut c_void) -> ! {
    if gate::is_virtual() {
        let cause = match STAGE.replace(Stage::Exiting(value.expose_provenance())) {
            Stage::Inside(top) if top == chain::top() => None,
            Stage::Inside(_) => Some("from inside `pinned`, `blocking`, a task or a continuation"),
            Stage::Outside => Some("that is not in a routine which `pthread_create` has started"),
            Stage::Exiting(_) => Some("that is exiting already"),
        };
        if let Some(cause) = cause {
            fatal(format_args!("`pthread_exit` cannot end a virtual thread {cause}"));
        }
    }
    // SAFETY: the caller's promise. A virtual thread has registered a buffer on this same stack.
    unsafe { next(value) }
}
