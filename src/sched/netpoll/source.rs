//! One descriptor's readiness, its waiters, and the pollers that watch it.
//!
//! Readiness is a count of edges in each direction. A thread notes the count, makes its system
//! call, and on `EAGAIN` waits unless the count has moved. Nothing is ever cleared, so threads
//! that share a descriptor cannot erase each other's news.
//!
//! A waiter is always watched for by the poller that it names, its own carrier's, and so never
//! depends on another carrier being free. It takes its direction away from the other pollers, unless
//! threads on two of them have ever waited in it together. So a socket follows its thread, while a
//! reader and a writer on two carriers, or acceptors on many, each keep a registration and none is
//! moved to and fro.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize as Address;
use std::{io, mem, ptr};

use libc::{EPOLLERR, EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLPRI, EPOLLRDHUP};

use super::{Control, Poller, Token};
use crate::sched::wait::{Cancel, Locked, Wait, WaitQueue};
use crate::sched::{Dispatcher, current};
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::atomic::{AtomicU32, AtomicU64};
use crate::sys::{fork, prefetch};

/// Reported whatever the interest, and news in both directions.
const BROKEN: u32 = (EPOLLERR | EPOLLHUP) as u32;
/// Events after which a short read may have left something behind.
const IRREGULAR: u32 = BROKEN | (EPOLLRDHUP | EPOLLPRI) as u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Direction {
    pub(crate) const BOTH: [Self; 2] = [Self::Read, Self::Write];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }

    fn interest(self) -> u32 {
        match self {
            Self::Read => (EPOLLIN | EPOLLRDHUP | EPOLLPRI) as u32,
            Self::Write => EPOLLOUT as u32,
        }
    }
}

/// How many events one direction had seen at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Edge(u64);

/// Its owner must call [`deregister`](Self::deregister) before it closes the descriptor: epoll
/// would keep the entry for as long as any duplicate is open.
pub(crate) struct Source {
    /// Written only under the lock of `waiters`, as is `reported`.
    edges: [AtomicU64; 2],
    /// Every flag that an event has had.
    reported: AtomicU32,
    /// The read edge at which the descriptor was last known to be empty.
    drained: AtomicU64,
    /// Where the last waiter's control block and frame were. They are only prefetched.
    last_waiter: [Address; 2],
    /// A line for each direction.
    waiters: WaitQueue<Watchers, (), 2>,
}

#[derive(Default)]
pub(crate) struct Watchers {
    /// For each direction, the address of a poller in `all` that watches it, or zero. This spares
    /// the usual wait a look at the list.
    latest: [usize; 2],
    /// For each direction, whether it has had waiters on two pollers at once.
    shared: [bool; 2],
    all: Vec<Registration>,
}

struct Registration {
    poller: Arc<Poller>,
    token: Token,
    interest: u32,
}

/// A source that is locked, watched, and has had no event since its caller's attempt.
pub(crate) struct Armed<'a> {
    waiters: Locked<'a, Watchers, (), 2>,
    direction: Direction,
    last_waiter: &'a [Address; 2],
}

impl Armed<'_> {
    /// Waits for the next event, which is no promise that the descriptor is ready.
    #[inline]
    pub(crate) fn wait(self, wait: &Wait) -> Result<(), Cancel> {
        let thread: usize = current::virtual_thread().map_or(0, |me| me.as_raw().addr().get());
        self.last_waiter[0].store(thread, Relaxed);
        self.last_waiter[1].store(ptr::from_ref(wait).addr(), Relaxed);
        let outcome: Result<(), Cancel> = self.waiters.wait(self.direction as usize, &mut (), wait);
        // The system calls that follow give the memory time to arrive.
        current::with_dispatcher(Dispatcher::warm_next);
        outcome
    }
}

