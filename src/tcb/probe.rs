//! The check, made once, that blocks work here. It makes one block and watches what glibc does to
//! it, which also finds the few fields that glibc does not describe.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock};
use std::{io, ptr};

use super::donor::{self, ExitWord};
use super::glibc::{self, Glibc, Refusal};
use super::modules::{LIBC_ROOM, Modules};
use super::slots::{self, Slots};
use super::template::Template;
use super::{at, host, register, setxid, thread_pointer};
use crate::sys::{Backoff, kernel};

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
    /// Whether malloc's cache and arena were found, and so stay with the OS thread.
    pub(super) carries_malloc: bool,
    template: OnceLock<Option<Template>>,
}

impl Layout {
    /// The part of a block that is not spare room for modules loaded later.
    pub(super) fn used(&self) -> Range<isize> {
        let parts = self.modules.ranges().chain([self.glibc.rseq_range()]);
        let join = |a: Range<isize>, b: Range<isize>| a.start.min(b.start)..a.end.max(b.end);
        parts.fold(self.glibc.descriptor_range(), join)
    }

    /// What blocks are copied from. With `None`, donors make them.
    pub(super) fn template(&self) -> Option<&Template> {
        self.template.get()?.as_ref()
    }
}

static OUTCOME: OnceLock<Result<Layout, Refusal>> = OnceLock::new();

/// Whether this process can have blocks. `Unsupported` gives the cause, and is final. Any other
/// error is a lack of memory or of OS threads, and the next call tries again.
pub(crate) fn support() -> io::Result<()> {
    layout().map(drop)
}

/// The layout, or why there is none. A lack of memory or of threads is not remembered.
pub(super) fn layout() -> io::Result<&'static Layout> {
    let outcome = once(&OUTCOME, probe)?.as_ref();
    let layout = outcome.map_err(|reason| {
        let message = format!("threads cannot have their own thread-locals here: {reason}");
        io::Error::new(io::ErrorKind::Unsupported, message)
    })?;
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

/// The layout, for code that has a block in hand.
#[inline]
pub(super) fn checked() -> &'static Layout {
    match OUTCOME.get() {
        Some(Ok(layout)) => layout,
        _ => unreachable!("there is a block, so the check has passed"),
    }
}

fn probe() -> io::Result<Result<Layout, Refusal>> {
    if !register::is_writable() {
        return Ok(Err(
            "the CPU or the kernel lacks FSGSBASE, which Linux enables since 5.9".into()
        ));
    }
    let glibc = match Glibc::find() {
        Ok(glibc) => glibc,
        Err(refusal) => return Ok(Err(refusal)),
    };
    if glibc.static_align > slots::page_size() {
        let align = glibc.static_align;
        return Ok(Err(format!("a thread-local is aligned to {align} bytes, more than a page")));
    }
    let (slots, tid) = (donor::slots(&glibc), AtomicU32::new(0));
    let (witness, slot) = Witness::run(&glibc, &slots, &tid).inspect_err(|_| {
        // SAFETY: the key is ours, and the next probe makes another.
        unsafe { libc::pthread_key_delete(glibc.key) };
    })?;
    let (pointer, exit_word) = (witness.pointer, witness.exit_word(slot..slot + slots.size));
    // SAFETY: the witness was a donor and has gone, and `exit_word` has checked its block. With a
    // refusal there is no safe way to free that block, so it stays.
    Ok(exit_word.and_then(|exit_word| unsafe { examine(glibc, slots, exit_word, slot, pointer) }))
}

/// A donor that says what it saw just before it vanished.
struct Witness<'a> {
    glibc: &'a Glibc,
    pointer: usize,
    tid: &'a AtomicU32,
    descriptor: Vec<u32>,
}

impl<'a> Witness<'a> {
    /// Also returns the address of its slot.
    fn run(glibc: &'a Glibc, slots: &Slots, tid: &'a AtomicU32) -> io::Result<(Self, usize)> {
        extern "C" fn testify(witness: *mut c_void) -> *mut c_void {
            // SAFETY: `run` leaves the witness alone until this thread has gone, and has made room
            // for the descriptor.
            unsafe {
                let witness = &mut *witness.cast::<Witness<'_>>();
                witness.pointer = thread_pointer();
                let own = at::<u32>(witness.pointer, witness.glibc.descriptor);
                ptr::copy(own, witness.descriptor.as_mut_ptr(), witness.descriptor.len());
                let Witness { glibc, tid, .. } = *witness;
                // Release pairs with the load in `run`.
                tid.store(kernel::syscall(libc::SYS_gettid, [0; 6]) as u32, Release);
                donor::vanish(glibc)
            }
        }
        let mut witness =
            Self { glibc, pointer: 0, tid, descriptor: vec![0; glibc.descriptor_size / 4] };
        let shared = &raw mut witness;
        let (_, slot, _) = donor::start_donor(glibc, slots, testify, shared.cast())?;
        let process = std::process::id() as usize;
        let mut backoff = Backoff::default();
        loop {
            let tid = tid.load(Acquire) as usize;
            // SAFETY: signal 0 is not sent; the call only says whether the thread exists.
            let status = unsafe { kernel::syscall(libc::SYS_tgkill, [process, tid, 0, 0, 0, 0]) };
            if tid != 0 && status != 0 {
                return Ok((witness, slot));
            }
            backoff.snooze();
        }
    }

