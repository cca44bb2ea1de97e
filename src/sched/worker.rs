//! A worker: what one OS thread keeps to itself while it runs threads.
//!
//! Threads switch straight to one another. They come back to the *base*, the OS thread's own stack,
//! only when there is nothing to run, or the *fuel*, a number of switches, is used up and the round
//! has no time left for more. Nothing here is shared, so none of it takes an atomic
//! read-modify-write.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::carrier::Progress;
use super::current::{self, Mounted};
use super::free_list::FreeLists;
use super::header::NO_CARRIER;
use super::inbox::Lines;
use super::mount::Switch;
use super::run_queue::RunQueue;
use super::{Carrier, Sched};
use crate::driver::Poller;
use crate::stack::{self, Class, Reservation, Stack};
use crate::sys::{self, Deadline};
use crate::tcb::{self, Block};

/// How many thread ids a worker takes from the shared counter at a time.
const ID_BATCH: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The carrier's own OS thread. Only it fills the ring, and runs anchored threads.
    Carrier,
    /// It stands in for a stalled carrier, and runs its roaming threads.
    Spare,
    /// A user's OS thread, which runs one thread for a custom scheduler. It has no fuel.
    Guest,
    /// It has been left to the one thread that is mounted, and exits after it. It has no fuel.
    Retired,
}

/// Where a worker shows its progress: to the monitor until it retires, and then to nobody.
pub(super) struct Shown<'a> {
    present: Cell<NonNull<Progress>>,
    unwatched: &'a Progress,
}

impl Shown<'_> {
    pub(super) fn withdraw(&self) {
        self.unwatched.os_thread.store(self.os_thread.swap(0, Relaxed), Relaxed);
        self.present.set(self.unwatched.into());
    }
}

impl Deref for Shown<'_> {
    type Target = Progress;

    #[inline(always)]
    fn deref(&self) -> &Progress {
        // SAFETY: it is one of two references that outlive the worker.
        unsafe { self.present.get().as_ref() }
    }
}

pub(crate) struct Worker<'a> {
    pub(crate) sched: &'a Sched,
    pub(super) carrier: &'a Carrier,
    pub(super) progress: Shown<'a>,
    pub(super) role: Cell<Role>,
    /// The carrier's number, as `Thread::carrier` gives it.
    pub(super) index: u32,
    pub(super) queue: RunQueue,
    pub(super) switch: Switch,
    pub(super) fuel: Cell<u32>,
    /// Until then, running out of fuel need not end the round.
    pub(super) refuels_until: Cell<Deadline>,
    /// What the mounted thread may still spend on calls that did not have to wait.
    pub(super) budget: Cell<i32>,
    /// What the last thread to end could not free while it was using it.
    left_stack: Cell<Option<Stack>>,
    left_block: Cell<Option<Block>>,
    stacks: RefCell<stack::Cache>,
    blocks: RefCell<tcb::Cache>,
    pub(super) free_lists: FreeLists,
    next_id: Cell<u64>,
    end_of_ids: Cell<u64>,
}

