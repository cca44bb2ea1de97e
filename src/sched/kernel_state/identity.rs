//! Who a thread is to C: its `pthread_t`, its id and its name, and the way from those to the thread.
//!
//! The first two are its block's. A thread that shares its carrier's thread-locals has no block, and
//! shares these too.

use std::mem;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::record::Record;
use super::{ENDED, Flags};
use crate::sched::current::{self, Me};
use crate::sched::state::{State, Wake};
use crate::sched::{Header, Thread, Worker, os_thread};
use crate::sys::{Backoff, Critical, fork, kernel};
use crate::tcb::{self, Block, Reservation};

/// Tells a user of a block from the link of an idle one.
const IN_USE: usize = 1;

/// A name as the kernel has it, filled up with zeros.
pub(crate) type Name = [u8; 16];

/// Gives `thread` the block that was reserved for it, unless it has that already, and writes it in
/// there. This is left until the first mount, unless somebody needs to know who the thread is.
///
/// # Safety
/// The caller is the thread's owner, and the pointer covers the whole allocation.
#[inline(always)]
pub(in crate::sched) unsafe fn move_in(
    thread: NonNull<Header>,
    redeem: impl FnOnce(Reservation) -> Block,
) {
    // SAFETY: the caller's promise.
    let header = unsafe { thread.as_ref() };
    if let Some(block) = header.block_reservation.take().map(redeem) {
        header.thread_pointer.set(block.thread_pointer());
        mem::forget(header.block.replace(Some(block)));
        set_user(header, thread.as_ptr().expose_provenance() | IN_USE);
    }
}

#[inline(always)]
pub(in crate::sched) fn vacate(thread: &Header) {
    set_user(thread, 0);
}

#[inline(always)]
fn set_user(thread: &Header, user: usize) {
    if let pointer @ 1.. = thread.thread_pointer.get() {
        // SAFETY: the thread still has its block.
        unsafe { tcb::user_word(pointer) }.store(user, Release);
    }
}

/// # Safety
/// `pthread` is valid.
unsafe fn user(pthread: libc::pthread_t) -> Option<NonNull<Header>> {
    // SAFETY: the caller's promise.
    let user = unsafe { tcb::user_word(tcb::block_of(pthread)?) }.load(Acquire);
    NonNull::new(ptr::with_exposed_provenance_mut(user ^ IN_USE)).filter(|_| user & IN_USE != 0)
}

/// The virtual thread whose `pthread_t` this is. One that has ended is found if it
/// [keeps its block](crate::sched::Runnable::keep_block).
///
/// # Safety
/// `pthread` is valid: its thread has not ended, or somebody has a handle to it.
#[cfg(feature = "intercept")]
pub(crate) unsafe fn find(pthread: libc::pthread_t) -> Option<Thread> {
    // SAFETY: the caller's promise.
    unsafe { user(pthread).map(|thread| Thread::cloned_from(thread)) }
}

#[cfg(feature = "intercept")]
impl crate::sched::Runnable {
    /// Gives a new thread its `pthread_t`, which lasts as long as its handles.
    pub(crate) fn keep_block(&self) {
        // SAFETY: the runnable makes the caller the owner.
        unsafe { move_in(self.as_raw(), Worker::redeem) };
        self.header().kernel.set(Flags::KEEPS_BLOCK);
    }
}

#[cfg(feature = "intercept")]
impl Thread {
    /// What `pthread_self` gives in the thread, which keeps its block.
    pub(crate) fn pthread(&self) -> libc::pthread_t {
        tcb::pthread_of(self.header().thread_pointer.get())
    }
}

/// The caller, if it is a virtual thread that has a block, in the process that started it.
#[inline]
pub(crate) fn caller() -> Option<Me> {
    current::virtual_thread().filter(|me| me.has_block() && !fork::forked())
}

impl Header {
    /// The thread's id, for one that has a block and has not given it up.
    fn block_id(&self) -> i32 {
        // SAFETY: the thread has its block.
        let id = unsafe { tcb::id_of(tcb::pthread_of(self.thread_pointer.get())) };
        id.expect("there is a block, so the check has passed")
    }
}

