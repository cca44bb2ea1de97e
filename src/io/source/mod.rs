//! One descriptor's readiness, its waiters, and the pollers that watch it.
//!
//! Readiness is a count of edges in each direction. A thread notes the count, makes its system
//! call, and on `EAGAIN` waits unless the count has moved. Nothing is ever cleared, so threads
//! that share a descriptor cannot erase each other's events.
//!
//! A waiter relies only on the poller of the carrier that it waits on, and so never on another
//! carrier being free. A thread that has moved registers its direction with its new poller and
//! takes it from the old one. Events then wake it where it now runs, so one steal moves a
//! connection for good. Once threads on two pollers have waited in one direction together, as
//! acceptors do, each poller keeps its registration and none is moved to and fro.

#[cfg(all(test, parkway_loom))]
mod loom_tests;
#[cfg(all(test, not(parkway_loom)))]
mod tests;

use std::alloc::{Layout, System, handle_alloc_error};
use std::mem::offset_of;
use std::os::fd::RawFd;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use allocator_api2::vec::Vec;
use libc::{EPOLLERR, EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLPRI, EPOLLRDHUP};

use super::call::Stop;
use super::table::Table;
use crate::driver::{Event, Poller, explain};
use crate::runtime::with_poller;
use crate::sched::current;
use crate::sched::wait::{Locked, Wait, WaitQueue};
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::atomic::{AtomicU32, AtomicU64};
use crate::sys::{Mutex, fork, prefetch};

/// Reported whatever the interest, and an edge in both directions.
const BROKEN: u32 = (EPOLLERR | EPOLLHUP) as u32;
/// Events after which a short read may have left something behind.
const IRREGULAR: u32 = BROKEN | (EPOLLRDHUP | EPOLLPRI) as u32;

/// Nothing here comes from the global allocator, which an intercepted call must not enter.
static SOURCES: Table<Source, System> = Table::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Direction {
    pub(crate) const BOTH: [Self; 2] = [Self::Read, Self::Write];

    pub(crate) fn name(self) -> &'static str {
        ["read", "write"][self as usize]
    }

    fn interest(self) -> u32 {
        [EPOLLIN | EPOLLRDHUP | EPOLLPRI, EPOLLOUT][self as usize] as u32
    }
}

/// What is known of whichever descriptor has one number. Neighbours may be in use on different
/// carriers, so they share no cache line. The fields that a wait and an event use come first.
#[repr(C, align(64))]
pub(crate) struct Source {
    /// Written only under the lock of `waiters`, as is `reported`.
    edges: [AtomicU64; 2],
    /// Every flag that an event has had.
    reported: AtomicU32,
    /// Where the last waiter's header and frame were. They are only prefetched.
    last_waiter: [AtomicUsize; 2],
    /// A line for each direction.
    waiters: WaitQueue<State, (), 2>,
    /// Not a spin lock, because its holder allocates and calls `epoll_ctl`. No poll takes it.
    registrations: Mutex<Vec<Registration, System>>,
    /// Whether there is anything for [`reset`](Self::reset) to undo.
    is_registered: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The high half of each token. An event with an older one is for an earlier descriptor.
    generation: u32,
    /// For each direction, the address of the last poller that registered it, or zero. This spares
    /// the usual wait a look at the registrations.
    poller: [usize; 2],
    /// For each direction, whether it has had waiters on two pollers at once.
    is_shared: [bool; 2],
}

struct Registration {
    /// This keeps the address from being reused, but not the poller from being dropped.
    poller: Weak<Poller>,
    interest: u32,
}

impl Default for Source {
    fn default() -> Self {
        Self {
            edges: [AtomicU64::new(0), AtomicU64::new(0)],
            reported: AtomicU32::new(0),
            last_waiter: Default::default(),
            waiters: WaitQueue::new(State::default()),
            registrations: Mutex::new(Vec::new_in(System)),
            is_registered: AtomicBool::new(false),
        }
    }
}