impl Source {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            edges: [AtomicU64::new(0), AtomicU64::new(0)],
            reported: AtomicU32::new(0),
            drained: AtomicU64::new(u64::MAX),
            last_waiter: Default::default(),
            waiters: WaitQueue::new(Watchers::default()),
        })
    }

    /// Prefetches the source and the counts in front of it.
    #[inline]
    pub(super) fn warm(self: &Arc<Self>) {
        const COUNTS: usize = size_of::<[usize; 2]>();
        prefetch(Arc::as_ptr(self).addr() - COUNTS, COUNTS + size_of::<Self>());
    }

    /// Prefetches what [`notify`](Self::notify) will probably touch of a waiter.
    #[inline]
    pub(super) fn warm_waiter(&self) {
        prefetch(self.last_waiter[0].load(Relaxed), 48);
        prefetch(self.last_waiter[1].load(Relaxed).wrapping_sub(64), 192);
    }

    /// To be read before the system call whose failure may lead to [`arm`](Self::arm).
    #[inline]
    pub(crate) fn edge(&self, direction: Direction) -> Edge {
        // Acquire pairs with the release in `notify`, and so covers `reported`.
        Edge(self.edges[direction as usize].load(Acquire))
    }

    /// Records that a TCP read which began at `edge` did not fill its buffer.
    #[inline]
    pub(crate) fn note_short_read(&self, edge: Edge) {
        self.drained.store(edge.0, Relaxed);
    }

    /// Whether a short read has emptied the descriptor since `edge`, so that whatever it holds
    /// now will be announced by an event. The end of the stream, an error and urgent data also cut
    /// a read short, and their event may be the one that was already counted.
    #[inline]
    pub(crate) fn is_drained(&self, edge: Edge) -> bool {
        self.drained.load(Relaxed) == edge.0 && self.reported.load(Relaxed) & IRREGULAR == 0
    }

    /// Whether an event has said that nothing more will arrive.
    pub(crate) fn is_read_closed(&self) -> bool {
        self.reported.load(Relaxed) & EPOLLRDHUP as u32 != 0
    }

    /// Whether an event has said that the connection is over in both directions.
    pub(crate) fn is_hung_up(&self) -> bool {
        self.reported.load(Relaxed) & EPOLLHUP as u32 != 0
    }

    /// Has `poller` watch `fd`, unless there has been an event since `seen`.
    #[inline]
    pub(crate) fn arm<'a>(
        self: &'a Arc<Self>,
        poller: &Arc<Poller>,
        fd: RawFd,
        direction: Direction,
        seen: Edge,
    ) -> io::Result<Option<Armed<'a>>> {
        let Some(mut armed) = self.lock_at(direction, seen) else { return Ok(None) };
        if armed.waiters.latest[direction as usize] != Arc::as_ptr(poller).addr() {
            let has_company = armed.waiters.has_waiters(direction as usize);
            armed.waiters.shared[direction as usize] |= has_company;
            armed.waiters.watch(self, poller, fd, direction)?;
        }
        Ok(Some(armed))
    }

    #[inline]
    fn lock_at(&self, direction: Direction, seen: Edge) -> Option<Armed<'_>> {
        let waiters = self.waiters.lock();
        (self.edge(direction) == seen).then_some(Armed {
            waiters,
            direction,
            last_waiter: &self.last_waiter,
        })
    }

    /// Counts an event and wakes all who wait in its directions: one edge can stand for any
    /// amount of data, and no other will follow for what the first waiter leaves.
    pub(super) fn notify(&self, flags: u32) {
        let mut waiters = self.waiters.lock();
        self.reported.store(self.reported.load(Relaxed) | flags, Relaxed);
        for direction in Direction::BOTH {
            if flags & (direction.interest() | BROKEN) != 0 {
                let edges = &self.edges[direction as usize];
                // Release pairs with the acquire in `edge`.
                edges.store(edges.load(Relaxed) + 1, Release);
                waiters.notify_all(direction as usize);
            }
        }
    }

    /// Forgets a poller that has closed, and sends the waiters round to find another.
    pub(super) fn evict(&self, closed: &Poller) {
        let mut watchers = self.waiters.lock();
        watchers.latest = [0; 2];
        watchers.all.retain(|registration| !ptr::eq(&*registration.poller, closed));
        drop(watchers);
        self.notify((EPOLLIN | EPOLLOUT) as u32);
    }

    /// Leaves every poller. Nobody may be waiting.
    pub(crate) fn deregister(&self, fd: RawFd) {
        // The child of a fork shares its parent's epoll instances, and must leave them as they are.
        if !fork::forked() {
            let watchers = mem::take(&mut *self.waiters.lock());
            watchers.all.iter().for_each(|entry| entry.poller.remove(fd, entry.token));
        }
    }
}

