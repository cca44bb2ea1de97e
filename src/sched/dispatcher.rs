//! The dispatcher: an OS thread's own queue of threads, and the choice of which runs next.
//!
//! Threads switch straight to one another. They come back to the *base*, the OS thread's own
//! stack, only when there is nothing to run or the *fuel*, a number of switches, is used up. Nothing
//! here is shared, so none of it takes an atomic read-modify-write.

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};

use super::control::NO_CARRIER;
use super::life::Remains;
use super::mount::Leaving;
use super::{Control, Feed, Ring, RunQueue, Runnable, Thread, Turn, current, packets};
use crate::stack::{self, Class, Reservation, Stack};
use crate::switch::Sp;
use crate::sys::Critical;
use crate::sys::atomic::AtomicU8;
use crate::tcb::{self, Block};

/// How many thread ids a dispatcher takes from the shared counter at a time.
const ID_BATCH: u64 = 1024;

/// How many unstarted threads may go ahead of the ready ones because of one `yield_now`.
const MAX_OWED: usize = 64;

/// About as many pages as the smallest second-level TLB of a current server holds.
const TLB_ENTRIES: usize = 1024;

/// What other OS threads can see of a dispatcher. Only the dispatcher writes it.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Pulse {
    /// Goes up at every mount and every return to the base.
    pub(crate) switches: AtomicU64,
    /// The id of the mounted thread, or zero.
    pub(crate) running: AtomicU64,
    /// How many threads were ready at the last switch or wake.
    pub(crate) ready: AtomicUsize,
    pub(crate) pinned_parks: AtomicU64,
    /// The kernel's id of the dispatcher's OS thread.
    pub(crate) os_thread: AtomicI32,
}

/// What a carrier has waiting that other OS threads can reach too.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Offers {
    /// Tells a dispatcher when its feed is worth asking. Written under the feed's lock.
    flags: AtomicU8,
    /// Roaming threads that have started. The feed gives these before its other roaming ones.
    pub(crate) ring: Ring,
}

impl Offers {
    const WOKEN: u8 = 1;
    const MOVABLE: u8 = 2;

    #[inline]
    pub(crate) fn set(&self, woken: bool, movable: bool) {
        self.flags
            .store(u8::from(woken) * Self::WOKEN + u8::from(movable) * Self::MOVABLE, Relaxed);
    }

    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.flags.load(Relaxed) != 0
    }

    #[inline]
    pub(crate) fn movable(&self) -> bool {
        self.flags.load(Relaxed) & Self::MOVABLE != 0
    }

    /// Whether another OS thread might find a thread here to run.
    #[inline]
    pub(crate) fn stealable(&self) -> bool {
        self.movable() || !self.ring.is_empty()
    }
}

/// What a carrier's dispatcher has, and one that runs a single `Runnable` has not.
struct Supply {
    feed: Box<dyn Feed>,
    /// Kept here to spare each spawn a virtual call.
    feed_type: TypeId,
    pulse: Arc<Pulse>,
    offers: Arc<Offers>,
}

pub(crate) struct Dispatcher {
    supply: Option<Supply>,
    ready: RunQueue,
    /// Goes before `ready`: a joined child, or the joiner of a thread that has just ended.
    first: Cell<Option<Runnable>>,
    fuel: Cell<u32>,
    /// How many movable threads go before the next ready one.
    owed: Cell<u32>,
    /// What the mounted thread may still spend on calls that did not have to wait.
    pub(super) budget: Cell<i32>,
    pub(super) index: u32,
    /// The thread that is mounted, or is being switched to.
    pub(super) running: Cell<Option<NonNull<Control>>>,
    /// What the thread that is being switched from has left to be done.
    pub(super) leaving: Leaving,
    /// The stack of a thread that is being mounted for the first time, until its first frame owns it.
    pub(super) fresh_stack: Cell<Option<Stack>>,
    pub(super) remains: Cell<Option<Remains>>,
    pub(super) base: Cell<Sp>,
    pub(super) own_thread_pointer: usize,
    stacks: RefCell<stack::Cache>,
    blocks: RefCell<tcb::Cache>,
    pub(super) packets: packets::Cache,
    next_id: Cell<u64>,
    end_of_ids: Cell<u64>,
}

impl Dispatcher {
    /// For the calling OS thread, as carrier number `index`.
    pub(crate) fn new(
        index: usize,
        feed: Box<dyn Feed>,
        pulse: Arc<Pulse>,
        offers: Arc<Offers>,
    ) -> Self {
        // SAFETY: the call has no precondition.
        pulse.os_thread.store(unsafe { libc::syscall(libc::SYS_gettid) } as i32, Relaxed);
        let feed_type: TypeId = (&*feed as &dyn Any).type_id();
        Self {
            supply: Some(Supply { feed, feed_type, pulse, offers }),
            index: index as u32,
            ..Self::bare()
        }
    }

