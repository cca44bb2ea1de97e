//! The control block: what a thread is, apart from its stack.
//!
//! Who may touch what:
//!
//! 1. The atomics, `ended`, and the fields that are not cells: anyone with a reference.
//! 2. The `queue` links, `ticket` and `placed`: the holder, which is the queue while it is in one.
//! 3. The `roster` links: whoever holds the lock around that roster.
//! 4. Every other cell: the holder, which is the thread itself while it runs. An inspector may
//!    read `frozen`, `root`, `waiting` and `top` while it has a hold on the state word.
//!
//! A started thread owns one reference to its block until it ends, so a holder needs none.

use std::cell::Cell;
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use super::body::Vtable;
use super::state::{Owed, State, StateWord};
use super::{Dispatcher, Home, Runnable, Scheduler, Supervisor, Turn};
use crate::continuation::chain::{self, Frame};
use crate::sched::wait::{Signal, Wait, WaitQueue};
use crate::stack::{Class, Reservation};
use crate::switch::Sp;
use crate::sys::list::{Linked, Links};
use crate::sys::{self, atomic::AtomicBool};
use crate::tcb::Block;

/// The kinds of list that a thread can be in.
pub(super) const QUEUE: u8 = 0;
pub(super) const ROSTER: u8 = 1;

/// In `carrier`, for a thread that no runtime's carrier has mounted.
pub(super) const NO_CARRIER: u32 = u32::MAX;

/// Where a thread may run, and whose thread-locals it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Any carrier may run it, with its own thread-locals.
    Roaming,
    /// It stays on one carrier, with its own thread-locals.
    Anchored,
    /// It stays on one carrier, and uses that carrier's thread-locals.
    Sharing,
    /// It is an OS thread.
    Os,
}

impl Kind {
    pub(crate) fn with_block(roaming: bool) -> Self {
        if roaming { Self::Roaming } else { Self::Anchored }
    }
}

/// What most threads do without.
#[derive(Default)]
pub(crate) struct Extras {
    /// Not a `String`, whose layout a debugger could not guess.
    pub(crate) name: Option<Box<str>>,
    pub(crate) scheduler: Option<Arc<dyn Scheduler>>,
    /// Set for every thread that borrows, unless a runtime runs it.
    pub(crate) supervisor: Option<Arc<dyn Supervisor>>,
    /// The OS thread on which a custom scheduler first ran an anchored thread.
    pub(crate) anchor: OnceLock<std::thread::ThreadId>,
}

/// All that it takes to make a thread, except its body.
pub(crate) struct Spec {
    pub(crate) id: u64,
    pub(crate) kind: Kind,
    /// `None` for an OS thread.
    pub(crate) stack: Option<Reservation>,
    /// `Some` for a roaming thread.
    pub(crate) block: Option<Block>,
    pub(crate) spawned_at: &'static Location<'static>,
    pub(crate) extras: Option<Box<Extras>>,
}

/// The fields that a switch or a wake touches come first, and share a cache line.
#[repr(C)]
pub(crate) struct Control {
    pub(crate) state: StateWord,
    pub(super) carrier: AtomicU32,
    /// Null until the first mount.
    pub(super) frozen: Cell<Sp>,
    queue: Links<Self>,
    /// The carrier's dispatcher, once an anchored thread has run on one.
    pub(super) anchor: Cell<*const Dispatcher>,
    /// A roaming thread's thread pointer, or zero.
    pub(super) thread_pointer: usize,
    /// The outermost frame of the thread's chain.
    pub(crate) root: Cell<*const Frame>,
    pub(crate) id: u64,
    /// What the thread is waiting for, while it is Parked or Pinned.
    pub(crate) waiting: Cell<*const Wait<'static>>,
    /// The top of the chain during that wait. It may be null if that is the root.
    pub(crate) top: Cell<*const Frame>,

    pub(super) references: AtomicU32,
    /// When the thread joined the queue that it is in, by that queue's count.
    pub(crate) ticket: Cell<u32>,
    /// Whether a carrier has been chosen for this unstarted thread already.
    pub(crate) placed: Cell<bool>,
    pub(crate) kind: Kind,
    /// Set by the thread when it has its outcome, and by its handle when that is dropped.
    /// Whichever comes second drops the outcome.
    pub(super) half_done: AtomicBool,
    pub(super) class: Option<Class>,
    /// Names the queue from which a joiner may claim this unstarted thread, or is zero. Written
    /// under that queue's lock.
    pub(crate) claimable_from: AtomicUsize,
    pub(super) home: Cell<Option<NonNull<dyn Home>>>,
    pub(super) roster: Links<Self>,
    pub(super) reservation: Cell<Option<Reservation>>,
    pub(super) block: Cell<Option<Block>>,
    /// The joiner that took the thread out of turn. It waits until this is notified, not in `ended`.
    pub(super) claimant: Cell<Option<NonNull<Signal>>>,
    /// Joiners wait here, and an awaiting task leaves its waker.
    pub(super) ended: WaitQueue<Option<Waker>>,
    pub(super) vtable: &'static Vtable,
    pub(crate) spawned_at: &'static Location<'static>,
    pub(crate) extras: Option<Box<Extras>>,
}

