//! The header: what a thread is, apart from its stack and its thread-locals.
//!
//! A thread's *owner* is whoever has its [`Runnable`]: a run queue, a waker, or the thread itself
//! while it runs. Who may touch what:
//!
//! 1. The atomics, `ended`, and the fields that are not cells: anyone with a reference.
//! 2. The `registry` links: whoever holds the lock around that registry.
//! 3. The `queue` links of a Pinned thread: a notifier that has a hold on the state word.
//! 4. Every other cell: the owner. An inspector may read `frozen`, `root`, `waiting` and `top`
//!    while it has a hold on the state word, and anybody `thread_pointer` once the thread's
//!    `pthread_t` or id has been given out.
//!
//! A started thread keeps one reference to itself until it ends, so its owner needs none.

use std::alloc::System;
use std::cell::Cell;
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::task::Waker;

use allocator_api2::SliceExt;

use super::body::Vtable;
use super::custom::Custom;
use super::kernel_state::KernelState;
use super::state::{Owed, State, StateWord};
use super::wait::{Signal, Wait, WaitQueue};
use super::{Carrier, Priority, Runnable, Scheduler, Supervisor};
use crate::continuation::chain::{self, Frame};
use crate::stack::{Class, Reservation};
use crate::switch::Sp;
use crate::sys::list::{Linked, Links};
use crate::sys::{self, atomic::AtomicBool};
use crate::tcb::{self, Block};

/// The kinds of list that a thread can be in.
pub(super) const QUEUE: u8 = 0;
pub(super) const REGISTRY: u8 = 1;

/// In `carrier`, for a thread that is not on one of a runtime's carriers.
pub(super) const NO_CARRIER: u32 = u32::MAX;

/// Where a thread may run, and whose thread-locals it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Any carrier may run it, with its own thread-locals.
    Roaming,
    /// It stays on one carrier, with its own thread-locals.
    Anchored,
    /// It is anchored, and uses its carrier's thread-locals.
    Sharing,
    /// It is an OS thread.
    Os,
}

impl Kind {
    pub(crate) fn with_block(roaming: bool) -> Self {
        if roaming { Self::Roaming } else { Self::Anchored }
    }
}

/// Memory from `malloc`, for the reason that [`free_list`](super::free_list) gives.
type Malloced<T> = allocator_api2::boxed::Box<T, System>;

/// What most threads do without.
pub(crate) struct Extras {
    /// Text. Not a `String`, whose layout a debugger could not guess.
    pub(super) name: Option<Malloced<[u8]>>,
    pub(super) custom: Option<Box<Custom>>,
    /// Set for every thread that borrows, unless a runtime runs it.
    pub(crate) supervisor: Option<Arc<dyn Supervisor>>,
}

impl Extras {
    /// `None` if there are none.
    #[inline]
    pub(crate) fn new(
        name: Option<&str>,
        scheduler: Option<Arc<dyn Scheduler>>,
        supervisor: Option<Arc<dyn Supervisor>>,
    ) -> Option<Malloced<Self>> {
        (name.is_some() || scheduler.is_some() || supervisor.is_some()).then(|| {
            let name =
                name.map(|name| SliceExt::to_vec_in(name.as_bytes(), System).into_boxed_slice());
            Malloced::new_in(Self { name, custom: scheduler.map(Custom::new), supervisor }, System)
        })
    }
}

/// All that it takes to make a thread, except its body.
pub(crate) struct Spec {
    pub(crate) id: u64,
    pub(crate) kind: Kind,
    pub(crate) class: Class,
    pub(crate) virtual_pthreads: bool,
    /// `None` for an OS thread.
    pub(crate) stack: Option<Reservation>,
    /// `None` for a sharing thread or an OS thread.
    pub(crate) block: Option<tcb::Reservation>,
    pub(crate) spawned_at: &'static Location<'static>,
    pub(crate) extras: Option<Malloced<Extras>>,
}

