//! The check that glibc's blocks work. It makes one block and watches what glibc does to it, which
//! also finds the few fields that glibc does not describe.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, ptr};

use super::donor::{self, ExitWord};
use super::fields::{self, Glibc, errno_offset};
use super::modules::Modules;
use super::symbols::Symbols;
use super::{Layout, REPORTED_GUARD, setxid};
use crate::sys::{self, kernel};
use crate::tcb::probe::{differs, require, require_alignment};
use crate::tcb::slots::Slots;
use crate::tcb::{at, register, thread_pointer};

unsafe extern "C" {
    fn __cxa_thread_atexit_impl(
        run: extern "C" fn(usize),
        with: usize,
        module: *const c_void,
    ) -> c_int;
    fn strerror_l(number: c_int, locale: libc::locale_t) -> *mut c_char;
}

pub(super) fn probe() -> io::Result<Layout> {
    let symbols = Symbols::open()?;
    let glibc = Glibc::find(&symbols)?;
    require_alignment(glibc.static_align)?;
    let slots = donor::slots(&glibc);
    // After a refusal there is no safe way to free the witness's block, so it stays.
    let (pointer, slot, exit_word) = witness(&glibc, &slots)?;
    register::prepare(glibc.unused_word)?;
    setxid::redirect()?;
    let (own_malloc, mut copies) = (symbols.own_malloc(), [(); 3].map(|()| Snapshot::new(&glibc)));
    // SAFETY: the witness has gone, so its block is ours, and is whole once adopted.
    let layout = unsafe {
        // The block borrows the caller's thread id, by which the loader's lock knows its owner.
        // `examine` takes that lock, and a caller in a library's constructor holds it already.
        donor::adopt(&glibc, exit_word, pointer, *at(thread_pointer(), glibc.tid));
        register::on_block(pointer, || {
            examine(glibc, slots, exit_word, slot, own_malloc, &mut copies)
        })
    }?;
    // This frees the witness's arena for the next OS thread. Without it, only that is lost.
    // SAFETY: the block is ours, and the visit is over.
    let _ = unsafe { donor::retire(&layout, pointer) };
    Ok(layout)
}

/// A copy of the words of a block. Taking it allocates nothing, and so changes nothing.
struct Snapshot {
    start: isize,
    words: Box<[usize]>,
}

impl Snapshot {
    fn new(glibc: &Glibc) -> Self {
        let start = (glibc.extent.start + 7) & !7;
        Self { start, words: vec![0; (glibc.extent.end - start) as usize / 8].into() }
    }

    /// Copies the block that the caller is on.
    fn take(&mut self) {
        for (word, offset) in self.words.iter_mut().zip((self.start..).step_by(8)) {
            // SAFETY: every thread's block has this extent.
            *word = unsafe { at::<usize>(thread_pointer(), offset).read_volatile() };
        }
    }

    fn get(&self, offset: isize) -> usize {
        self.words[(offset - self.start) as usize / 8]
    }
}

