//! This crate's definitions of the functions in which musl takes a block for an OS thread.
//!
//! | Function | What musl's does on a block |
//! |---|---|
//! | `pthread_create`, `thrd_create` | It lists the new thread next to the block, and so on no list. |
//! | `pthread_key_delete` | It clears the key on one list only, so values would outlive their key. |
//! | `abort` | It gives the kernel the block's thread id. |
//! | `__synccall`, under `setuid` and its kin | It changes one OS thread, and reports success. |

use std::ffi::{c_int, c_void};
use std::mem::transmute_copy;
use std::{io, ptr};

use super::descriptor::Descriptor;
use super::{internal, synccall};
use crate::sys::{self, fork, kernel};
use crate::tcb::probe::{self, refusal};
use crate::tcb::{
    Routine, at, create, create_os_thread, on_host, register, set_mask, thread_pointer,
};

/// Comes just before each definition, in any version of this crate.
const TAG: [u8; 8] = *b"parkway\0";

/// The definitions are weak, so that a program or another version of this crate may have its own.
/// They come with the table of their addresses, which the probe reads, so they are always linked.
macro_rules! define {
    ($($name:literal => $label:ident = $function:path,)+) => {
        std::arch::global_asm!(
            $(
                concat!(".ifndef ", $name, "; .pushsection .text.", $name, ", \"ax\""),
                concat!(".p2align 4; .asciz \"parkway\"; .weak ", $name),
                concat!(".type ", $name, ", %function; ", $name, ":"),
                concat!(jump!(), " {", stringify!($label), "}"),
                concat!(".size ", $name, ", . - ", $name, "; .popsection; .endif"),
            )+
            ".pushsection .data.rel.ro.{table}, \"aw\"",
            ".p2align 3; .globl {table}; .hidden {table}",
            "{table}:",
            $(concat!(".quad ", $name),)+
            ".popsection",
            table = sym ADDRESSES,
            $($label = sym $function,)+
        );

        const NAMES: &[&str] = &[$($name),+];
    };
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "endbr64; jmp"
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    // The first is `bti c`.
    () => {
        "hint 34; b"
    };
}

define! {
    "pthread_create" => create = pthread_create,
    "thrd_create" => create_c11 = thrd_create,
    "pthread_key_delete" => delete = pthread_key_delete,
    "abort" => abort = abort,
    "__synccall" => synccall = synccall::on_every_os_thread,
}

unsafe extern "C" {
    /// The function that the program calls by each of [`NAMES`].
    #[link_name = concat!("parkway_musl_calls", env!("PARKWAY_SYMBOL_SUFFIX"))]
    safe static ADDRESSES: [usize; NAMES.len()];
}

/// Refuses blocks if the linker has preferred another definition.
pub(super) fn require_reached() -> io::Result<()> {
    // SAFETY: a function is not the first thing in a program's code, which is readable.
    let is_ours = |address| unsafe { *at::<[u8; 8]>(address, -8) } == TAG;
    match NAMES.iter().zip(ADDRESSES).find(|&(_, address)| !is_ours(address)) {
        Some((name, _)) => Err(refusal(&format!("the program's {name} is not parkway's"))),
        None => Ok(()),
    }
}

/// Lets [`on_host`] leave a block that another version of this crate made.
fn expect_any_block() {
    // SAFETY: the field is in this thread's descriptor.
    if Descriptor::begins_as_expected() && unsafe { (*Descriptor::of(thread_pointer())).host } != 0
    {
        register::prepare(Descriptor::HOST).expect("the thread pointer has been written before");
    }
}

unsafe extern "C" fn pthread_create(
    thread: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    expect_any_block();
    // SAFETY: the caller owes this function what it owes musl's.
    unsafe { create::create(thread, attributes, routine, argument) }
}

unsafe extern "C" fn thrd_create(
    thread: *mut libc::pthread_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    /// `__ATTRP_C11_THREAD`: the routine returns an `int`.
    const C11: *const libc::pthread_attr_t = ptr::without_provenance(usize::MAX);
    const THRD_ERROR: c_int = 2;
    const THRD_NOMEM: c_int = 3;
    expect_any_block();
    // SAFETY: the caller owes this function what it owes musl's.
    match unsafe { create_os_thread(thread, C11, routine, argument) } {
        0 => 0,
        libc::EAGAIN => THRD_NOMEM,
        _ => THRD_ERROR,
    }
}

unsafe extern "C" fn pthread_key_delete(key: libc::pthread_key_t) -> c_int {
    // In the child of a fork, no other block will run again.
    if let Some(layout) = probe::passed().filter(|_| !fork::forked()) {
        layout.forget_key(key as usize);
    }
    expect_any_block();
    // SAFETY: both names are those of a function of this type, which does not unmount.
    unsafe {
        let next = || transmute_copy(&libc::dlsym(libc::RTLD_NEXT, c"pthread_key_delete".as_ptr()));
        let delete: unsafe extern "C" fn(libc::pthread_key_t) -> c_int =
            internal(c"__pthread_key_delete").unwrap_or_else(next);
        on_host(|| delete(key))
    }
}

extern "C" fn abort() -> ! {
    // SAFETY: the call takes a number. `interpose` defines it.
    unsafe { libc::raise(libc::SIGABRT) };
    // The signal was blocked or ignored, or a handler has returned.
    let default_action = [0_usize; 4];
    let reset = [libc::SIGABRT as usize, &raw const default_action as usize, 0, 8, 0, 0];
    set_mask(!(1 << (libc::SIGABRT - 1)));
    // SAFETY: the kernel only reads the action.
    unsafe {
        kernel::syscall(libc::SYS_rt_sigaction, reset);
        kernel::syscall(
            libc::SYS_tkill,
            [sys::thread::id() as usize, libc::SIGABRT as usize, 0, 0, 0, 0],
        );
    }
    // The first process of a namespace ignores its own signals, but not a fault.
    // SAFETY: the instruction only traps.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("ud2", options(noreturn));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("udf 0", options(noreturn));
    }
}
