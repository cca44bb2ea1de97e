//! The start and the end of one use of a block: what glibc does around a thread's start routine.

use std::ffi::c_int;
use std::ptr;

use super::Layout;
use super::fields::{Glibc, KEY_TABLE, Key, KeyValue};
use crate::tcb::{at, register, thread_pointer};

/// `PTHREAD_DESTRUCTOR_ITERATIONS`: how often a destructor may give its key a new value.
const ROUNDS: usize = 4;

/// `LC_GLOBAL_LOCALE`.
const GLOBAL_LOCALE: libc::locale_t = ptr::without_provenance_mut(usize::MAX);

/// The public head of `struct __res_state`.
#[repr(C)]
#[derive(Default)]
struct Resolver {
    retransmit: c_int,
    retries: c_int,
    options: libc::c_ulong,
    servers: c_int,
}

unsafe extern "C" {
    safe fn __h_errno_location() -> *mut c_int;
    safe fn __res_state() -> *mut Resolver;
    fn __res_nclose(resolver: *mut Resolver);
}

/// Resets what a program can see of libc's own thread-locals, which a wipe leaves alone.
///
/// # Safety
/// The caller must be on a block that is between users.
#[inline]
pub(super) unsafe fn reset_libc() {
    // SAFETY: each call concerns only this thread's state, to which nothing refers.
    unsafe {
        libc::uselocale(GLOBAL_LOCALE);
        drop_dlerror();
        let resolver = __res_state();
        if (*resolver).servers != 0 {
            __res_nclose(resolver);
        }
        resolver.write(Resolver::default());
        *__h_errno_location() = 0;
        *libc::__errno_location() = 0;
    }
}

fn drop_dlerror() {
    // SAFETY: the call concerns only this thread. One takes a pending message, and the next frees it.
    while !unsafe { libc::dlerror() }.is_null() {}
}

/// # Safety
/// As for [`Library::run_destructors`](crate::tcb::library::Library::run_destructors).
#[inline]
pub(super) unsafe fn run_destructors(layout: &Layout) {
    let pointer = thread_pointer();
    // SAFETY: the caller's promise.
    unsafe {
        let mut round = 0;
        while has_destructors(layout, pointer) {
            (layout.glibc.call_destructors)();
            if at::<bool>(pointer, layout.glibc.keys_used).replace(false) {
                clear_keys(&layout.glibc, pointer, round < ROUNDS);
                round += 1;
            }
        }
    }
    // There a wipe cannot tell the pointer to the message from the program's thread-locals.
    if layout.glibc.is_static {
        drop_dlerror();
    }
}

/// Makes a block ready for its next user. Returns false if it must be forgotten instead.
///
/// # Safety
/// The block must be the caller's, with no OS thread on it and no thread-local borrowed.
#[inline]
pub(super) unsafe fn clean(layout: &Layout, pointer: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        // Code that ran after the destructors may have woken an allocator, which has then linked
        // this block's thread-locals into lists of its own.
        if has_destructors(layout, pointer) {
            register::visit(pointer, &mut || run_destructors(layout));
        }
        // Forget the robust mutexes that the last user left locked.
        let robust = at::<usize>(pointer, layout.glibc.robust_list);
        robust.sub(1).cast::<[usize; 2]>().write([robust.addr(); 2]);
        layout.modules.wipe(layout, pointer)
    }
}

/// # Safety
/// The block at `pointer` must be the caller's.
#[inline]
unsafe fn has_destructors(layout: &Layout, pointer: usize) -> bool {
    // SAFETY: both fields are in the block.
    unsafe {
        *at::<usize>(pointer, layout.destructor_list) != 0 || *at(pointer, layout.glibc.keys_used)
    }
}

/// Takes the value of each key, and passes it to the key's destructor if `destroy` is set.
///
/// # Safety
/// As for [`run_destructors`]; `pointer` is the thread pointer.
unsafe fn clear_keys(glibc: &Glibc, pointer: usize, destroy: bool) {
    let tables = at::<*mut KeyValue>(pointer, glibc.key_tables);
    // SAFETY: the sizes of the tables were checked, and a thread's tables last as long as its
    // block. A value belongs to a key, and not to a deleted one, if their sequences agree.
    unsafe {
        for outer in (0..KEY_TABLE).filter(|&outer| !(*tables.add(outer)).is_null()) {
            for inner in 0..KEY_TABLE {
                let entry = (*tables.add(outer)).add(inner);
                let value = (*entry).value;
                if value.is_null() {
                    continue;
                }
                (*entry).value = ptr::null_mut();
                let key = at::<Key>(glibc.keys, 0).add(outer * KEY_TABLE + inner).read_volatile();
                if let Some(destructor) = key.destructor
                    && destroy
                    && key.sequence == (*entry).sequence
                {
                    destructor(value);
                }
            }
        }
    }
}
