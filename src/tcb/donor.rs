//! Making and retiring blocks. glibc does both itself, for an OS thread that lives a moment.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::{io, ptr};

use nix::sys::signal::{SigSet, SigmaskHow};

use super::glibc::Glibc;
use super::probe::{self, Layout};
use super::slots::Slots;
use super::{at, set_thread_pointer, thread_pointer};
use crate::sys::{Backoff, kernel};

/// Bits of `cancelhandling`, from `nptl/descr.h`.
const EXITING: u32 = 1 << 4;
const SETXID: u32 = 1 << 6;

/// `RSEQ_CPU_ID_REGISTRATION_FAILED`, and where it goes in `struct rseq`.
const NO_RSEQ: i32 = -2;
const RSEQ_CPU_ID: isize = 4;

/// The cast lets this compile for musl too, where the type is a pointer.
const NO_THREAD: libc::pthread_t = 0 as libc::pthread_t;

type Routine = extern "C" fn(*mut c_void) -> *mut c_void;

/// Makes between one and `count` blocks, and passes each one's thread pointer to `made`.
pub(super) fn make(
    layout: &'static Layout,
    count: usize,
    mut made: impl FnMut(usize),
) -> io::Result<()> {
    extern "C" fn donate(glibc: *mut c_void) -> *mut c_void {
        // SAFETY: `make` passes a `&'static Glibc`, and this thread has done nothing else.
        unsafe { vanish(&*glibc.cast()) }
    }
    let Layout { glibc, slots, .. } = layout;
    let mut donors = Vec::with_capacity(count);
    let started = without_signals(|| {
        (0..count).try_for_each(|_| {
            start(glibc, slots, donate, ptr::from_ref(glibc).cast_mut().cast())
                .map(|pointer| donors.push(pointer))
        })
    });
    for &pointer in &donors {
        // SAFETY: once its donor has gone, the block is ours. The pages below what its modules
        // use hold the donor's frames, and spare room, which the wipe fills again if need be.
        unsafe {
            await_exit(AtomicU32::from_ptr(at(pointer, layout.exit_word.offset)));
            adopt(glibc, slots, layout.exit_word, pointer);
            slots.discard_below(pointer.wrapping_add_signed(layout.lowest_used));
            layout.modules.wipe(glibc, pointer);
        }
        made(pointer);
    }
    if donors.is_empty() { started } else { Ok(()) }
}

/// Starts `routine` as a donor. Returns its thread pointer.
pub(super) fn start(
    glibc: &Glibc,
    slots: &Slots,
    routine: Routine,
    argument: *mut c_void,
) -> io::Result<usize> {
    let explain = |error: io::Error, limits| {
        io::Error::new(
            error.kind(),
            format!("cannot make a roaming thread's block ({limits}): {error}"),
        )
    };
    let slot =
        slots.take().map_err(|error| explain(error, "see RLIMIT_AS and vm.max_map_count"))?;
    let mut attributes = MaybeUninit::uninit();
    let mut thread: libc::pthread_t = NO_THREAD;
    // SAFETY: the attributes are initialised first, and the slot is ours to run a thread on.
    let status = unsafe {
        libc::pthread_attr_init(attributes.as_mut_ptr());
        let mut status =
            libc::pthread_attr_setstack(attributes.as_mut_ptr(), at(slot, 0), slots.stack_size);
        if status == 0 {
            status = libc::pthread_create(&mut thread, attributes.as_ptr(), routine, argument);
        }
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        status
    };
    if status != 0 {
        // SAFETY: glibc keeps nothing of a thread that it could not start.
        unsafe { slots.vacate(slot) };
        let limits = "it takes an OS thread for a moment; see RLIMIT_NPROC and pids.max";
        return Err(explain(io::Error::from_raw_os_error(status), limits));
    }
    Ok((thread as usize).wrapping_add_signed(-glibc.descriptor))
}

/// Runs `body` so that the threads it starts take none of the program's signals.
pub(super) fn without_signals<T>(body: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let result = body();
    mask.thread_set_mask().expect("the mask was in force before");
    result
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
        let arguments =
            [word.as_ptr() as usize, libc::FUTEX_WAIT as usize, value as usize, 0, 0, 0];
        // SAFETY: the kernel only reads `word`.
        unsafe { kernel::syscall(libc::SYS_futex, arguments) };
    }
}

/// The word of a descriptor that the kernel clears when its thread has gone: the thread id up to
/// glibc 2.42, and `joinstate` since.
#[derive(Clone, Copy)]
pub(super) struct ExitWord {
    pub(super) offset: isize,
    pub(super) while_alive: u32,
}

/// Makes a dead donor's block look like that of a living thread.
///
/// # Safety
/// `pointer` must be the thread pointer of a donor that has gone.
pub(super) unsafe fn adopt(glibc: &Glibc, slots: &Slots, exit_word: ExitWord, pointer: usize) {
    // SAFETY: these fields are in the block, which nothing else uses.
    unsafe {
        *at(pointer, exit_word.offset) = exit_word.while_alive;
        *at(pointer, glibc.tid) = slots.thread_id(pointer);
        // The kernel no longer updates this area, so its users must ask for the CPU another way.
        if let Some(rseq) = glibc.rseq {
            *at(pointer, rseq + RSEQ_CPU_ID) = NO_RSEQ;
        }
    }
}

/// Frees a block and all that libc keeps in it, such as malloc's cache. On an error, the block is
/// as it was.
///
/// # Safety
/// The block must be the caller's and wiped. It is gone on success.
pub(super) unsafe fn retire(layout: &Layout, pointer: usize) -> io::Result<()> {
    /// The code that glibc runs after this finds what to free through the thread pointer, but
    /// which thread is ending through a local variable.
    extern "C" fn exit_on(block: *mut c_void) -> *mut c_void {
        let (block, own) = (block.addr(), thread_pointer());
        // SAFETY: the block is lent to this thread, and this function uses no thread-local.
        unsafe {
            let layout = probe::checked();
            // Key tables are freed only if this is set.
            *at(block, layout.glibc.keys_used()) = true;
            // This alone is freed through that variable.
            if let Some(state) = layout.getrandom_state {
                ptr::swap(at::<usize>(block, state), at(own, state));
            }
            set_thread_pointer(block);
        }
        ptr::null_mut()
    }
    let mut heir: libc::pthread_t = NO_THREAD;
    without_signals(|| {
        // SAFETY: `exit_on` gets what it expects, and the block is not touched until it has ended.
        match unsafe { libc::pthread_create(&mut heir, ptr::null(), exit_on, at(pointer, 0)) } {
            0 => Ok(()),
            status => Err(io::Error::from_raw_os_error(status)),
        }
    })?;
    // SAFETY: both threads are joinable and joined once. With its exit word clear, the donor has
    // ended in glibc's eyes, which then takes it off its list and frees its dynamic thread-locals.
    unsafe {
        libc::pthread_join(heir, ptr::null_mut());
        *at(pointer, layout.exit_word.offset) = 0_u32;
        let donor = pointer.wrapping_add_signed(layout.glibc.descriptor) as libc::pthread_t;
        // This fails if a user of the block detached itself. The slot then stays glibc's.
        if libc::pthread_join(donor, ptr::null_mut()) == 0 {
            layout.slots.vacate(pointer);
        }
    }
    Ok(())
}
