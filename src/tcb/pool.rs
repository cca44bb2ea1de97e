//! Blocks that wait for their next user.

use std::mem::ManuallyDrop;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};
use std::{io, iter};

use super::library::Library;
use super::{at, probe};
use crate::sys::{Critical, StaticLock, fork};

/// How many blocks move at once between a cache and the pool. A cache holds twice as many at most.
const BATCH: usize = 16;

/// How long one [`trim`] goes on taking blocks from the pool.
const TRIM_TIME: Duration = Duration::from_millis(50);

static POOL: StaticLock<Pool> = StaticLock::new(Pool { idle: Chain::new(), unused: 0 });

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
        Ok(Self(take(1)?.pop().expect("at least one block is taken")))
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

/// A few blocks for one owner, which it reaches without touching shared memory.
pub(crate) struct Cache(Chain);

impl Cache {
    pub(crate) const fn new() -> Self {
        Self(Chain::new())
    }

    /// As [`Block::acquire`].
    #[inline]
    pub(crate) fn acquire(&mut self) -> io::Result<Block> {
        if self.is_empty() {
            self.0 = take(BATCH)?;
        }
        Ok(Block(self.0.pop().expect("at least one block is taken")))
    }

    /// Runs the destructors that are left and wipes the block, which stays here if there is room.
    #[inline]
    pub(crate) fn give(&mut self, block: Block) {
        let pointer = ManuallyDrop::new(block).0;
        // SAFETY: whoever put an OS thread on this block has promised to take it off first.
        if !unsafe { probe::checked().clean(pointer.get()) } {
            return;
        }
        if self.0.len == 2 * BATCH {
            self.spill(BATCH);
        }
        self.0.push(pointer);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// Moves every block to the shared pool, where [`trim`] can reach it.
    pub(crate) fn flush(&mut self) {
        if !self.is_empty() {
            self.spill(self.0.len);
        }
    }

    #[cold]
    fn spill(&mut self, count: usize) {
        self.0.move_to(&mut POOL.lock().idle, count);
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.flush();
    }
}

struct Pool {
    idle: Chain,
    /// The least length of `idle` since the last trim.
    unused: usize,
}

impl Pool {
    fn take(&mut self, count: usize) -> Chain {
        let mut taken = Chain::new();
        self.idle.move_to(&mut taken, count);
        self.unused = self.unused.min(self.idle.len);
        taken
    }
}

/// Between one and `count` blocks.
fn take(count: usize) -> io::Result<Chain> {
    // The child of a fork has the memory of the blocks, but its libc has forgotten them.
    fork::check()?;
    let mut taken = POOL.lock().take(count);
    if taken.len == 0 {
        let library = probe::library()?;
        let made =
            |pointer| taken.push(NonZeroUsize::new(pointer).expect("no block is at address zero"));
        // The caller may be using its cache, so the waits in here must not unmount it.
        Critical::during(|| library.make(BATCH, made))?;
        let surplus = taken.len.saturating_sub(count);
        taken.move_to(&mut POOL.lock().idle, surplus);
    }
    Ok(taken)
}

/// Frees the blocks that nobody has needed since the last call, or as many as there is time for.
/// Returns whether to call again later.
pub(crate) fn trim() -> bool {
    let (surplus, start) = (POOL.lock().unused, Instant::now());
    retire(surplus, || start.elapsed() < TRIM_TIME);
    let mut pool = POOL.lock();
    pool.unused = pool.idle.len;
    pool.unused > 0
}

/// Frees every block in the shared pool.
pub(crate) fn trim_all() {
    let idle = POOL.lock().idle.len;
    retire(idle, || true);
}

/// Frees up to `count` blocks, one at a time, so that the rest stay within a spawner's reach.
fn retire(count: usize, go_on: impl Fn() -> bool) {
    if count == 0 || fork::forked() {
        return;
    }
    let blocks = iter::from_fn(|| go_on().then(|| POOL.lock().take(1).pop())?).take(count);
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