    /// Checks the descriptor, and finds the word of it that the kernel cleared.
    fn exit_word(&self, slot: Range<usize>) -> Result<ExitWord, Refusal> {
        let Self { glibc, pointer, .. } = *self;
        let before = |offset: isize| self.descriptor[(offset - glibc.descriptor) as usize / 4];
        let ends = [glibc.extent().start, glibc.extent().end - 1];
        require(
            ends.iter().all(|&end| slot.contains(&pointer.wrapping_add_signed(end))),
            "place a thread's descriptor and thread-locals in its stack",
        )?;
        let rseq = glibc.rseq_range();
        require(
            glibc.extent().start <= rseq.start && rseq.end <= glibc.extent().end,
            "keep a thread's rseq area in its block",
        )?;
        let unused = [0, 4].map(|half| before(glibc.unused_word() + half));
        require(unused == [0; 2], "leave a word of a thread's header unused")?;
        require(before(glibc.tid) == self.tid.load(Relaxed), "keep a thread's id where it says")?;
        // SAFETY: the offsets are within the descriptor, whose thread has gone.
        let (cleared, robust) = unsafe {
            let cleared = glibc.descriptor_range().step_by(4).filter(|&offset| {
                !rseq.contains(&offset) && before(offset) != 0 && *at::<u32>(pointer, offset) == 0
            });
            (only(cleared), at::<usize>(pointer, glibc.robust_list()))
        };
        // SAFETY: as above. An empty list is a head that points to itself, both ways.
        let empty = unsafe { [*robust, *robust.sub(1)] } == [robust.addr(); 2];
        require(empty, "keep a thread's robust mutexes after its id")?;
        let offset =
            cleared.ok_or_else(|| differs("have the kernel clear one word at a thread's exit"))?;
        Ok(ExitWord { offset, while_alive: before(offset) })
    }
}

/// Runs on the witness's block, sees that the libc there is the one expected, and retires it.
///
/// # Safety
/// The witness has gone, and its block, at `pointer` in `slot`, is the caller's.
unsafe fn examine(
    glibc: Glibc,
    slots: Slots,
    exit_word: ExitWord,
    slot: usize,
    pointer: usize,
) -> Result<Layout, Refusal> {
    let descriptor = glibc.descriptor_range();
    let pairs = (descriptor.start..descriptor.end - 8).step_by(8);
    // SAFETY: each pair of words is within the descriptor.
    let holds_slot =
        |&offset: &isize| unsafe { *at::<[usize; 2]>(pointer, offset) } == [slot, slots.size];
    let stack_bounds = only(pairs.filter(holds_slot))
        .ok_or_else(|| differs("note a thread's stack as an address and a size"))?;
    register::carry(glibc.unused_word(), &[]);
    setxid::redirect()?;

    let (own_malloc, mut found) = (glibc::own_malloc(), None);
    // SAFETY: the block is ours, and whole once adopted. No slot has the id below the first.
    unsafe {
        donor::adopt(&glibc, exit_word, pointer, glibc.first_id - 1);
        register::visit(pointer, &mut || {
            let malloc = own_malloc.as_ref().map(|action| changed_near_errno(&glibc, action));
            found = Some((malloc.unwrap_or_default(), look_around(&glibc)));
        });
    }
    let (mut malloc, found) = found.expect("the visit has run");
    let Found { modules, destructor_list, getrandom_state, message_buffers } = found?;
    malloc.retain(|offset| modules.libc().contains(offset));
    let layout = Layout {
        glibc,
        slots,
        pointer_offset: pointer - slot,
        modules,
        exit_word,
        destructor_list,
        getrandom_state,
        stack_bounds,
        message_buffers,
        // The arena stays unset if there is no address space for one.
        carries_malloc: matches!(malloc.len(), 1 | 2),
        template: OnceLock::new(),
    };
    // This frees the witness's arena for the next OS thread. Without it, only that is lost.
    // SAFETY: the block is ours, and the visit is over.
    let _ = unsafe { donor::retire(&layout, pointer) };
    if layout.carries_malloc {
        register::carry(layout.glibc.unused_word(), &malloc);
    }
    host::watch_forks();
    Ok(layout)
}