/// The record of `thread`, which has a block, made now if need be. `None` if there is no memory.
///
/// # Safety
/// The caller is the thread's owner, and the pointer covers the whole allocation.
pub(super) unsafe fn enrol(thread: NonNull<Header>) -> Option<&'static Record> {
    // SAFETY: the caller's promise.
    let header = unsafe {
        move_in(thread, Worker::redeem);
        thread.as_ref()
    };
    header.record().filter(|record| !record.thread.load(Relaxed).is_null()).or_else(|| {
        let record = Record::make(header.block_id())?;
        header.kernel.id.store(header.block_id(), Relaxed);
        header.kernel.set(Flags::RECORD);
        record.thread.store(thread.as_ptr(), SeqCst);
        Some(record)
    })
}

impl Me {
    /// As [`enrol`], with the error of a system call.
    pub(super) fn enrolled(&self) -> Result<&'static Record, libc::c_int> {
        // SAFETY: a thread that runs is its own owner.
        unsafe { enrol(self.as_raw()) }.ok_or(libc::ENOMEM)
    }
}

/// The id of the [`caller`].
pub(crate) fn own_id() -> Option<i32> {
    let me = caller()?;
    // Without a record the id is still the thread's own, though it cannot be visited.
    let _ = me.enrolled();
    Some(me.block_id())
}

/// Keeps a virtual thread from ending. A visitor must not wait, since that thread may be spinning.
pub(crate) struct Visit {
    pub(super) thread: NonNull<Header>,
    pub(super) record: &'static Record,
    _presence: Presence,
}