impl<'a> Worker<'a> {
    /// Makes the calling OS thread a worker for carrier number `index` during `f`.
    pub(super) fn with<R>(
        (sched, index): (&'a Sched, usize),
        role: Role,
        progress: &'a Progress,
        f: impl FnOnce(&Worker<'_>) -> R,
    ) -> R {
        let unwatched = &Progress::default();
        let worker = Worker {
            sched,
            carrier: &sched.carriers[index],
            progress: Shown { present: Cell::new(progress.into()), unwatched },
            role: Cell::new(role),
            index: if role == Role::Guest { NO_CARRIER } else { index as u32 },
            queue: RunQueue::new(),
            switch: Switch::new(),
            fuel: Cell::new(0),
            refuels_until: Cell::new(Deadline::PAST),
            budget: Cell::new(0),
            left_stack: Cell::new(None),
            left_block: Cell::new(None),
            stacks: RefCell::new(stack::Cache::new()),
            blocks: RefCell::new(tcb::Cache::new()),
            free_lists: FreeLists::default(),
            next_id: Cell::new(0),
            end_of_ids: Cell::new(0),
        };
        let before = Mounted::get();
        // SAFETY: the worker stays in place until it has been taken out again. Only a fault in the
        // runtime could unwind `f`, and that ends the process.
        unsafe {
            Mounted { worker: ptr::from_ref(&worker).cast(), ..before }.set();
            let result = sys::abort_on_panic("the scheduler panicked", || f(&worker));
            before.set();
            result
        }
    }

    #[inline(always)]
    pub(super) fn role(&self) -> Role {
        self.role.get()
    }

    /// The runtime that this is a worker of. A guest has none.
    pub(crate) fn runtime(&self) -> Option<Arc<Sched>> {
        (self.role() != Role::Guest).then(|| self.carrier.sched())
    }

    #[inline]
    pub(crate) fn poller(&self) -> &Arc<Poller> {
        &self.carrier.poller
    }

    /// Whether this is the OS thread of `carrier`, and no spare works for it.
    #[inline]
    pub(super) fn is_alone_on(&self, carrier: &Carrier) -> bool {
        ptr::eq(self.carrier, carrier) && self.role() == Role::Carrier && !carrier.stall.is_set()
    }

    /// The lines of the inbox that this worker may run.
    #[inline]
    pub(super) fn lines(&self) -> Lines {
        if self.role() == Role::Carrier { Lines::ALL } else { Lines::ROAMING }
    }

    /// Shows that the thread with this id, or the base for zero, has begun to run.
    #[inline(always)]
    pub(super) fn publish_progress(&self, id: u64) {
        let progress = &*self.progress;
        progress.switches.store(progress.switches.load(Relaxed) + 1, Relaxed);
        progress.running.store(id, Relaxed);
        progress.anchored.store(self.queue.anchored.len(), Relaxed);
    }

    /// Makes the next switch go to the base.
    pub(crate) fn run_out_of_fuel(&self) {
        self.fuel.set(0);
        self.refuels_until.set(Deadline::PAST);
    }

    /// An id, and the right to a stack and perhaps a block, for a child, from the caches of the caller's worker.
    /// `None` if that is not one of a runtime's, or if something has run out.
    #[inline]
    pub(crate) fn provide(
        stack_size: Option<usize>,
        with_block: bool,
    ) -> Option<(u64, Reservation, Option<tcb::Reservation>)> {
        current::with_worker(|this| {
            let class = stack_size.map_or(Ok(this.sched.config.stack), Class::for_size).ok()?;
            matches!(this.role(), Role::Carrier | Role::Spare).then_some(())?;
            let reserve = || {
                let block =
                    with_block.then(|| this.blocks.borrow_mut().reserve()).transpose().ok()?;
                Some((this.stacks.borrow_mut().reserve(class).ok()?, block))
            };
            let Some((reservation, block)) = reserve() else {
                // The caller tries again at the pools, where what this worker holds may be enough.
                this.leave_stack_behind(None);
                this.leave_block_behind(None);
                this.flush_caches();
                return None;
            };
            let mut id = this.next_id.get();
            if id == this.end_of_ids.get() {
                id = current::new_ids(ID_BATCH);
                this.end_of_ids.set(id + ID_BATCH);
            }
            this.next_id.set(id + 1);
            Some((id, reservation, block))
        })?
    }

    /// A block from the caller's worker, if it has one.
    pub(super) fn redeem(reservation: tcb::Reservation) -> Block {
        let mut reservation = Some(reservation);
        let taken = current::with_worker(|this| reservation.take().map(|it| this.take_block(it)));
        taken.flatten().or_else(|| Some(reservation?.into_block())).expect("one has had it")
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn take_block(&self, reservation: tcb::Reservation) -> Block {
        match self.role() {
            Role::Guest => reservation.into_block(),
            _ => self.blocks.borrow_mut().take(reservation),
        }
    }

    /// A guest leaves its caches empty, since it is gone after one thread.
    #[inline]
    pub(super) fn take_stack(&self, reservation: Reservation) -> Stack {
        match self.left_stack.take() {
            Some(warm) if warm.class() == reservation.class() => {
                self.release(reservation);
                warm
            }
            _ if self.role() == Role::Guest => reservation.into_stack(),
            other => {
                self.left_stack.set(other);
                self.stacks.borrow_mut().take(reservation)
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn release(&self, reservation: Reservation) {
        self.stacks.borrow_mut().release(reservation);
    }

    /// Recycles the stack that the last thread to end has left, and keeps `stack` in its place.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn leave_stack_behind(&self, stack: Option<Stack>) {
        if let Some(earlier) = self.left_stack.replace(stack) {
            self.stacks.borrow_mut().give(earlier);
        }
    }

    /// The same for a block. The thread that runs next must not wipe it, which can call `free`: that
    /// thread may be parked inside an allocator that replaces it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn leave_block_behind(&self, block: Option<Block>) {
        if let Some(earlier) = self.left_block.replace(block) {
            self.blocks.borrow_mut().give(earlier);
        }
    }

    pub(super) fn has_cached_memory(&self) -> bool {
        !(self.stacks.borrow().is_empty()
            && self.blocks.borrow().is_empty()
            && self.free_lists.is_empty())
    }

    /// Moves cached stacks and blocks to the shared pools, where they can be trimmed.
    pub(super) fn flush_caches(&self) {
        self.stacks.borrow_mut().flush();
        self.blocks.borrow_mut().flush();
        self.free_lists.flush();
    }
}
