//! The start and the end of one use of a block: what glibc does around a thread's start routine.

use std::ops::Range;
use std::ptr;

use super::glibc::{Glibc, KEY_TABLE, Key, KeyValue, Resolver};
use super::probe::{self, Layout};
use super::{at, register, thread_pointer};

/// `PTHREAD_DESTRUCTOR_ITERATIONS`: how often a destructor may give its key a new value.
const ROUNDS: usize = 4;

/// `LC_GLOBAL_LOCALE`.
const GLOBAL_LOCALE: libc::locale_t = ptr::without_provenance_mut(usize::MAX);

/// Starts a use of the block, by a thread that runs on `stack`.
///
/// # Safety
/// The caller must be on a [`Block`](super::Block), and be the first to use it since it was
/// acquired.
#[inline(never)]
pub(crate) unsafe fn begin(stack: Range<usize>) {
    // SAFETY: the caller's promise.
    unsafe {
        set_stack_bounds(stack);
        reset_libc(&probe::checked().glibc);
    }
}

/// Resets what a program can see of libc's own thread-locals, which a wipe leaves alone.
///
/// # Safety
/// The caller must be on a block that is between users.
#[inline]
pub(super) unsafe fn reset_libc(glibc: &Glibc) {
    // SAFETY: each call concerns only this thread's state, to which nothing refers.
    unsafe {
        libc::uselocale(GLOBAL_LOCALE);
        // One call takes a pending message, and the next frees it.
        while !libc::dlerror().is_null() {}
        let resolver = (glibc.resolver)();
        if (*resolver).servers != 0 {
            (glibc.close_resolver)(resolver);
        }
        resolver.write(Resolver::default());
        *(glibc.h_errno)() = 0;
        *libc::__errno_location() = 0;
    }
}

/// Sets the stack that `pthread_getattr_np` reports for the current block, and returns the old one.
///
/// # Safety
/// The caller must be on a [`Block`](super::Block).
#[inline]
pub(crate) unsafe fn set_stack_bounds(stack: Range<usize>) -> Range<usize> {
    let bounds = at::<[usize; 2]>(thread_pointer(), probe::checked().stack_bounds);
    // SAFETY: the field is in the caller's block. glibc neither frees nor protects a stack that it
    // was given, so it only reports these bounds, and limits its use of `alloca` by them.
    let [start, size] = unsafe { bounds.replace([stack.start, stack.len()]) };
    start..start + size
}

/// Runs the destructors of thread-locals, then those of pthread keys. They may leave this OS
/// thread and go on, with the block, on another.
///
/// # Safety
/// The caller must be on a [`Block`](super::Block), none of whose thread-locals is borrowed.
#[inline(never)]
pub(crate) unsafe fn run_destructors() {
    let (layout, pointer) = (probe::checked(), thread_pointer());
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
            register::visit(pointer, &mut || run_destructors());
        }
        // Forget the robust mutexes that the last user left locked.
        let robust = at::<usize>(pointer, layout.glibc.robust_list);
        robust.sub(1).cast::<[usize; 2]>().write([robust.addr(); 2]);
        layout.modules.wipe(&layout.glibc, pointer)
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