impl Linked<QUEUE> for Control {
    #[inline(always)]
    fn links(&self) -> &Links<Self> {
        &self.queue
    }
}

impl Linked<ROSTER> for Control {
    #[inline(always)]
    fn links(&self) -> &Links<Self> {
        &self.roster
    }
}

impl Control {
    /// Starts with two references: the thread's own, and its maker's.
    #[inline(always)]
    pub(super) fn new(spec: Spec, vtable: &'static Vtable) -> Self {
        Self {
            state: StateWord::new(if spec.stack.is_some() { State::New } else { State::Running }),
            carrier: AtomicU32::new(NO_CARRIER),
            frozen: Cell::new(Sp::NULL),
            queue: Links::new(),
            anchor: Cell::new(ptr::null()),
            thread_pointer: spec.block.as_ref().map_or(0, Block::thread_pointer),
            root: Cell::new(ptr::null()),
            id: spec.id,
            waiting: Cell::new(ptr::null()),
            top: Cell::new(ptr::null()),
            references: AtomicU32::new(2),
            ticket: Cell::new(0),
            placed: Cell::new(false),
            kind: spec.kind,
            half_done: AtomicBool::new(false),
            class: spec.stack.as_ref().map(Reservation::class),
            claimable_from: AtomicUsize::new(0),
            home: Cell::new(None),
            roster: Links::new(),
            reservation: Cell::new(spec.stack),
            block: Cell::new(spec.block),
            claimant: Cell::new(None),
            ended: WaitQueue::new(None),
            vtable,
            spawned_at: spec.spawned_at,
            extras: spec.extras,
        }
    }

    #[inline]
    pub(crate) fn is_virtual(&self) -> bool {
        self.class.is_some()
    }

    #[inline]
    pub(crate) fn is_roaming(&self) -> bool {
        self.kind == Kind::Roaming
    }

    #[inline]
    pub(crate) fn has_block(&self) -> bool {
        self.thread_pointer != 0
    }

    /// Whether the thread has yet to be mounted. Only its holder may ask.
    #[inline]
    pub(crate) fn is_fresh(&self) -> bool {
        self.frozen.get() == Sp::NULL
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.extras.as_ref()?.name.as_deref()
    }

    #[inline]
    pub(crate) fn scheduler(&self) -> Option<&Arc<dyn Scheduler>> {
        self.extras.as_ref()?.scheduler.as_ref()
    }

    #[inline]
    pub(crate) fn supervisor(&self) -> Option<&Arc<dyn Supervisor>> {
        self.extras.as_ref()?.supervisor.as_ref()
    }

    /// The carrier that mounted the thread last.
    pub(crate) fn last_carrier(&self) -> Option<usize> {
        Some(self.carrier.load(Relaxed)).filter(|&index| index != NO_CARRIER).map(|i| i as usize)
    }

    /// Only the holder may ask.
    #[inline]
    pub(crate) fn has_home(&self) -> bool {
        self.home.get().is_some()
    }

    /// Only the holder of a started thread may ask.
    #[inline]
    pub(crate) fn home(&self) -> &dyn Home {
        // SAFETY: a home outlives its threads, as `Runnable::set_home` requires.
        unsafe { self.home.get().expect("a thread has a home before it is mounted").as_ref() }
    }

    /// Where the innermost pin was made, if the thread is pinned. Only the thread itself may ask.
    #[inline]
    pub(crate) fn pinned_at(&self) -> Option<&'static Location<'static>> {
        // SAFETY: the chain is this thread's, and does not change during the call.
        unsafe { chain::pin_between(chain::top(), self.root.get()) }
    }

    /// Whether a park would free a carrier. Only the thread itself may ask.
    #[inline]
    pub(crate) fn can_unmount(&self) -> bool {
        self.is_virtual() && self.pinned_at().is_none()
    }

    /// Whether the thread is in no pin, mark or continuation. Only the thread itself may ask.
    #[inline]
    pub(crate) fn is_at_root(&self) -> bool {
        chain::top() == self.root.get()
    }

    /// Pays what a transition of this thread's state word said is owed.
    ///
    /// # Safety
    /// `owed` came from the state word of `thread`, and is paid once.
    #[inline]
    pub(crate) unsafe fn settle(thread: NonNull<Self>, owed: Owed) {
        match owed {
            Owed::Nothing => {}
            // SAFETY: the transition has made the caller the holder.
            Owed::Submit => unsafe { Runnable::from_raw(thread) }.submit(Turn::Last),
            // The word is at the start of the block, which may be gone by now.
            Owed::Unblock => sys::futex_wake(thread.as_ptr().cast()),
        }
    }
}
