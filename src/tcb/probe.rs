//! The check, made once, that blocks work here. It makes one block and watches what glibc does to
//! it, which also finds the few fields that glibc does not describe.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock};
use std::{io, ptr};

use super::donor::{self, ExitWord};
use super::glibc::{Glibc, Refusal};
use super::modules::Modules;
use super::slots::Slots;
use super::{at, register, setxid, thread_pointer};
use crate::sys::{Backoff, kernel};

/// All that is known about blocks. Offsets are from the thread pointer.
pub(super) struct Layout {
    pub(super) glibc: Glibc,
    pub(super) slots: Slots,
    pub(super) modules: Modules,
    pub(super) exit_word: ExitWord,
    /// `tls_dtor_list`, which is null when no thread-local awaits its destructor.
    pub(super) destructor_list: isize,
    /// `getrandom_buf`, since glibc 2.41 and Linux 6.11.
    pub(super) getrandom_state: Option<isize>,
    /// `stackblock`, which `stackblock_size` follows.
    pub(super) stack_bounds: isize,
    /// Below this, a fresh block holds nothing that a wipe does not restore.
    pub(super) lowest_used: isize,
}

static OUTCOME: OnceLock<Result<Layout, Refusal>> = OnceLock::new();

/// Whether this process can have blocks. `Unsupported` gives the cause, and is final. Any other
/// error is a lack of memory or of OS threads, and the next call tries again.
#[allow(dead_code, reason = "the scheduler is about to use it")]
pub(crate) fn support() -> io::Result<()> {
    layout().map(drop)
}

/// The layout, or why there is none. A lack of memory or of threads is not remembered.
pub(super) fn layout() -> io::Result<&'static Layout> {
    // Two probes at once would each wrap the other's signal handler.
    static PROBING: Mutex<()> = Mutex::new(());
    if OUTCOME.get().is_none() {
        let _alone = PROBING.lock();
        if OUTCOME.get().is_none() {
            let outcome = probe()?;
            OUTCOME.get_or_init(|| outcome);
        }
    }
    OUTCOME.wait().as_ref().map_err(|reason| {
        io::Error::new(
            io::ErrorKind::Unsupported,
            format!("roaming threads are not available: {reason}"),
        )
    })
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
    let (glibc, slots) = match Glibc::find().and_then(|glibc| Ok((Slots::new(&glibc)?, glibc))) {
        Ok((slots, glibc)) => (glibc, slots),
        Err(refusal) => return Ok(Err(refusal)),
    };
    let tid = AtomicU32::new(0);
    let witness = Witness::run(&glibc, &slots, &tid)?;
    let (pointer, exit_word) = (witness.pointer, witness.exit_word(&slots));
    // SAFETY: the witness was a donor and has gone, and `exit_word` has checked its block. That
    // block is never used again: with a refusal, there would be no safe way to free it.
    Ok(exit_word.and_then(|exit_word| unsafe { examine(glibc, slots, exit_word, pointer) }))
}

/// A donor that says what it saw just before it vanished.
struct Witness<'a> {
    glibc: &'a Glibc,
    pointer: usize,
    tid: &'a AtomicU32,
    descriptor: Vec<u32>,
}

impl<'a> Witness<'a> {
    fn run(glibc: &'a Glibc, slots: &Slots, tid: &'a AtomicU32) -> io::Result<Self> {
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
        donor::without_signals(|| donor::start(glibc, slots, testify, shared.cast()))?;
        let process = std::process::id() as usize;
        let mut backoff = Backoff::default();
        loop {
            let tid = tid.load(Acquire) as usize;
            // SAFETY: signal 0 is not sent; the call only says whether the thread exists.
            let status = unsafe { kernel::syscall(libc::SYS_tgkill, [process, tid, 0, 0, 0, 0]) };
            if tid != 0 && status != 0 {
                return Ok(witness);
            }
            backoff.snooze();
        }
    }