impl Source {
    /// The source for a new owner of `fd`, who must [`reset`](Self::reset) it before closing the
    /// descriptor: epoll would keep the entry for as long as any duplicate is open.
    pub(crate) fn of(fd: RawFd) -> &'static Self {
        Self::try_of(fd).unwrap_or_else(|| handle_alloc_error(Layout::new::<Self>()))
    }

    /// The same, or `None` if there is no memory.
    pub(crate) fn try_of(fd: RawFd) -> Option<&'static Self> {
        // The last owner may have been leaked, and its descriptor closed by other means.
        SOURCES.get_or_make(fd).inspect(|source| source.reset(fd))
    }

    /// The source as it is, for whoever has called [`try_of`](Self::try_of) for this number.
    #[cfg(feature = "intercept")]
    #[inline]
    pub(crate) fn existing(fd: RawFd) -> Option<&'static Self> {
        SOURCES.get(fd)
    }

    /// The count of edges. Read it before the attempt whose failure may lead to a wait.
    #[inline]
    pub(crate) fn edge(&self, direction: Direction) -> u64 {
        // Acquire pairs with the release in `notify`, and so covers `reported`.
        self.edges[direction as usize].load(Acquire)
    }

    /// Whether a short read shows that the socket is empty. The end of the stream, an error and
    /// urgent data also cut a read short, and their edge may be one that was already counted.
    #[inline]
    pub(crate) fn short_read_drains(&self) -> bool {
        self.reported.load(Relaxed) & IRREGULAR == 0
    }

    /// Whether any event has had `flag`.
    pub(super) fn has_reported(&self, flag: i32) -> bool {
        self.reported.load(Relaxed) & flag as u32 != 0
    }

    /// Waits until the count of edges is no longer `seen`.
    #[inline]
    pub(crate) fn wait(
        &self,
        fd: RawFd,
        direction: Direction,
        seen: u64,
        wait: &Wait<'_>,
    ) -> Result<(), Stop> {
        // `kept` is the poller with which this call has registered while the direction was shared.
        // An earlier registration may have been taken away before it became so.
        let (line, mut has_registered, mut kept) = (direction as usize, false, None);
        loop {
            let here = with_poller(|poller| Arc::as_ptr(poller).addr()).map_err(Stop::Failed)?;
            let Some(state) = self.lock_at(direction, seen) else { return Ok(()) };
            if state.poller[line] == here || state.is_shared[line] && kept == Some(here) {
                return self.park(state, direction, *wait);
            }
            drop(state);
            let poller = with_poller(Arc::clone).map_err(Stop::Failed)?;
            // If another waiter has already taken the direction away again, the two must share it.
            let is_shared = self
                .register(&poller, fd, direction, has_registered)
                .map_err(|errno| Stop::Failed(explain("cannot watch a descriptor", errno)))?;
            (has_registered, kept) = (true, is_shared.then_some(Arc::as_ptr(&poller).addr()));
        }
    }

    /// Locks the waiters, unless the count of edges has moved on from `seen`.
    #[inline]
    fn lock_at(&self, direction: Direction, seen: u64) -> Option<Locked<'_, State, (), 2>> {
        let state = self.waiters.lock();
        (self.edge(direction) == seen).then_some(state)
    }

    #[inline]
    fn park(
        &self,
        state: Locked<'_, State, (), 2>,
        direction: Direction,
        wait: Wait<'_>,
    ) -> Result<(), Stop> {
        let thread = current::virtual_thread().map_or(0, |me| me.as_raw().addr().get());
        self.last_waiter[0].store(thread, Relaxed);
        self.last_waiter[1].store(ptr::from_ref(&wait).addr(), Relaxed);
        let woken = state.wait(direction as usize, &mut (), &wait);
        // The system calls that follow give the next thread's stack time to reach the cache.
        current::with_worker(|worker| worker.warm_next());
        woken.map_err(Stop::Cancelled)
    }

    /// Has `poller` watch `direction`, and unless that is shared, stops all others from doing so.
    /// The kernel reports what is ready already to a new or changed entry, so a move loses no event.
    /// Returns whether the direction is shared, in which case the registration stays.
    #[cold]
    fn register(
        &self,
        poller: &Arc<Poller>,
        fd: RawFd,
        direction: Direction,
        share: bool,
    ) -> nix::Result<bool> {
        let mut all = self.registrations.lock();
        self.is_registered.store(true, Relaxed);
        let token = u64::from(self.waiters.lock().generation) << 32 | fd as u64;
        let (line, interest) = (direction as usize, direction.interest());
        let is_ours = |entry: &Registration| entry.poller.as_ptr() == Arc::as_ptr(poller);
        if let Some(entry) = all.iter_mut().find(|entry| is_ours(entry)) {
            entry.set_interest(fd, token, entry.interest | interest)?;
        } else {
            poller.add(fd, Event { events: interest, u64: token }, deliver)?;
            all.reserve_exact(1);
            all.push(Registration { poller: Arc::downgrade(poller), interest });
        }

        // From here on, a thread on another poller registers again before it waits.
        let mut state = self.waiters.lock();
        state.poller[line] = Arc::as_ptr(poller).addr();
        let is_shared = share || state.is_shared[line] || state.has_waiters(line);
        state.is_shared[line] = is_shared;
        let remembered = state.poller;
        drop(state);
        all.retain_mut(|entry| {
            if !is_shared && !is_ours(entry) {
                // A failure leaves events that nobody needs, which do no harm.
                let _ = entry.set_interest(fd, token, entry.interest & !interest);
            }
            // A new poller at a remembered address would be taken for one that is registered.
            let is_remembered = remembered.contains(&entry.poller.as_ptr().addr());
            entry.interest != 0 && (entry.poller.strong_count() != 0 || is_remembered)
        });
        Ok(is_shared)
    }

    /// Leaves every poller, and forgets what events have said. Should the descriptor have a second
    /// owner, that one's waiters wake and register again.
    pub(crate) fn reset(&self, fd: RawFd) {
        // The child of a fork shares its parent's epoll instances, and must leave them as they are.
        if !self.is_registered.load(Acquire) || fork::forked() {
            return;
        }
        let mut all = self.registrations.lock();
        all.drain(..).filter_map(|entry| entry.poller.upgrade()).for_each(|from| from.remove(fd));
        let mut state = self.waiters.lock();
        *state = State { generation: state.generation.wrapping_add(1), ..State::default() };
        self.reported.store(0, Relaxed);
        self.is_registered.store(false, Release);
        // Neither a futex wake under the spin lock, nor a user's scheduler under the mutex.
        drop((state, all));
        self.notify(&mut self.waiters.lock(), (EPOLLIN | EPOLLOUT) as u32);
    }

    /// Counts an event and wakes all who wait in its directions: one edge can stand for any
    /// amount of data, and no other will follow for what the first waiter leaves.
    #[inline]
    fn notify(&self, state: &mut Locked<'_, State, (), 2>, flags: u32) {
        self.reported.store(self.reported.load(Relaxed) | flags, Relaxed);
        for direction in Direction::BOTH {
            if flags & (direction.interest() | BROKEN) != 0 {
                let edges = &self.edges[direction as usize];
                // Release pairs with the acquire in `edge`.
                edges.store(edges.load(Relaxed) + 1, Release);
                state.notify_all(direction as usize);
            }
        }
    }
}