/// Runs the *witness*, a donor that copies its descriptor just before it vanishes, and checks its
/// block. Returns its thread pointer, its slot's address and the word that the kernel cleared.
fn witness(glibc: &Glibc, slots: &Slots) -> io::Result<(usize, usize, ExitWord)> {
    let offsets = glibc.descriptor.clone().step_by(4);
    let copy: Vec<_> = offsets.clone().map(|_| AtomicU32::new(0)).collect();
    let (process, tid) = (std::process::id() as usize, AtomicU32::new(0));
    let testify = || {
        for (word, offset) in copy.iter().zip(offsets.clone()) {
            // SAFETY: the word is in this thread's descriptor.
            word.store(unsafe { at::<u32>(thread_pointer(), offset).read_volatile() }, Relaxed);
        }
        // Release pairs with the load below.
        tid.store(sys::thread::id() as u32, Release);
    };
    // SAFETY: signal 0 is not sent; the call only says whether the thread exists.
    let exists =
        |tid| unsafe { kernel::syscall(libc::SYS_tgkill, [process, tid, 0, 0, 0, 0]) } == 0;
    let has_gone = || matches!(tid.load(Acquire), tid @ 1.. if !exists(tid as usize));
    // SAFETY: `testify` uses only the descriptor, and the wait lasts until the witness has gone.
    let (pointer, slot, _) =
        unsafe { donor::donate(glibc, slots, testify, |_| donor::spin_until(has_gone)) }?;

    let before = |offset: isize| copy[(offset - glibc.descriptor.start) as usize / 4].load(Relaxed);
    let Glibc { extent, rseq, .. } = glibc;
    let in_slot = |offset| slot.contains(&pointer.wrapping_add_signed(offset));
    let in_stack = in_slot(extent.start) && in_slot(extent.end - 1);
    require(in_stack, "place a thread's descriptor and thread-locals in its stack")?;
    let has_rseq = extent.start <= rseq.start && rseq.end <= extent.end;
    require(has_rseq, "keep a thread's rseq area in its block")?;
    let unused = [0, 4].map(|half| before(glibc.unused_word + half));
    require(unused == [0; 2], "leave a word of a thread's header unused")?;
    require(before(glibc.tid) == tid.load(Relaxed), "keep a thread's id where it says")?;
    let robust = at::<usize>(pointer, glibc.robust_list);
    // SAFETY: both words are in the descriptor. An empty list points to its head, both ways.
    let is_empty = unsafe { [*robust, *robust.sub(1)] } == [robust.addr(); 2];
    require(is_empty, "keep a thread's robust mutexes after its id")?;
    // SAFETY: the offsets are within the descriptor, whose thread has gone.
    let is_zero = |offset| unsafe { *at::<u32>(pointer, offset) } == 0;
    let cleared =
        offsets.filter(|&word| !rseq.contains(&word) && before(word) != 0 && is_zero(word));
    let offset = only(cleared)
        .ok_or_else(|| differs("have the kernel clear one word at a thread's exit"))?;
    Ok((pointer, slot.start, ExitWord { offset, while_alive: before(offset) }))
}

