//! Having glibc make and retire a block itself, for an OS thread that lives a moment.
//!
//! The start-up checks get their blocks this way, and so does every thread where copying a template
//! cannot be proved to work.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::{io, iter, ptr};

use super::Layout;
use super::fields::{EXITING, Glibc};
use crate::stack::os::page_size;
use crate::sys::{Backoff, kernel};
use crate::tcb::slots::{self, Slots};
use crate::tcb::{at, futex, helper, set_thread_pointer, thread_pointer};

/// A donor runs a few small frames, and at most one signal handler, whose frame can take 12 KiB.
const DONOR_STACK: usize = 24 << 10;

/// The bit of `cancelhandling` by which `setuid` asks a thread to answer, from `nptl/descr.h`.
const SETXID: u32 = 1 << 6;

/// `RSEQ_CPU_ID_REGISTRATION_FAILED`, and where it goes in `struct rseq`.
const NO_RSEQ: i32 = -2;
const RSEQ_CPU_ID: isize = 4;

/// Slots for donors. glibc builds a block at the top of the stack that it is given.
pub(super) fn slots(glibc: &Glibc) -> Slots {
    // SAFETY: `sysconf` has no precondition.
    let least = unsafe { libc::sysconf(libc::_SC_THREAD_STACK_MIN) } as usize;
    let size = least.max(glibc.extent.len() + glibc.static_align + DONOR_STACK);
    Slots::new(size.next_multiple_of(page_size()), glibc.key.first_id)
}

/// Makes one block, and returns its thread pointer.
pub(super) fn make(layout: &Layout) -> io::Result<usize> {
    let Layout { glibc, slots, exit_word, .. } = layout;
    // SAFETY: once the kernel has cleared the exit word, the donor has gone and the block is ours.
    // The pages below it hold the donor's frames.
    unsafe {
        let gone = |pointer| await_exit(AtomicU32::from_ptr(at(pointer, exit_word.offset)));
        let (pointer, slot, id) = donate(glibc, slots, || (), gone)?;
        adopt(glibc, *exit_word, pointer, id);
        slots::discard(slot.start..pointer.wrapping_add_signed(glibc.extent.start));
        Ok(pointer)
    }
}

/// Runs a donor on a slot. It calls `first` and vanishes, while the caller passes its thread pointer
/// to `wait`. Returns that pointer, the slot and the slot's id.
///
/// # Safety
/// `first` uses neither the allocator nor a thread-local. `wait` returns when the donor has gone.
pub(super) unsafe fn donate(
    glibc: &Glibc,
    slots: &Slots,
    first: impl Fn() + Sync,
    wait: impl FnOnce(usize),
) -> io::Result<(usize, Range<usize>, u32)> {
    let (slot, id) = slots.take(1)?;
    // SAFETY: the caller's promise, by which `body` outlasts the donor. glibc keeps nothing of a
    // thread that it could not start.
    unsafe {
        let body = || {
            first();
            vanish(glibc)
        };
        let thread = helper::start(Some(slot.start), slot.len(), &body)
            .inspect_err(|_| slots.vacate(iter::once(slot.start)))?;
        let pointer = (thread as usize).wrapping_add_signed(-glibc.descriptor.start);
        wait(pointer);
        Ok((pointer, slot, id))
    }
}

/// Ends this OS thread and leaves its block whole.
///
/// # Safety
/// The thread must be a donor, with nothing on its stack that needs dropping.
unsafe fn vanish(glibc: &Glibc) -> ! {
    // SAFETY: the field is this thread's, and glibc only uses it atomically.
    let flags = unsafe { AtomicU32::from_ptr(at(thread_pointer(), glibc.cancel_flags)) };
    // `setuid` waits for an answer from each thread that it has marked, and marks none that is
    // exiting. The bit stays, so that it, `pthread_cancel` and debuggers all pass the block over.
    flags.fetch_or(EXITING, AcqRel);
    spin_until(|| flags.load(Relaxed) & SETXID == 0);
    glibc.thread_count.fetch_sub(1, Relaxed);
    loop {
        // SAFETY: the caller's promise.
        unsafe { kernel::syscall(libc::SYS_exit, [0; 6]) };
    }
}

pub(super) fn spin_until(holds: impl Fn() -> bool) {
    let mut backoff = Backoff::default();
    while !holds() {
        backoff.snooze();
    }
}

/// Waits for the kernel to clear `word`, its last access to a thread's memory.
fn await_exit(word: &AtomicU32) {
    // Acquire pairs with the kernel's store, as in `pthread_join`.
    while let value @ 1.. = word.load(Acquire) {
        // The kernel's wake is not of the private kind.
        futex(word, libc::FUTEX_WAIT, value);
    }
}

/// The word of a descriptor that the kernel clears when its thread has gone: the thread id up to
/// glibc 2.42, and `joinstate` since.
#[derive(Clone, Copy)]
pub(super) struct ExitWord {
    pub(super) offset: isize,
    pub(super) while_alive: u32,
}

/// Makes a block with no OS thread look like that of a living thread, whose id is `id`.
///
/// # Safety
/// The block at `pointer` must be the caller's.
pub(super) unsafe fn adopt(glibc: &Glibc, exit_word: ExitWord, pointer: usize, id: u32) {
    // SAFETY: these fields are in the block, which nothing else uses.
    unsafe {
        *at(pointer, exit_word.offset) = exit_word.while_alive;
        *at(pointer, glibc.tid) = id;
        // The kernel no longer updates this area, so its users must ask for the CPU another way.
        if !glibc.rseq.is_empty() {
            *at(pointer, glibc.rseq.start + RSEQ_CPU_ID) = NO_RSEQ;
        }
    }
}

/// Frees a donor's block and all that libc keeps in it. On an error, the block is as it was.
///
/// # Safety
/// The block must be the caller's, with no OS thread on it. It is gone on success.
pub(super) unsafe fn retire(layout: &Layout, pointer: usize) -> io::Result<()> {
    let Layout { glibc, getrandom_state, .. } = layout;
    // The code that ends a thread finds what to free through the thread pointer, but which thread
    // is ending through a local variable.
    // SAFETY: the block is lent to the thread that runs this, which uses no thread-local here.
    let exit_on_block = || unsafe {
        // Key tables are freed only if this is set.
        *at(pointer, glibc.keys_used) = true;
        // This alone is freed through that variable.
        if let Some(state) = *getrandom_state {
            ptr::swap(at::<usize>(pointer, state), at(thread_pointer(), state));
        }
        set_thread_pointer(pointer);
    };
    helper::beside(glibc.extent.len(), exit_on_block, || ())?;
    // SAFETY: the donor is joinable, and is joined once. With its exit word clear, it has ended in
    // glibc's eyes, which then takes it off its list and frees its dynamic thread-locals.
    unsafe {
        *at(pointer, layout.exit_word.offset) = 0_u32;
        let donor = pointer.wrapping_add_signed(glibc.descriptor.start) as libc::pthread_t;
        // This fails if a user of the block detached itself. The slot then stays glibc's.
        if libc::pthread_join(donor, ptr::null_mut()) == 0 {
            layout.slots.vacate(iter::once(pointer - layout.pointer_offset));
        }
    }
    Ok(())
}
