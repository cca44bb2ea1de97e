//! The check, made once, that blocks work here. It makes one block and watches what glibc does to
//! it, which also finds the few fields that glibc does not describe.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::donor::{self, ExitWord};
use super::glibc::{self, Glibc, differs, errno_offset, refusal, require};
use super::modules::{LIBC_ROOM, Modules};
use super::slots::Slots;
use super::template::Template;
use super::{at, host, register, setxid, thread_pointer};
use crate::stack::os::page_size;
use crate::sys::{self, Mutex, kernel};

/// All that is known about blocks. Offsets are from the thread pointer.
pub(super) struct Layout {
    pub(super) glibc: Glibc,
    /// The donors' slots, and how far into one the thread pointer is.
    pub(super) slots: Slots,
    pub(super) pointer_offset: usize,
    pub(super) modules: Modules,
    pub(super) exit_word: ExitWord,
    /// `tls_dtor_list`, which is null when no thread-local awaits its destructor.
    pub(super) destructor_list: isize,
    /// `getrandom_buf`, since glibc 2.41 and Linux 6.11.
    pub(super) getrandom_state: Option<isize>,
    /// `stackblock`, which `stackblock_size` follows.
    pub(super) stack_bounds: isize,
    /// `tls_state`: the texts that `strerror` and `strsignal` made for unknown numbers.
    pub(super) message_buffers: Vec<isize>,
    /// malloc's cache and arena, which stay with the OS thread. Empty if they were not found.
    pub(super) malloc: Vec<isize>,
    template: OnceLock<Option<Template>>,
}

impl Layout {
    /// The part of a block that is not spare room for modules loaded later.
    pub(super) fn used(&self) -> Range<isize> {
        let parts = self.modules.ranges().chain([self.glibc.rseq.clone()]);
        let join = |a: Range<isize>, b: Range<isize>| a.start.min(b.start)..a.end.max(b.end);
        parts.fold(self.glibc.descriptor.clone(), join)
    }

    /// What blocks are copied from. With `None`, donors make them.
    pub(super) fn template(&self) -> Option<&Template> {
        self.template.get()?.as_ref()
    }
}

static OUTCOME: OnceLock<Result<Layout, String>> = OnceLock::new();

/// Whether this process can have blocks. `Unsupported` gives the cause, and is final. Any other
/// error is a lack of memory or of OS threads, and the next call tries again.
pub(crate) fn support() -> io::Result<()> {
    layout().map(drop)
}

/// The layout, or why there is none. A lack of memory or of threads is not remembered.
pub(super) fn layout() -> io::Result<&'static Layout> {
    let outcome = once(&OUTCOME, || match probe() {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(Err(error.to_string())),
        other => other.map(Ok),
    })?;
    let layout =
        outcome.as_ref().map_err(|why| io::Error::new(io::ErrorKind::Unsupported, &**why))?;
    once(&layout.template, || Template::prove(layout))?;
    Ok(layout)
}

/// Fills `cell` if it is empty. Only one OS thread tries at a time, since a probe changes the
/// process: two would each wrap the other's signal handler.
fn once<T>(cell: &OnceLock<T>, find: impl FnOnce() -> io::Result<T>) -> io::Result<&T> {
    static PROBING: Mutex<()> = Mutex::new(());
    if cell.get().is_none() {
        let _alone = PROBING.lock();
        if cell.get().is_none() {
            let found = find()?;
            cell.get_or_init(|| found);
        }
    }
    Ok(cell.wait())
}

/// The layout, if the check has been made and has passed.
#[inline]
pub(super) fn passed() -> Option<&'static Layout> {
    OUTCOME.get()?.as_ref().ok()
}

/// The layout, for code that has a block in hand.
#[inline]
pub(super) fn checked() -> &'static Layout {
    passed().expect("there is a block, so the check has passed")
}