/// Sees that the libc on the witness's block is the one expected.
///
/// # Safety
/// The caller is on that block, which is in `slot` and has not been used.
unsafe fn examine(
    glibc: Glibc,
    slots: Slots,
    exit_word: ExitWord,
    slot: usize,
    own_malloc: Option<impl Fn() -> bool>,
    [fresh, before, after]: &mut [Snapshot; 3],
) -> io::Result<Layout> {
    extern "C" fn do_nothing(_: usize) {}
    fresh.take();
    let (pointer, Glibc { descriptor, .. }) = (thread_pointer(), &glibc);
    // SAFETY: every offset below is that of a word in this thread's block.
    let read = |offset| unsafe { at::<usize>(pointer, offset).read_volatile() };
    let errno = errno_offset() & !7;
    // It allocates nothing until it has seen what `action` did.
    let mut changed_by = |words: &mut dyn Iterator<Item = isize>, action: &mut dyn FnMut()| {
        before.take();
        action();
        after.take();
        words
            .filter(|&word| word != errno && before.get(word) != after.get(word))
            .collect::<Vec<_>>()
    };

    // This comes before any other allocation.
    let mut has_allocated = false;
    let mut allocate = || has_allocated = own_malloc.as_ref().is_some_and(|allocate| allocate());
    let mut malloc = changed_by(&mut glibc.local_words(), &mut allocate);

    require(
        fields::descriptor_offset() == descriptor.start,
        "find a thread by the thread pointer",
    )?;
    require(flags_keys(&glibc), "note the use of a key after a thread's key tables")?;
    let modules = Modules::scan(&glibc, |word| fresh.get(word), &malloc)?;
    malloc.retain(|word| modules.kept.contains(word));
    // There may be fewer: the arena stays unset if there is no address space for one, and valgrind's
    // malloc has neither.
    let malloc = (has_allocated && malloc.len() <= 2).then_some(malloc);

    let words = descriptor.clone().step_by(8).chain(modules.kept.iter().copied());
    let holding = |value| words.clone().filter(move |&word| read(word) == value);
    let has_size = |&word: &isize| word + 8 < descriptor.end && read(word + 8) == slots.size;
    let stack_bounds = only(holding(slot).filter(has_size))
        .ok_or_else(|| differs("note a thread's stack as an address and a size"))?;
    if cfg!(target_feature = "crt-static") {
        let guard = stack_bounds + REPORTED_GUARD;
        // SAFETY: the word is in this thread's descriptor, and is not in use.
        let holds = guard < descriptor.end && read(guard) == 0 && unsafe { reports_guard(guard) };
        require(holds, "note the size of a thread's guard after its stack")?;
    }

    // SAFETY: nothing on this block is in use. The destructor takes any argument, and is itself an
    // address in this module.
    let added = unsafe {
        let mut add = || _ = __cxa_thread_atexit_impl(do_nothing, 0, do_nothing as *const c_void);
        // The allocator may have added a destructor by now.
        (glibc.call_destructors)();
        let mut libcs =
            glibc.local_words().filter(|word| glibc.is_static || modules.kept.contains(word));
        let added = changed_by(&mut libcs, &mut add);
        (glibc.call_destructors)();
        added
    };
    let destructor_list = only(added.into_iter().filter(|&word| read(word) == 0))
        .ok_or_else(|| differs("keep one list of thread-local destructors"))?;

    // SAFETY: the buffer holds the one byte asked for.
    let mut draw = || unsafe {
        libc::getrandom([0_u8].as_mut_ptr().cast(), 1, libc::GRND_NONBLOCK);
    };
    // `getrandom_buf` is the last field, so only padding follows it.
    let last = descriptor.end - glibc.static_align.clamp(64, 1024) as isize;
    let getrandom_state =
        only(changed_by(&mut (last..descriptor.end).step_by(8), &mut draw).into_iter());

    // SAFETY: both calls take any number.
    let texts = unsafe { [strerror_l(-1, libc::uselocale(ptr::null_mut())), libc::strsignal(-1)] };
    let message_buffers = texts.iter().filter_map(|text| only(holding(text.addr()))).collect();
    Ok(Layout {
        glibc,
        slots,
        pointer_offset: pointer - slot,
        modules,
        exit_word,
        destructor_list,
        getrandom_state,
        stack_bounds,
        message_buffers,
        malloc,
        template: OnceLock::new(),
    })
}

/// Whether `pthread_getattr_np` gives the word at `offset` as the size of the caller's guard.
///
/// # Safety
/// The word is in this thread's descriptor, and is zero.
unsafe fn reports_guard(offset: isize) -> bool {
    const SIZE: usize = 1 << 16;
    let (word, mut reported) = (at::<usize>(thread_pointer(), offset), 0);
    // SAFETY: the caller's promise. The attributes are read only if they have been filled.
    unsafe {
        let mut attributes = std::mem::zeroed();
        word.write_volatile(SIZE);
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getguardsize(&attributes, &mut reported);
            libc::pthread_attr_destroy(&mut attributes);
        }
        word.write_volatile(0);
    }
    reported == SIZE
}

/// Whether giving a key a value sets the flag that [`Glibc::keys_used`] names.
fn flags_keys(glibc: &Glibc) -> bool {
    let flag = at::<u8>(thread_pointer(), glibc.keys_used);
    // SAFETY: the flag is within this thread's descriptor, and the key is ours. An allocator may
    // have set the flag already.
    unsafe {
        let before = *flag;
        if before == 1 {
            *flag = 0;
        }
        libc::pthread_setspecific(glibc.key.number, flag.cast());
        before <= 1 && *flag == 1
    }
}

fn only(mut offsets: impl Iterator<Item = isize>) -> Option<isize> {
    offsets.next().filter(|_| offsets.next().is_none())
}
