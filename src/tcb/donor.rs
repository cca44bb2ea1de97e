//! Having glibc make and retire a block itself, for an OS thread that lives a moment.
//!
//! The start-up checks get their blocks this way, and so does every thread where copying a template
//! cannot be proved to work.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::{io, iter, ptr};

use nix::sys::signal::{SigSet, SigmaskHow};

use super::glibc::{EXITING, Glibc};
use super::probe::Layout;
use super::slots::{self, Slots};
use super::{at, set_thread_pointer, thread_pointer};
use crate::sys::{Backoff, kernel};

/// A donor runs a few small frames, and at most one signal handler, whose frame can take 12 KiB.
const DONOR_STACK: usize = 24 << 10;

/// The stack of the other OS threads started here, which may run an allocator's destructors.
const HELPER_STACK: usize = 256 << 10;

/// The bit of `cancelhandling` by which `setuid` asks a thread to answer, from `nptl/descr.h`.
const SETXID: u32 = 1 << 6;

/// `RSEQ_CPU_ID_REGISTRATION_FAILED`, and where it goes in `struct rseq`.
const NO_RSEQ: i32 = -2;
const RSEQ_CPU_ID: isize = 4;

type Routine = extern "C" fn(*mut c_void) -> *mut c_void;

/// Slots for donors. glibc builds a block at the top of the stack that it is given.
pub(super) fn slots(glibc: &Glibc) -> Slots {
    // SAFETY: `sysconf` has no precondition.
    let least = unsafe { libc::sysconf(libc::_SC_THREAD_STACK_MIN) } as usize;
    let size = least.max(glibc.extent().len() + glibc.static_align + DONOR_STACK);
    Slots::new(size.next_multiple_of(slots::page_size()), glibc.first_id)
}

/// Makes one block, and returns its thread pointer.
pub(super) fn make(layout: &Layout) -> io::Result<usize> {
    extern "C" fn donate(glibc: *mut c_void) -> *mut c_void {
        // SAFETY: `make` waits for this thread, which has done nothing else.
        unsafe { vanish(&*glibc.cast()) }
    }
    let Layout { glibc, slots, .. } = layout;
    let (pointer, slot, id) =
        start_donor(glibc, slots, donate, ptr::from_ref(glibc).cast_mut().cast())?;
    // SAFETY: once its donor has gone, the block is ours. The pages below it hold the donor's frames.
    unsafe {
        await_exit(AtomicU32::from_ptr(at(pointer, layout.exit_word.offset)));
        adopt(glibc, layout.exit_word, pointer, id);
        slots::discard(slot..pointer.wrapping_add_signed(glibc.extent().start));
    }
    Ok(pointer)
}

/// Starts `routine` on a slot. Returns its thread pointer, the slot's address and the slot's id.
pub(super) fn start_donor(
    glibc: &Glibc,
    slots: &Slots,
    routine: Routine,
    argument: *mut c_void,
) -> io::Result<(usize, usize, u32)> {
    let (slot, id) = slots.take(1)?;
    let thread = start(glibc, Some(slot.clone()), routine, argument)
        // SAFETY: glibc keeps nothing of a thread that it could not start.
        .inspect_err(|_| unsafe { slots.vacate(iter::once(slot.start)) })?;
    Ok(((thread as usize).wrapping_add_signed(-glibc.descriptor), slot.start, id))
}

/// Starts an OS thread that takes none of the program's signals, on `stack` if one is given.
pub(super) fn start(
    glibc: &Glibc,
    stack: Option<Range<usize>>,
    routine: Routine,
    argument: *mut c_void,
) -> io::Result<libc::pthread_t> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes are initialised first, and a stack is a slot that the caller has taken.
    let status = unsafe {
        libc::pthread_attr_init(attributes);
        let mut status = match stack {
            Some(stack) => libc::pthread_attr_setstack(attributes, at(stack.start, 0), stack.len()),
            None => libc::pthread_attr_setstacksize(attributes, glibc.static_size + HELPER_STACK),
        };
        if status == 0 {
            status = libc::pthread_create(thread.as_mut_ptr(), attributes, routine, argument);
        }
        libc::pthread_attr_destroy(attributes);
        status
    };
    mask.thread_set_mask().expect("the mask was in force before");
    if status != 0 {
        let limits = "it takes an OS thread for a moment; see RLIMIT_NPROC, pids.max and RLIMIT_AS";
        return Err(slots::exhausted(io::Error::from_raw_os_error(status), limits));
    }
    // SAFETY: `pthread_create` has succeeded.
    Ok(unsafe { thread.assume_init() })
}