impl Spec {
    /// With the default class, and with no stack, block or extras.
    #[track_caller]
    pub(super) fn bare(id: u64, kind: Kind) -> Self {
        let (class, spawned_at) = (Class::THREAD, Location::caller());
        let (stack, block, extras) = (None, None, None);
        Self { id, kind, class, virtual_pthreads: false, stack, block, spawned_at, extras }
    }
}

/// The fields that a switch or a wake touches come first, and share a cache line.
#[repr(C)]
pub(crate) struct Header {
    pub(crate) state: StateWord,
    pub(super) carrier: AtomicU32,
    /// Null until the first mount.
    pub(super) frozen: Cell<Sp>,
    queue: Links<Self>,
    /// Says which workers may run the thread, so that a wake needs one comparison. It is the address
    /// of an anchored thread's carrier or a roaming thread's scheduler, and otherwise zero.
    pub(super) affinity: Cell<usize>,
    /// That of the thread's block, or zero if it has none or has yet to [move in](super::identity::move_in).
    pub(super) thread_pointer: Cell<usize>,
    /// The outermost frame of the thread's chain.
    pub(super) root: Cell<*const Frame>,
    pub(crate) id: u64,
    pub(crate) kernel: KernelState,
    /// What the thread is waiting for, while it is Parked or Pinned.
    pub(super) waiting: Cell<*const Wait<'static>>,
    /// The top of the chain during that wait. It may be null if that is the root.
    pub(super) top: Cell<*const Frame>,

    pub(super) references: AtomicU32,
    /// The epoch of the inbox that the thread is in, when it got there.
    pub(super) queued_in: Cell<u32>,
    /// Whether a carrier has been chosen for this unstarted thread already.
    pub(super) placed: Cell<bool>,
    pub(crate) kind: Kind,
    /// Set by the thread when it has its outcome, and by its handle when that is dropped.
    /// Whichever comes second drops the outcome.
    pub(super) half_done: AtomicBool,
    pub(super) class: Class,
    has_block: bool,
    pub(super) block_reservation: Cell<Option<tcb::Reservation>>,
    /// Whether its calls of `pthread_create` start virtual threads.
    pub(crate) virtual_pthreads: bool,
    /// Whether a `pthread_join` or `pthread_detach` may take the thread's joiner.
    #[cfg(feature = "intercept")]
    pub(super) is_joinable: AtomicBool,
    /// The address of the inbox from which a joiner may claim this unstarted thread, or zero.
    /// Written under that inbox's lock.
    pub(super) claimable_from: AtomicUsize,
    /// The carrier in whose registry the thread is. Set once, before the thread first runs.
    pub(super) home: Cell<Option<NonNull<Carrier>>>,
    pub(super) registry: Links<Self>,
    pub(super) reservation: Cell<Option<Reservation>>,
    pub(super) block: Cell<Option<Block>>,
    /// The joiner that has claimed the thread. It waits until this is notified, not in `ended`.
    pub(super) claimant: Cell<Option<NonNull<Signal>>>,
    /// Joiners wait here, and an awaiting task leaves its waker.
    pub(super) ended: WaitQueue<Option<Waker>>,
    pub(super) vtable: &'static Vtable,
    pub(crate) spawned_at: &'static Location<'static>,
    pub(super) extras: Option<Malloced<Extras>>,
}

impl Linked<QUEUE> for Header {
    #[inline(always)]
    fn links(&self) -> &Links<Self> {
        &self.queue
    }
}

impl Linked<REGISTRY> for Header {
    #[inline(always)]
    fn links(&self) -> &Links<Self> {
        &self.registry
    }
}

