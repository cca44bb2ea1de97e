//! What the kernel keeps for an OS thread, kept for a virtual one.
//!
//! Most threads have none of it, and pay one test of [`Flags`] as they leave an OS thread and one as
//! they arrive. There are three ways in which a thread has more:
//!
//! | Way | For | Files |
//! |---|---|---|
//! | It is only written down. | the id, the name | `identity`, `record` |
//! | It is *loaded* as the thread arrives, and unloaded as it leaves. | the signal mask and stack, pending signals, floating-point modes, CPU time | `carried`, `mask`, `signals`, `rousing` |
//! | The thread *stays* on its OS thread. | what cannot be undone, or read back | `stay` |
//!
//! Another thread reaches this one's state by a [visit](identity::Visit), which keeps it from ending
//! and from leaving its OS thread. The thread's side of that handshake is a plain store to
//! [`KernelState::os_thread`] and then a load of the flags. The visitor's side is to set a flag,
//! pass [`fence_everywhere`](crate::sys::kernel::fence_everywhere), and load the other. So either the
//! visitor sees that the thread has gone, or the thread sees the flag and waits for the visit to end.

pub(crate) mod carried;
pub(crate) mod identity;
pub(crate) mod mask;
mod record;
mod rousing;
pub(crate) mod signals;
pub(crate) mod stay;

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU16, compiler_fence};

use super::Header;
use record::Record;
pub(super) use rousing::rouse_listed;

/// What a thread has of its own.
#[derive(Clone, Copy)]
pub(crate) struct Flags(u16);

impl Flags {
    /// It has a [`Record`], which it must give up when it ends.
    const RECORD: Self = Self(1);
    /// Its block, and so its `pthread_t`, lasts as long as its header.
    const KEEPS_BLOCK: Self = Self(1 << 1);
    /// A signal has ended the present wait, and is raised when the call has cleared up.
    const SIGNALLED: Self = Self(1 << 2);
    const MASK: Self = Self(1 << 3);
    const SIGNAL_STACK: Self = Self(1 << 4);
    const FLOAT: Self = Self(1 << 5);
    const CLOCK: Self = Self(1 << 6);
    /// It looks for visitors whenever it leaves, and for pending signals whenever it arrives.
    const VISITED: Self = Self(1 << 7);
    /// It has been `VISITED` since before a visitor's fence, so the next visitor needs none.
    const FENCED: Self = Self(1 << 8);
    /// Another thread has asked that it be bound.
    const WANTED: Self = Self(1 << 9);
    /// It has its OS thread for life.
    const BOUND: Self = Self(1 << 10);

    /// The call that was `SIGNALLED` is to be made again after the handler.
    const RESTARTS: Self = Self(1 << 11);

    /// It is on its way to the blocking pool, and would leave a change to its OS thread behind.
    const DEPARTING: Self = Self(1 << 12);

    /// Those that make work at a switch.
    const SWITCHED: Self = Self(!0 << 3 & !Self::DEPARTING.0);
    /// Those that its children get.
    const INHERITED: Self = Self(Self::MASK.0 | Self::FLOAT.0);
    const ANY: Self = Self(!0);
}

/// In `os_thread`, once the thread has no more code to run.
const ENDED: i32 = -1;

/// The part that is in every thread's header.
pub(crate) struct KernelState {
    flags: AtomicU16,
    /// How many reasons the thread has to stay on its OS thread. An OS thread has one from the start.
    stays: Cell<u32>,
    /// The kernel's id of the OS thread that runs this thread's code, or zero, or [`ENDED`].
    os_thread: AtomicI32,
    /// The id of the thread's block, once it has a record.
    id: AtomicI32,
}

impl KernelState {
    #[inline(always)]
    pub(super) fn new(is_virtual: bool) -> Self {
        let (flags, os_thread, id) = Default::default();
        Self { flags, stays: Cell::new(u32::from(!is_virtual)), os_thread, id }
    }

    /// Whether any of `flags` is set.
    #[inline(always)]
    fn has(&self, flags: Flags) -> bool {
        self.flags.load(Acquire) & flags.0 != 0
    }

    /// Returns whether the flag is new.
    fn set(&self, flag: Flags) -> bool {
        !self.has(flag) && self.flags.fetch_or(flag.0, SeqCst) & flag.0 == 0
    }

    /// Returns whether the flag was set.
    #[inline]
    fn take(&self, flag: Flags) -> bool {
        self.has(flag) && self.flags.fetch_and(!flag.0, AcqRel) & flag.0 != 0
    }

    /// Whether the thread's waits block its OS thread. Only the thread itself may ask.
    #[inline(always)]
    pub(super) fn stays(&self) -> bool {
        self.stays.get() != 0
    }

    #[inline(always)]
    pub(super) fn keeps_block(&self) -> bool {
        self.has(Flags::KEEPS_BLOCK)
    }

    #[inline(always)]
    pub(super) fn has_own_mask(&self) -> bool {
        self.has(Flags::MASK)
    }

    /// Whether a child of the thread starts with anything of its parent's.
    #[inline(always)]
    pub(crate) fn is_inherited(&self) -> bool {
        self.has(Flags::INHERITED)
    }

    /// Whether the thread's state is loaded. A signal handler may find it in the middle of a switch,
    /// when its thread-locals still name the worker that it had last.
    fn has_arrived(&self) -> bool {
        self.os_thread.load(Relaxed) > 0
    }

    /// Says that the thread is on this OS thread, or for zero that it is leaving one. Returns whether
    /// the thread must now call [`carried::arrive`] or [`carried::depart`].
    #[inline(always)]
    pub(super) fn publish(&self, os_thread: i32) -> bool {
        self.announce(os_thread, Flags::SWITCHED)
    }

    /// The thread's side of the handshake.
    #[inline(always)]
    fn announce(&self, os_thread: i32, flags: Flags) -> bool {
        // Release pairs with a visitor's load, and publishes the thread's root frame.
        self.os_thread.store(os_thread, Release);
        compiler_fence(SeqCst);
        self.has(flags)
    }
}

impl Header {
    /// The caller is the thread's owner or a visitor.
    fn record(&self) -> Option<&'static Record> {
        self.kernel.has(Flags::RECORD).then(|| Record::find(self.kernel.id.load(Relaxed)))?
    }

    /// Gives up all of it. The caller is the owner, and none of the thread's code will run again.
    #[inline(always)]
    pub(super) fn end_kernel_state(&self) {
        #[cold]
        fn end(thread: &Header, is_mounted: bool) {
            if let Some(record) = thread.record() {
                record.shut();
                if is_mounted {
                    mask::read_back(thread, record);
                    signals::take_back(thread, record);
                    carried::unload(thread, record);
                }
                mask::untrack(thread, record);
                record.clear();
            }
            if is_mounted && (thread.kernel.stays() || thread.kernel.has(Flags::WANTED)) {
                stay::retire();
                if thread.scheduler().is_none() {
                    // SAFETY: no other thread that holds one has been on this OS thread since.
                    unsafe { crate::sys::robust::abandon_all() };
                }
            }
        }

        let is_mounted = self.kernel.has_arrived();
        if self.kernel.announce(ENDED, Flags::ANY) || self.kernel.stays() {
            end(self, is_mounted);
        }
        if !self.kernel.keeps_block() {
            identity::vacate(self);
        }
    }
}