/// Ends this OS thread and leaves its block whole.
///
/// # Safety
/// The thread must be a donor, with nothing on its stack that needs dropping.
pub(super) unsafe fn vanish(glibc: &Glibc) -> ! {
    // SAFETY: the field is this thread's, and glibc only uses it atomically.
    let flags = unsafe { AtomicU32::from_ptr(at(thread_pointer(), glibc.cancel_flags)) };
    // `setuid` waits for an answer from each thread that it has marked, and marks none that is
    // exiting. The bit stays, so that it, `pthread_cancel` and debuggers all pass the block over.
    flags.fetch_or(EXITING, AcqRel);
    let mut backoff = Backoff::default();
    while flags.load(Relaxed) & SETXID != 0 {
        backoff.snooze();
    }
    glibc.thread_count.fetch_sub(1, Relaxed);
    loop {
        // SAFETY: the caller's promise.
        unsafe { kernel::syscall(libc::SYS_exit, [0; 6]) };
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

/// Waits on or wakes a word of glibc's, which loom's atomics cannot stand in for.
pub(super) fn futex(word: &AtomicU32, operation: libc::c_int, value: u32) {
    let arguments = [word.as_ptr() as usize, operation as usize, value as usize, 0, 0, 0];
    // SAFETY: a wait with no timeout only reads `word`, and a wake reads nothing.
    unsafe { kernel::syscall(libc::SYS_futex, arguments) };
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
        if let Some(rseq) = glibc.rseq {
            *at(pointer, rseq + RSEQ_CPU_ID) = NO_RSEQ;
        }
    }
}

/// Frees a donor's block and all that libc keeps in it. On an error, the block is as it was.
///
/// # Safety
/// The block must be the caller's, with no OS thread on it. It is gone on success.
pub(super) unsafe fn retire(layout: &Layout, pointer: usize) -> io::Result<()> {
    /// The code that glibc runs after this finds what to free through the thread pointer, but
    /// which thread is ending through a local variable.
    extern "C" fn exit_on(lent: *mut c_void) -> *mut c_void {
        // SAFETY: the block is lent to this thread, and this function uses no thread-local.
        unsafe {
            let (layout, block) = *lent.cast::<(&Layout, usize)>();
            // Key tables are freed only if this is set.
            *at(block, layout.glibc.keys_used()) = true;
            // This alone is freed through that variable.
            if let Some(state) = layout.getrandom_state {
                ptr::swap(at::<usize>(block, state), at(thread_pointer(), state));
            }
            set_thread_pointer(block);
        }
        ptr::null_mut()
    }
    let mut lent = (layout, pointer);
    let heir = start(&layout.glibc, None, exit_on, (&raw mut lent).cast())?;
    // SAFETY: both threads are joinable and joined once. With its exit word clear, the donor has
    // ended in glibc's eyes, which then takes it off its list and frees its dynamic thread-locals.
    unsafe {
        libc::pthread_join(heir, ptr::null_mut());
        *at(pointer, layout.exit_word.offset) = 0_u32;
        let donor = pointer.wrapping_add_signed(layout.glibc.descriptor) as libc::pthread_t;
        // This fails if a user of the block detached itself. The slot then stays glibc's.
        if libc::pthread_join(donor, ptr::null_mut()) == 0 {
            layout.slots.vacate(iter::once(pointer - layout.pointer_offset));
        }
    }
    Ok(())
}