fn probe() -> io::Result<Layout> {
    if !register::is_writable() {
        return Err(refusal("the CPU or the kernel lacks FSGSBASE, which Linux enables since 5.9"));
    }
    let glibc = Glibc::find()?;
    if glibc.static_align > page_size() {
        let align = glibc.static_align;
        return Err(refusal(&format!(
            "a thread-local is aligned to {align} bytes, more than a page"
        )));
    }
    let slots = donor::slots(&glibc);
    // After a refusal there is no safe way to free the witness's block, so it stays.
    let (pointer, slot, exit_word) = witness(&glibc, &slots).inspect_err(|_| {
        // SAFETY: the key is ours, and the next probe makes another.
        unsafe { libc::pthread_key_delete(glibc.key) };
    })?;
    register::carry(glibc.unused_word, &[]);
    setxid::redirect()?;
    let own_malloc = glibc::own_malloc();
    // SAFETY: the witness has gone, so its block is ours, and is whole once adopted.
    let layout = unsafe {
        // The block borrows the caller's thread id, by which the loader's lock knows its owner.
        // `examine` takes that lock, and a caller in a library's constructor holds it already.
        donor::adopt(&glibc, exit_word, pointer, *at(thread_pointer(), glibc.tid));
        register::on_block(pointer, || examine(glibc, slots, exit_word, slot, own_malloc))
    }?;
    // This frees the witness's arena for the next OS thread. Without it, only that is lost.
    // SAFETY: the block is ours, and the visit is over.
    let _ = unsafe { donor::retire(&layout, pointer) };
    register::carry(layout.glibc.unused_word, &layout.malloc);
    host::watch_forks();
    Ok(layout)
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
    own_malloc: Option<impl Fn()>,
) -> io::Result<Layout> {
    extern "C" fn do_nothing(_: usize) {}
    let (pointer, Glibc { descriptor, extent, .. }) = (thread_pointer(), &glibc);
    // SAFETY: every offset below is that of a word in this thread's block.
    let read = |offset| unsafe { at::<usize>(pointer, offset).read_volatile() };
    // It allocates nothing until it has seen what `action` did. No range is longer than `before`.
    let changed_by = |range: Range<isize>, action: &dyn Fn()| -> Vec<isize> {
        let (offsets, mut before) = (range.step_by(8), [0; 512]);
        before.iter_mut().zip(offsets.clone()).for_each(|(word, offset)| *word = read(offset));
        action();
        let mut changed = [false; 512];
        for (index, offset) in offsets.clone().enumerate() {
            changed[index] = read(offset) != before[index];
        }
        offsets.zip(changed).filter_map(|(offset, changed)| changed.then_some(offset)).collect()
    };

    // This comes before any allocation, when all that is known of libc's thread-locals is `errno`.
    let (errno, room) = (errno_offset() & !7, LIBC_ROOM as isize);
    let near_errno =
        (errno - room).max((extent.start + 7) & !7)..(errno + room).min(extent.end & !7);
    let mut malloc = own_malloc.map_or(Vec::new(), |action| changed_by(near_errno, &action));

    require(glibc::descriptor_offset() == descriptor.start, "find a thread by the thread pointer")?;
    require(flags_keys(&glibc), "note the use of a key after a thread's key tables")?;
    let modules = Modules::scan(&glibc)?;
    malloc.retain(|offset| *offset != errno && modules.libc.contains(offset));
    // One is enough: the arena stays unset if there is no address space for one.
    if malloc.len() > 2 {
        malloc.clear();
    }

    let holding = |value| descriptor.clone().step_by(8).filter(move |&word| read(word) == value);
    let has_size = |&word: &isize| word + 8 < descriptor.end && read(word + 8) == slots.size;
    let stack_bounds = only(holding(slot).filter(has_size))
        .ok_or_else(|| differs("note a thread's stack as an address and a size"))?;

    // SAFETY: nothing on this block is in use. The destructor takes any argument, and is itself an
    // address in this module.
    let added = unsafe {
        let add = || _ = (glibc.add_destructor)(do_nothing, 0, do_nothing as *const c_void);
        // The allocator may have added a destructor by now.
        (glibc.call_destructors)();
        let added = changed_by(modules.libc.clone(), &add);
        (glibc.call_destructors)();
        added
    };
    let destructor_list = only(added.into_iter().filter(|&word| word != errno && read(word) == 0))
        .ok_or_else(|| differs("keep one list of thread-local destructors"))?;

    // SAFETY: the buffer holds the one byte asked for.
    let draw = || unsafe {
        libc::getrandom([0_u8].as_mut_ptr().cast(), 1, libc::GRND_NONBLOCK);
    };
    // `getrandom_buf` is the last field, so only padding follows it.
    let last = descriptor.end - glibc.static_align.clamp(64, 1024) as isize;
    let getrandom_state = only(changed_by(last..descriptor.end, &draw).into_iter());

    // SAFETY: both calls take any number.
    let texts = unsafe { [libc::strerror(-1), libc::strsignal(-1)] };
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
        libc::pthread_setspecific(glibc.key, flag.cast());
        before <= 1 && *flag == 1
    }
}

fn only(mut offsets: impl Iterator<Item = isize>) -> Option<isize> {
    offsets.next().filter(|_| offsets.next().is_none())
}
