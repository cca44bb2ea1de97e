//! Blocks that wait for their next user.

use std::mem::{self, ManuallyDrop};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};
use std::{io, iter};

use super::library::Library;
use super::{at, probe};
use crate::stack::Allowance;
use crate::sys::{self, Critical, StaticLock, fork};

/// How many blocks or reservations move at once between a cache and the pool. A cache holds twice
/// as many of each, and its allowance.
const BATCH: usize = 16;

/// How long one [`trim`] goes on taking blocks from the pool.
const TRIM_TIME: Duration = Duration::from_millis(50);

static POOL: StaticLock<Pool> =
    StaticLock::new(Pool { idle: Chain::new(), reserved: 0, unused: 0 });

/// A thread block with fresh thread-locals.
///
/// Dropping it runs whatever destructors are left, wipes it and puts it in the shared pool. So no
/// OS thread may be on it by then, and the block of code that will never finish must be forgotten.
#[derive(Debug)]
pub(crate) struct Block(NonZeroUsize);

impl Block {
    /// Takes a block from the shared pool, or makes one.
    ///
    /// The error is `Unsupported` where blocks cannot work, and says why.
    pub(crate) fn acquire() -> io::Result<Self> {
        Reservation::new().map(Reservation::into_block)
    }

    #[inline(always)]
    pub(crate) fn thread_pointer(&self) -> usize {
        self.0.get()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        Cache::new().give(Self(self.0));
    }
}

/// The right to a block, which can then be had without failing. Until then the block stays in the
/// pool, so that short threads share a few that are warm, however many are waiting to start.
#[derive(Debug)]
pub(crate) struct Reservation(());

impl Reservation {
    /// The error is that of [`Block::acquire`].
    pub(crate) fn new() -> io::Result<Self> {
        reserve(1).map(|_| Self(()))
    }

    pub(crate) fn into_block(self) -> Block {
        mem::forget(self);
        Block(POOL.lock().redeem(1).pop().expect("there is a block for each reservation"))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        POOL.lock().reserved -= 1;
    }
}

/// A few blocks and reservations for one owner, which it reaches without touching shared memory.
pub(crate) struct Cache {
    blocks: Chain,
    reservations: usize,
    allowance: Allowance,
}

impl Cache {
    pub(crate) const fn new() -> Self {
        Self { blocks: Chain::new(), reservations: 0, allowance: Allowance::NONE }
    }

    /// As [`Reservation::new`].
    #[inline]
    pub(crate) fn reserve(&mut self) -> io::Result<Reservation> {
        if self.reservations == 0 {
            self.reservations = reserve(BATCH)?;
            self.allowance.note_draw(self.reservations);
        }
        self.reservations -= 1;
        Ok(Reservation(()))
    }

    /// The block that was given last, if there is one. It neither allocates nor makes a system call.
    #[inline]
    pub(crate) fn take(&mut self, reservation: Reservation) -> Block {
        mem::forget(reservation);
        self.reservations += 1;
        if self.blocks.len == 0 || self.reservations > 2 * BATCH + self.allowance.get() {
            self.settle();
        }
        Block(self.blocks.pop().expect("there is a block for each reservation"))
    }

    /// Gets a batch of blocks if there are none, or else gives up a batch of reservations.
    #[cold]
    fn settle(&mut self) {
        let mut pool = POOL.lock();
        if self.blocks.len == 0 {
            self.blocks = pool.redeem(self.reservations.min(BATCH));
            self.reservations -= self.blocks.len;
        } else {
            pool.reserved -= BATCH;
            self.reservations -= BATCH;
        }
    }

    /// Runs the destructors that are left and wipes the block, which stays here if there is room.
    #[inline]
    pub(crate) fn give(&mut self, block: Block) {
        let pointer = ManuallyDrop::new(block).0;
        // SAFETY: whoever put an OS thread on this block has promised to take it off first.
        if !unsafe { probe::checked().clean(pointer.get()) } {
            return;
        }
        if self.blocks.len == 2 * BATCH {
            self.spill(BATCH, 0);
        }
        self.blocks.push(pointer);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.blocks.len + self.reservations == 0
    }

    /// Moves everything to the shared pool, where [`trim`] can reach it.
    pub(crate) fn flush(&mut self) {
        if !self.is_empty() {
            self.spill(self.blocks.len, self.reservations);
        }
        self.allowance = Allowance::NONE;
    }

    #[cold]
    fn spill(&mut self, blocks: usize, reservations: usize) {
        let mut pool = POOL.lock();
        self.blocks.move_to(&mut pool.idle, blocks);
        pool.reserved -= reservations;
        self.reservations -= reservations;
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.flush();
    }
}