impl Watchers {
    /// Adding or changing a registration makes the kernel report what is ready already, so no
    /// event is lost in a move.
    #[cold]
    fn watch(
        &mut self,
        source: &Arc<Source>,
        poller: &Arc<Poller>,
        fd: RawFd,
        direction: Direction,
    ) -> io::Result<()> {
        let interest = direction.interest();
        match self.all.iter_mut().find(|entry| Arc::ptr_eq(&entry.poller, poller)) {
            Some(entry) => entry.set_interest(fd, entry.interest | interest)?,
            None => {
                let token = poller.add(source, fd, interest)?;
                self.all.reserve_exact(1);
                self.all.push(Registration { poller: Arc::clone(poller), token, interest });
            }
        }
        self.latest[direction as usize] = Arc::as_ptr(poller).addr();
        if !self.shared[direction as usize] {
            self.all.retain_mut(|entry| {
                Arc::ptr_eq(&entry.poller, poller) || entry.give_up(fd, interest)
            });
        }
        Ok(())
    }
}

impl Registration {
    fn set_interest(&mut self, fd: RawFd, interest: u32) -> io::Result<()> {
        if interest != self.interest {
            self.poller.control(Control::Modify, fd, interest, self.token)?;
            self.interest = interest;
        }
        Ok(())
    }

    /// Stops watching for `interest`. Returns whether anything is left of the registration.
    fn give_up(&mut self, fd: RawFd, interest: u32) -> bool {
        let rest = self.interest & !interest;
        if rest == 0 {
            self.poller.remove(fd, self.token);
        } else {
            // A failure leaves events that nobody needs, which do no harm.
            let _ = self.set_interest(fd, rest);
        }
        rest != 0
    }
}

#[cfg(all(test, parkway_loom))]
mod loom_tests {
    use loom::thread;

    use super::*;
    use crate::sched::wait::Blocker;
    use crate::sys::model;

    /// Stands for the kernel's receive queue, which has a lock of its own.
    type Queue = loom::sync::Mutex<u32>;

    /// The loop of a read that takes one byte, and knows when it has taken the last.
    fn read(source: &Source, queue: &Queue) {
        loop {
            let edge = source.edge(Direction::Read);
            if !source.is_drained(edge) {
                let mut bytes = queue.lock().unwrap();
                if let Some(left) = bytes.checked_sub(1) {
                    *bytes = left;
                    drop(bytes);
                    if left == 0 {
                        source.note_short_read(edge);
                    }
                    return;
                }
            }
            if let Some(armed) = source.lock_at(Direction::Read, edge) {
                assert!(armed.wait(&Wait::new(Blocker::Other("a model"))).is_ok());
            }
        }
    }

    /// A lost event leaves a reader waiting, which loom reports as a deadlock.
    fn explore(readers: u32, reads: u32, arrivals: &'static [u32]) {
        model(move || {
            let (source, queue) = (Source::new(), Arc::new(Queue::new(0)));
            let spawn = |_| {
                let (source, queue) = (source.clone(), queue.clone());
                thread::spawn(move || (0..reads).for_each(|_| read(&source, &queue)))
            };
            let readers: Vec<_> = (0..readers).map(spawn).collect();
            for bytes in arrivals {
                *queue.lock().unwrap() += bytes;
                source.notify(EPOLLIN as u32);
            }
            readers.into_iter().for_each(|reader| reader.join().unwrap());
            assert_eq!(*queue.lock().unwrap(), 0);
        });
    }

    #[test]
    fn readiness_against_a_waiter_arriving() {
        explore(1, 1, &[1]);
    }

    #[test]
    fn readiness_against_a_short_read() {
        explore(1, 2, &[1, 1]);
    }

    #[test]
    fn one_edge_serves_two_waiters() {
        explore(2, 1, &[2]);
    }

    #[test]
    fn whoever_sees_the_last_edge_sees_the_hang_up() {
        model(|| {
            let source = Source::new();
            let reader = thread::spawn({
                let source = source.clone();
                move || {
                    let edge = source.edge(Direction::Read);
                    source.note_short_read(edge);
                    assert!(edge == Edge(0) || !source.is_drained(edge));
                }
            });
            source.notify((EPOLLIN | EPOLLRDHUP) as u32);
            reader.join().unwrap();
        });
    }
}