impl Header {
    /// Starts with two references: the thread's own, and its maker's.
    #[inline(always)]
    pub(super) fn new(spec: Spec, vtable: &'static Vtable) -> Self {
        Self {
            state: StateWord::new(State::New),
            carrier: AtomicU32::new(NO_CARRIER),
            frozen: Cell::new(Sp::NULL),
            queue: Links::new(),
            affinity: Cell::new(0),
            thread_pointer: Cell::new(0),
            root: Cell::new(ptr::null()),
            id: spec.id,
            kernel: KernelState::new(spec.kind != Kind::Os),
            waiting: Cell::new(ptr::null()),
            top: Cell::new(ptr::null()),
            references: AtomicU32::new(2),
            queued_in: Cell::new(0),
            placed: Cell::new(false),
            kind: spec.kind,
            half_done: AtomicBool::new(false),
            class: spec.class,
            has_block: spec.block.is_some(),
            block_reservation: Cell::new(spec.block),
            virtual_pthreads: spec.virtual_pthreads,
            #[cfg(feature = "intercept")]
            is_joinable: AtomicBool::new(false),
            claimable_from: AtomicUsize::new(0),
            home: Cell::new(None),
            registry: Links::new(),
            reservation: Cell::new(spec.stack),
            block: Cell::new(None),
            claimant: Cell::new(None),
            ended: WaitQueue::new(None),
            vtable,
            spawned_at: spec.spawned_at,
            extras: spec.extras,
        }
    }

    #[inline]
    pub(crate) fn is_virtual(&self) -> bool {
        self.kind != Kind::Os
    }

    #[inline]
    pub(crate) fn is_roaming(&self) -> bool {
        self.kind == Kind::Roaming
    }

    /// Whether it has thread-locals of its own, or will have when it starts.
    #[inline]
    pub(crate) fn has_block(&self) -> bool {
        self.has_block
    }

    /// Whether the thread has yet to be mounted. Only its owner may ask.
    #[inline]
    pub(super) fn is_fresh(&self) -> bool {
        self.frozen.get() == Sp::NULL
    }

    pub(crate) fn name(&self) -> Option<&str> {
        str::from_utf8(self.extras.as_ref()?.name.as_deref()?).ok()
    }

    #[inline]
    pub(crate) fn scheduler(&self) -> Option<&Arc<dyn Scheduler>> {
        Some(&self.custom()?.scheduler)
    }

    #[inline]
    pub(crate) fn supervisor(&self) -> Option<&Arc<dyn Supervisor>> {
        self.extras.as_ref()?.supervisor.as_ref()
    }

    /// The carrier that mounted the thread last.
    pub(crate) fn last_carrier(&self) -> Option<usize> {
        Some(self.carrier.load(Relaxed)).filter(|&index| index != NO_CARRIER).map(|i| i as usize)
    }

    /// `None` for a thread that has not started, or that parkway did not start. Only the owner may
    /// ask.
    #[inline]
    pub(super) fn home(&self) -> Option<&Carrier> {
        // SAFETY: a scheduler does not stop while a thread is in one of its registries.
        self.home.get().map(|home| unsafe { home.as_ref() })
    }

    /// Where the innermost pin was made, if the thread is pinned. Only the thread itself may ask.
    #[inline]
    pub(super) fn pinned_at(&self) -> Option<&'static Location<'static>> {
        // SAFETY: the chain is this thread's, and does not change during the call.
        unsafe { chain::pin_between(chain::top(), self.root.get()) }
    }

    /// Whether a park would free a carrier. Only the thread itself may ask.
    #[inline]
    pub(crate) fn can_unmount(&self) -> bool {
        !self.kernel.stays() && self.pinned_at().is_none()
    }

    /// Whether the thread is in no pin, mark or continuation. Only the thread itself may ask.
    #[inline]
    pub(super) fn is_at_root(&self) -> bool {
        chain::top() == self.root.get()
    }

    /// Does what a transition of this thread's state word said is owed.
    ///
    /// # Safety
    /// `owed` came from the state word of `thread`, and is paid once.
    #[inline]
    pub(super) unsafe fn settle(thread: NonNull<Self>, owed: Owed) {
        match owed {
            Owed::Nothing => {}
            // SAFETY: the transition has made the caller the owner.
            Owed::Submit => unsafe { Runnable::from_raw(thread) }.submit(Priority::Normal),
            // The word is the first field. The thread may be gone by now, which does no harm.
            Owed::Unblock => sys::futex_wake(thread.as_ptr().cast()),
        }
    }
}