struct Pool {
    idle: Chain,
    /// How many reservations there are. At least as many blocks are idle.
    reserved: usize,
    /// The least number of unreserved blocks since the last trim.
    unused: usize,
}

impl Pool {
    fn unreserved(&self) -> usize {
        self.idle.len - self.reserved
    }

    /// Makes up to `wanted` reservations, and says how many.
    fn reserve(&mut self, wanted: usize) -> usize {
        let count = wanted.min(self.unreserved());
        self.reserved += count;
        self.unused = self.unused.min(self.unreserved());
        count
    }

    /// Turns reservations into blocks.
    fn redeem(&mut self, reservations: usize) -> Chain {
        let mut taken = Chain::new();
        self.idle.move_to(&mut taken, reservations);
        self.reserved -= reservations;
        taken
    }

    fn take_unreserved(&mut self) -> Option<NonZeroUsize> {
        let count = self.reserve(1);
        self.redeem(count).pop()
    }
}

/// Makes from one to `wanted` reservations, and says how many.
fn reserve(wanted: usize) -> io::Result<usize> {
    // The child of a fork has the memory of the blocks, but its libc has forgotten them.
    fork::check()?;
    if let count @ 1.. = POOL.lock().reserve(wanted) {
        return Ok(count);
    }
    let (library, mut made) = (probe::library()?, [0; BATCH]);
    let mut places = sys::scrambled(BATCH);
    let add = |pointer| made[places.next().expect("there is a place for each")] = pointer;
    // The caller may be using its cache, so the waits in here must not unmount it.
    Critical::during(|| library.make(BATCH, add))?;
    let mut pool = POOL.lock();
    made.into_iter().filter_map(NonZeroUsize::new).for_each(|pointer| pool.idle.push(pointer));
    Ok(pool.reserve(wanted))
}

/// Frees the blocks that nobody has needed since the last call, or as many as there is time for.
/// Returns whether to call again later.
pub(crate) fn trim() -> bool {
    let (surplus, start) = (POOL.lock().unused, Instant::now());
    retire(surplus, || start.elapsed() < TRIM_TIME);
    let mut pool = POOL.lock();
    pool.unused = pool.unreserved();
    pool.unused > 0
}

/// Frees every block in the shared pool that is not reserved.
pub(crate) fn trim_all() {
    let idle = POOL.lock().unreserved();
    retire(idle, || true);
}

/// Frees up to `count` blocks, one at a time, so that the rest stay within a spawner's reach.
fn retire(count: usize, go_on: impl Fn() -> bool) {
    if count == 0 || fork::forked() {
        return;
    }
    let blocks = iter::from_fn(|| go_on().then(|| POOL.lock().take_unreserved())?).take(count);
    // SAFETY: blocks in the pool are wiped, and each is ours once it is taken.
    let kept =
        Critical::during(|| unsafe { probe::checked().retire(blocks.map(NonZeroUsize::get)) });
    if let Some(kept) = kept.and_then(NonZeroUsize::new) {
        POOL.lock().idle.push(kept);
    }
}

/// A stack of wiped blocks that it owns. Each links to the next through its free word.
struct Chain {
    top: Option<NonZeroUsize>,
    len: usize,
}

impl Chain {
    const fn new() -> Self {
        Self { top: None, len: 0 }
    }

    #[inline]
    fn link(pointer: NonZeroUsize) -> *mut Option<NonZeroUsize> {
        at(pointer.get(), probe::checked().shape().free_word)
    }

    #[inline]
    fn push(&mut self, pointer: NonZeroUsize) {
        // SAFETY: this file pushes only blocks that it owns.
        unsafe { *Self::link(pointer) = self.top.replace(pointer) };
        self.len += 1;
    }

    #[inline]
    fn pop(&mut self) -> Option<NonZeroUsize> {
        let pointer = self.top?;
        // SAFETY: the chain owns the block, and `push` wrote its link.
        self.top = unsafe { *Self::link(pointer) };
        self.len -= 1;
        Some(pointer)
    }

    fn move_to(&mut self, other: &mut Self, count: usize) {
        iter::from_fn(|| self.pop()).take(count).for_each(|pointer| other.push(pointer));
    }
}

#[cfg(test)]
#[test]
fn a_repeated_burst_needs_nothing_more_of_the_pool() {
    let mut cache = Cache::new();
    let mut burst = || {
        let reserved: Vec<_> = (0..500).map(|_| cache.reserve().unwrap()).collect();
        for reservation in reserved {
            let block = cache.take(reservation);
            cache.give(block);
        }
        (cache.reservations, cache.blocks.len)
    };
    let [_, second, third] = [(); 3].map(|()| burst());
    assert!(second == third && third.0 >= 500, "{second:?}, then {third:?}");
}