/// One of a record's visitors.
struct Presence(&'static Record, #[allow(dead_code, reason = "it is a guard")] Critical);

impl Presence {
    fn new(record: &'static Record) -> Self {
        let critical = Critical::enter();
        record.visitors.fetch_add(1, SeqCst);
        Self(record, critical)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.visitors.fetch_sub(1, Release);
    }
}

/// The id of the virtual thread whose `pthread_t` this is, which from now on can be
/// [visited](Visit::to) until it ends. `None` for an OS thread.
///
/// # Safety
/// `pthread` is valid: its thread has not ended, or somebody has a handle to it.
pub(crate) unsafe fn id_of(pthread: libc::pthread_t) -> Option<i32> {
    // SAFETY: the caller's promise, by which the header of a block's user is alive.
    unsafe {
        let id = tcb::id_of(pthread).filter(|&id| tcb::is_block_id(id))?;
        if let Some((thread, record)) = user(pthread).zip(Record::make(id))
            && record.thread.load(Relaxed) != thread.as_ptr()
        {
            let (state, _presence) = (&thread.as_ref().kernel, Presence::new(record));
            state.id.store(id, Relaxed);
            state.set(Flags::RECORD);
            if current::virtual_thread().is_none_or(|me| me.as_raw() != thread) {
                kernel::fence_everywhere();
            }
            if state.os_thread.load(SeqCst) != ENDED {
                record.thread.store(thread.as_ptr(), SeqCst);
            }
        }
        Some(id)
    }
}

/// Whether `id` is the caller's own, as a virtual thread.
pub(crate) fn is_caller(id: i32) -> bool {
    tcb::is_block_id(id)
        && current::virtual_thread().is_some_and(|me| me.has_block() && me.block_id() == id)
}

impl Visit {
    /// The error is the kernel's for an id that no thread has. `id` is a block's.
    pub(crate) fn to(id: i32) -> Result<Self, libc::c_int> {
        let record = Record::find(id).filter(|_| !fork::forked()).ok_or(libc::ESRCH)?;
        let _presence = Presence::new(record);
        let thread = NonNull::new(record.thread.load(SeqCst)).ok_or(libc::ESRCH)?;
        Ok(Self { thread, record, _presence })
    }

    pub(super) fn thread(&self) -> &Header {
        // SAFETY: the thread does not end during the visit.
        unsafe { self.thread.as_ref() }
    }

    /// Sets `flag`, and returns the OS thread on which the thread is running, if it is. It does not
    /// leave that during the visit. Otherwise it sees the flag when it next arrives.
    pub(super) fn locate(&self, flag: Flags) -> Option<i32> {
        let state = &self.thread().kernel;
        state.set(flag);
        // The flag says that some visitor's fence is over, and is set only then.
        if !state.has(Flags::FENCED) {
            state.set(Flags::VISITED);
            kernel::fence_everywhere();
            state.set(Flags::FENCED);
        }
        Some(state.os_thread.load(SeqCst)).filter(|&os_thread| os_thread > 0)
    }

    /// Ends the visit, and has a thread that was [located](Self::locate) nowhere arrive soon.
    pub(super) fn rouse(self) {
        // SAFETY: the thread is alive.
        let thread = unsafe { Thread::cloned_from(self.thread) };
        drop(self);
        // A park that began before the first visit may be one that overlooks a stray notice.
        let mut backoff = Backoff::default();
        while thread.state() == State::Parking {
            backoff.snooze();
        }
        thread.wake(Wake::Notice);
    }

    pub(crate) fn name(&self) -> Option<Name> {
        self.record.name().or_else(|| self.thread().name().map(|name| cut_short(name.as_bytes())))
    }

    /// `name` has no zero, and is cut short as the kernel does it.
    pub(crate) fn set_name(&self, name: &[u8]) {
        let mut bytes = cut_short(name);
        bytes[15] = 1;
        self.record.name.iter().zip(bytes).for_each(|(place, byte)| place.store(byte, Release));
    }

    /// The thread's stack. It has none until it first runs.
    pub(crate) fn stack(&self) -> Option<Range<usize>> {
        let thread = self.thread();
        let has_run = !matches!(thread.state.get(), State::New | State::Started | State::Running)
            || thread.kernel.os_thread.load(Acquire) > 0;
        // SAFETY: the root is set once, before either of those, and lasts until the thread ends.
        has_run.then(|| unsafe { (*thread.root.get()).bounds() })
    }
}

pub(crate) fn cut_short(name: &[u8]) -> Name {
    std::array::from_fn(|index| name.get(index).copied().filter(|_| index < 15).unwrap_or(0))
}

/// std gives libc only the first 15 bytes of a name. This notes where the caller's whole one is.
pub(crate) fn note_whole_name() {
    if let Some(Ok(record)) = caller().map(|me| me.enrolled())
        && record.in_std.load(Relaxed).is_null()
        && let Some(in_std) = os_thread::named_by_std()
    {
        record.in_std.store(Box::into_raw(Box::new(in_std)), Release);
    }
}

impl Record {
    fn name(&self) -> Option<Name> {
        let is_set = self.name[15].load(Acquire) != 0;
        is_set.then(|| cut_short(&self.name.each_ref().map(|byte| byte.load(Relaxed))))
    }
}

impl Header {
    /// Calls `f` with the name for reports: the builder's, or else one that was given through libc.
    /// It takes no lock and no memory.
    pub(crate) fn with_name<R>(&self, f: impl FnOnce(Option<&str>) -> R) -> R {
        let visit = self.kernel.has(Flags::RECORD).then(|| Visit::to(self.kernel.id.load(Relaxed)));
        let visit = visit.and_then(Result::ok).filter(|visit| ptr::eq(visit.thread(), self));
        let given = visit.as_ref().and_then(|visit| visit.record.name());
        let short = given.as_ref().and_then(|name| name.split(|&byte| byte == 0).next());
        // SAFETY: the box stays until the last visit is over.
        let in_std = visit
            .as_ref()
            .and_then(|visit| unsafe { visit.record.in_std.load(Acquire).as_ref() }.cloned());
        drop(visit);
        let whole = in_std.as_ref().and_then(std::thread::Thread::name);
        let whole = whole.filter(|whole| given == Some(cut_short(whole.as_bytes())));
        let short = short.and_then(|name| name.utf8_chunks().next()).map(|chunk| chunk.valid());
        f(self.name().or(whole).or(short))
    }
}