    pub(super) fn bare() -> Self {
        Self {
            supply: None,
            ready: RunQueue::new(),
            first: Cell::new(None),
            fuel: Cell::new(0),
            owed: Cell::new(0),
            budget: Cell::new(0),
            index: NO_CARRIER,
            running: Cell::new(None),
            leaving: Leaving::default(),
            fresh_stack: Cell::new(None),
            remains: Cell::new(None),
            base: Cell::new(Sp::NULL),
            own_thread_pointer: tcb::thread_pointer(),
            stacks: RefCell::new(stack::Cache::new()),
            blocks: RefCell::new(tcb::Cache::new()),
            packets: packets::Cache::default(),
            next_id: Cell::new(0),
            end_of_ids: Cell::new(0),
        }
    }

    /// Makes this the OS thread's dispatcher during `f`.
    pub(crate) fn install<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Restore(*const Dispatcher);

        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: whoever set the earlier one is still in its own call.
                unsafe { current::set_dispatcher(self.0) };
            }
        }

        // SAFETY: `self` is borrowed until the guard has taken it out again.
        let _restore = Restore(unsafe { current::set_dispatcher(self) });
        f()
    }

    #[inline]
    pub(super) fn is_carrier(&self) -> bool {
        self.supply.is_some()
    }

    #[inline]
    pub(crate) fn feed<F: Feed>(&self) -> Option<&F> {
        let supply: &Supply =
            self.supply.as_ref().filter(|supply| supply.feed_type == TypeId::of::<F>())?;
        // SAFETY: the feed has that type.
        Some(unsafe { NonNull::from(&*supply.feed).cast::<F>().as_ref() })
    }

    #[inline]
    pub(crate) fn is_at_base(&self) -> bool {
        self.running.get().is_none()
    }

    /// Whether any thread is waiting for this OS thread.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        let offered = |supply: &Supply| supply.offers.any() || !supply.offers.ring.is_empty();
        self.has_own_work() || self.supply.as_ref().is_some_and(offered)
    }

    /// Whether a thread is waiting here that the feed does not know of.
    #[inline]
    pub(crate) fn has_own_work(&self) -> bool {
        let first: Option<Runnable> = self.first.take();
        let found: bool = first.is_some();
        std::mem::forget(self.first.replace(first));
        found || !self.ready.is_empty()
    }

    #[inline]
    pub(crate) fn ready_len(&self) -> usize {
        self.ready.len()
    }

    /// Queues a thread that may run here. For `Turn::Last` it must be anchored here.
    #[inline]
    pub(crate) fn enqueue(&self, runnable: Runnable, turn: Turn) {
        if turn == Turn::Next {
            if let Some(displaced) = self.first.replace(Some(runnable)) {
                self.requeue(displaced);
            }
            return;
        }
        self.ready.push(runnable);
        if let Some(supply) = &self.supply {
            supply.pulse.ready.store(self.ready.len(), Relaxed);
        }
    }

    /// Puts a thread that this carrier has taken at the back of its queue.
    #[inline]
    pub(super) fn requeue(&self, runnable: Runnable) {
        if runnable.control().is_roaming() {
            runnable.submit_home(Turn::Last);
        } else {
            self.ready.push(runnable);
        }
    }

    /// Takes away the advantage of the thread that would run next, if one has it.
    pub(crate) fn demote_first(&self) -> bool {
        self.first.take().map(|first| self.requeue(first)).is_some()
    }

    /// Takes `thread` out of turn, if it is waiting here for its first mount.
    #[inline]
    pub(super) fn claim(&self, thread: &Thread) -> Option<Runnable> {
        self.supply.as_ref()?.feed.claim(thread)
    }

    /// Lets the threads that are waiting for their first turn have it before the ready ones. A
    /// roaming thread queues behind them anyway, and two that yield would starve the ready ones.
    #[inline]
    pub(super) fn owe_turns(&self, yielder: &Control) {
        if let Some(supply) = self.supply.as_ref().filter(|supply| supply.offers.movable())
            && !yielder.is_roaming()
        {
            self.owed.set(supply.feed.movable().min(MAX_OWED) as u32);
        }
    }

    /// Allows this many switches before the next return to the base.
    #[inline]
    pub(crate) fn refuel(&self, switches: u32) {
        self.fuel.set(switches);
    }

    #[inline]
    pub(crate) fn fuel(&self) -> u32 {
        self.fuel.get()
    }

    /// The thread to switch to, or `None` for the base.
    #[inline(always)]
    pub(super) fn next(&self) -> Option<Runnable> {
        let supply: &Supply = self.supply.as_ref()?;
        self.fuel.set(self.fuel.get().checked_sub(1)?);
        if let Some(first) = self.first.take() {
            return Some(first);
        }
        if supply.offers.any() {
            return self.next_with_feed(supply);
        }
        self.ready.pop().or_else(|| supply.offers.ring.pop())
    }

    /// Whether [`next`](Self::next) is likely to take no lock, and to find a thread that has a stack.
    #[inline(always)]
    pub(super) fn next_is_at_hand(&self) -> bool {
        !self.ready.is_empty() && self.supply.as_ref().is_some_and(|supply| !supply.offers.any())
    }

    /// Prefetches the frames that the first ready thread will return through.
    #[inline]
    pub(crate) fn warm_next(&self) {
        self.ready.warm(1, 0, 640);
    }

    /// In a long queue each stack has left the TLB before its turn comes. Asked for together, the
    /// misses of a whole run overlap.
    #[inline]
    pub(super) fn warm_run(&self) {
        if self.ready.len() > TLB_ENTRIES {
            self.ready.warm(self.fuel() as usize, 0, 1);
            self.ready.warm(self.fuel() as usize, 64, 192);
        }
    }

    /// Ready and movable threads take turns, so that neither kind can starve the other.
    #[inline(never)]
    fn next_with_feed(&self, supply: &Supply) -> Option<Runnable> {
        let owed: u32 = self.owed.get();
        let woken: bool = supply.offers.flags.load(Relaxed) & Offers::WOKEN != 0;
        if (owed > 0 || woken || self.ready.is_empty())
            && let Some(movable) = supply.feed.take(&self.ready, owed > 0)
        {
            self.owed.set(owed.saturating_sub(1));
            return Some(movable);
        }
        self.owed.set(1);
        self.ready.pop()
    }

    /// Shows that the thread with this id, or the base for zero, has its turn.
    #[inline(always)]
    pub(super) fn beat(&self, id: u64) {
        if let Some(pulse) = self.supply.as_ref().map(|supply| &*supply.pulse) {
            pulse.switches.store(pulse.switches.load(Relaxed) + 1, Relaxed);
            pulse.running.store(id, Relaxed);
            pulse.ready.store(self.ready.len(), Relaxed);
        }
    }

    pub(super) fn count_pinned_park(&self) {
        if let Some(supply) = &self.supply {
            supply.pulse.pinned_parks.fetch_add(1, Relaxed);
        }
    }

    /// An id, a stack and perhaps a block for a new thread, from the caller's carrier if it has one.
    #[inline]
    pub(crate) fn provide(
        class: Class,
        roaming: bool,
    ) -> io::Result<(u64, Reservation, Option<Block>)> {
        let _critical = Critical::enter();
        // SAFETY: nothing below parks.
        let Some(this) = unsafe { current::dispatcher().as_ref() }.filter(|this| this.is_carrier())
        else {
            let block: Option<Block> = roaming.then(Block::acquire).transpose()?;
            return Ok((current::new_ids(1), Reservation::new(class)?, block));
        };
        let block: Option<Block> = if roaming { Some(this.acquire_block()?) } else { None };
        let (id, reservation) = this.provide_anchored(class)?;
        Ok((id, reservation, block))
    }

    #[inline]
    pub(crate) fn provide_anchored(&self, class: Class) -> io::Result<(u64, Reservation)> {
        let reservation: Reservation = self.stacks.borrow_mut().reserve(class)?;
        let mut id: u64 = self.next_id.get();
        if id == self.end_of_ids.get() {
            id = current::new_ids(ID_BATCH);
            self.end_of_ids.set(id + ID_BATCH);
        }
        self.next_id.set(id + 1);
        Ok((id, reservation))
    }

    /// Pinned, because making a block waits for an OS thread while the cache is borrowed.
    #[inline(never)]
    fn acquire_block(&self) -> io::Result<Block> {
        super::pinned_quietly(|| self.blocks.borrow_mut().acquire())
    }

    #[inline]
    pub(super) fn take_stack(&self, reservation: Reservation) -> Stack {
        if self.is_carrier() {
            self.stacks.borrow_mut().take(reservation)
        } else {
            reservation.into_stack()
        }
    }

    #[inline]
    pub(super) fn release(&self, reservation: Reservation) {
        self.stacks.borrow_mut().release(reservation);
    }

    #[inline]
    pub(super) fn recycle_remains(&self) {
        // SAFETY: nothing else refers to the cell's contents.
        if unsafe { &*self.remains.as_ptr() }.is_some() {
            self.recycle();
        }
    }

    #[inline(never)]
    fn recycle(&self) {
        if let Some(Remains { stack, block }) = self.remains.take()
            && self.is_carrier()
        {
            self.stacks.borrow_mut().give(stack);
            if let Some(block) = block {
                self.blocks.borrow_mut().give(block);
            }
        }
    }

    pub(crate) fn has_cached_memory(&self) -> bool {
        !(self.stacks.borrow().is_empty()
            && self.blocks.borrow().is_empty()
            && self.packets.is_empty())
    }

    /// Moves cached stacks and blocks to the shared pools, where they can be trimmed.
    pub(crate) fn flush_caches(&self) {
        self.stacks.borrow_mut().flush();
        self.blocks.borrow_mut().flush();
        self.packets.flush();
    }
}