    /// Checks the descriptor, and finds the word of it that the kernel cleared.
    fn exit_word(&self, slots: &Slots) -> Result<ExitWord, Refusal> {
        let Self { glibc, pointer, .. } = *self;
        let before = |offset: isize| self.descriptor[(offset - glibc.descriptor) as usize / 4];
        require(
            slots.around(pointer).contains(&pointer.wrapping_add_signed(glibc.descriptor)),
            "place a thread's descriptor beside its thread-locals",
        )?;
        require(before(glibc.tid) == self.tid.load(Relaxed), "keep a thread's id where it says")?;
        // SAFETY: the offsets are within the descriptor, whose thread has gone.
        let (cleared, robust) = unsafe {
            let rseq = glibc.rseq.map_or(0..0, |start| start..start + 32);
            let cleared = descriptor(glibc).step_by(4).filter(|&offset| {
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

/// Runs on the witness's block, and sees that the libc there is the one expected.
///
/// # Safety
/// As for [`donor::adopt`].
unsafe fn examine(
    glibc: Glibc,
    slots: Slots,
    exit_word: ExitWord,
    pointer: usize,
) -> Result<Layout, Refusal> {
    let mut found = None;
    // SAFETY: the block is ours, and whole once adopted.
    unsafe {
        donor::adopt(&glibc, &slots, exit_word, pointer);
        register::visit(pointer, &mut || found = Some(look_around(&glibc, &slots)));
    }
    let (modules, destructor_list, getrandom_state) = found.expect("the visit has run")?;
    let lowest_used = modules.lowest().min(glibc.descriptor).min(glibc.rseq.unwrap_or(0));
    let given = [slots.around(pointer).start, slots.stack_size];
    let pairs = (glibc.descriptor..descriptor(&glibc).end - 8).step_by(8);
    // SAFETY: each pair of words is within the descriptor.
    let stack_bounds =
        only(pairs.filter(|&offset| unsafe { *at::<[usize; 2]>(pointer, offset) } == given))
            .ok_or_else(|| differs("note a thread's stack as an address and a size"))?;
    setxid::redirect(&glibc)?;
    Ok(Layout {
        glibc,
        slots,
        modules,
        exit_word,
        destructor_list,
        getrandom_state,
        stack_bounds,
        lowest_used,
    })
}

fn look_around(glibc: &Glibc, slots: &Slots) -> Result<(Modules, isize, Option<isize>), Refusal> {
    extern "C" fn do_nothing(_: usize) {}
    let pointer = thread_pointer();
    let null_words = |range: Range<isize>| -> Vec<isize> {
        // SAFETY: both ranges given below are parts of this thread's block.
        range.step_by(8).filter(|&offset| unsafe { *at::<usize>(pointer, offset) } == 0).collect()
    };
    // The null words of `range` that `action` sets.
    let set_by = |range: Range<isize>, action: &dyn Fn()| {
        let mut words = null_words(range);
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
    let modules = Modules::survey(glibc, slots.around(pointer))?;

    // The allocator may have added a destructor by now.
    // SAFETY: nothing on this block is in use.
    unsafe { (glibc.call_destructors)() };
    // SAFETY: the destructor takes any argument, and is itself an address in this module.
    let added = set_by(modules.libc(), &|| unsafe {
        (glibc.add_destructor)(do_nothing, 0, do_nothing as *const c_void);
    });
    // SAFETY: nothing on this block is in use.
    unsafe { (glibc.call_destructors)() };
    let null_again = null_words(modules.libc());
    let destructor_list = only(added.into_iter().filter(|offset| null_again.contains(offset)))
        .ok_or_else(|| differs("keep one list of thread-local destructors"))?;

    // SAFETY: the buffer holds the one byte asked for.
    let getrandom_state = set_by(descriptor(glibc), &|| unsafe {
        libc::getrandom([0_u8].as_mut_ptr().cast(), 1, libc::GRND_NONBLOCK);
    });
    // `getrandom_buf` is the last field, so only padding follows it.
    let last = descriptor(glibc).end - glibc.static_align.max(64) as isize;
    Ok((
        modules,
        destructor_list,
        only(getrandom_state.into_iter().filter(|&offset| offset >= last)),
    ))
}

/// Whether giving a key a value sets the flag that [`Glibc::keys_used`] names.
fn flags_keys(glibc: &Glibc) -> bool {
    let flag = at::<u8>(thread_pointer(), glibc.keys_used());
    let mut key = 0;
    // SAFETY: the flag is within this thread's descriptor, and the key is ours.
    unsafe {
        if libc::pthread_key_create(&mut key, None) != 0 {
            return false;
        }
        let before = *flag;
        libc::pthread_setspecific(key, flag.cast());
        libc::pthread_key_delete(key);
        (before, *flag) == (0, 1)
    }
}

fn descriptor(glibc: &Glibc) -> Range<isize> {
    glibc.descriptor..glibc.descriptor + glibc.descriptor_size as isize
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