/// The words of this block that `action` changes, among those that could be libc's thread-locals.
/// It allocates nothing before `action` has run.
fn changed_near_errno(glibc: &Glibc, action: impl Fn()) -> Vec<isize> {
    const WORDS: usize = 2 * LIBC_ROOM / 8;
    let pointer = thread_pointer();
    // SAFETY: the call only computes an address.
    let errno = unsafe { libc::__errno_location() }.addr().wrapping_sub(pointer) as isize & !7;
    let offset = |index: usize| errno - LIBC_ROOM as isize + 8 * index as isize;
    let read = || -> [Option<usize>; WORDS] {
        std::array::from_fn(|index| {
            let wanted = offset(index) != errno && glibc.extent().contains(&offset(index));
            // SAFETY: the word is in this thread's block.
            wanted.then(|| unsafe { at::<usize>(pointer, offset(index)).read_volatile() })
        })
    };
    let (before, (), after) = (read(), action(), read());
    (0..WORDS).filter(|&index| before[index] != after[index]).map(offset).collect()
}

/// The fields of [`Layout`] that are found by running on a block.
struct Found {
    modules: Modules,
    destructor_list: isize,
    getrandom_state: Option<isize>,
    message_buffers: Vec<isize>,
}

fn look_around(glibc: &Glibc) -> Result<Found, Refusal> {
    extern "C" fn do_nothing(_: usize) {}
    let (pointer, descriptor) = (thread_pointer(), glibc.descriptor_range());
    let holding = |range: Range<isize>, value: usize| -> Vec<isize> {
        // SAFETY: the ranges given below are parts of this thread's block.
        range
            .step_by(8)
            .filter(|&offset| unsafe { *at::<usize>(pointer, offset) } == value)
            .collect()
    };
    // The null words of `range` that `action` sets.
    let set_by = |range: Range<isize>, action: &dyn Fn()| {
        let mut words = holding(range, 0);
        action();
        // SAFETY: as above.
        words.retain(|&offset| unsafe { *at::<usize>(pointer, offset) } != 0);
        words
    };

    // SAFETY: `pthread_self` has no precondition.
    let this = unsafe { libc::pthread_self() } as usize;
    require(
        this == pointer.wrapping_add_signed(glibc.descriptor),
        "find a thread by the thread pointer",
    )?;
    require(flags_keys(glibc), "note the use of a key after a thread's key tables")?;
    let modules = Modules::survey(glibc)?;

    // The allocator may have added a destructor by now.
    // SAFETY: nothing on this block is in use.
    unsafe { (glibc.call_destructors)() };
    // SAFETY: the destructor takes any argument, and is itself an address in this module.
    let added = set_by(modules.libc(), &|| unsafe {
        (glibc.add_destructor)(do_nothing, 0, do_nothing as *const c_void);
    });
    // SAFETY: nothing on this block is in use.
    unsafe { (glibc.call_destructors)() };
    let null_again = holding(modules.libc(), 0);
    let destructor_list = only(added.into_iter().filter(|offset| null_again.contains(offset)))
        .ok_or_else(|| differs("keep one list of thread-local destructors"))?;

    // SAFETY: the buffer holds the one byte asked for.
    let getrandom_state = set_by(descriptor.clone(), &|| unsafe {
        libc::getrandom([0_u8].as_mut_ptr().cast(), 1, libc::GRND_NONBLOCK);
    });
    // `getrandom_buf` is the last field, so only padding follows it.
    let last = descriptor.end - glibc.static_align.max(64) as isize;
    let getrandom_state = only(getrandom_state.into_iter().filter(|&offset| offset >= last));

    // SAFETY: both calls take any number.
    let texts = unsafe { [libc::strerror(-1), libc::strsignal(-1)] };
    let buffer =
        |text: &*mut libc::c_char| only(holding(descriptor.clone(), text.addr()).into_iter());
    let message_buffers = texts.iter().filter_map(buffer).collect();
    Ok(Found { modules, destructor_list, getrandom_state, message_buffers })
}

/// Whether giving a key a value sets the flag that [`Glibc::keys_used`] names.
fn flags_keys(glibc: &Glibc) -> bool {
    let flag = at::<u8>(thread_pointer(), glibc.keys_used());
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

pub(super) fn require(holds: bool, habit: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(differs(habit)) }
}

pub(super) fn differs(habit: &str) -> Refusal {
    format!("this glibc does not {habit}")
}