/// What a poller calls with its events. With many sockets little is in the cache, and each lock
/// would make one miss wait for the one before. So a batch's sources are prefetched together, and
/// then their waiters.
fn deliver(events: &[Event]) {
    const BATCH: usize = 32;
    for events in events.chunks(BATCH) {
        let mut sources = [None; BATCH];
        for (source, event) in sources.iter_mut().zip(events) {
            *source = SOURCES.get(event.u64 as RawFd);
            let address = source.map_or(0, |source| ptr::from_ref(source).addr());
            prefetch(address, offset_of!(Source, registrations));
        }
        for source in sources[..events.len()].iter().flatten() {
            prefetch(source.last_waiter[0].load(Relaxed), 48);
            prefetch(source.last_waiter[1].load(Relaxed).wrapping_sub(64), 192);
        }
        for (source, event) in sources.iter().zip(events) {
            let Some(source) = source else { continue };
            let mut state = source.waiters.lock();
            if state.generation == (event.u64 >> 32) as u32 {
                source.notify(&mut state, event.events);
            }
        }
    }
}

impl Registration {
    /// No interest at all removes the descriptor from the poller.
    fn set_interest(&mut self, fd: RawFd, token: u64, interest: u32) -> nix::Result<()> {
        match self.poller.upgrade().filter(|_| interest != self.interest) {
            Some(poller) if interest == 0 => poller.remove(fd),
            Some(poller) => poller.modify(fd, Event { events: interest, u64: token })?,
            None => {}
        }
        self.interest = interest;
        Ok(())
    }
}
