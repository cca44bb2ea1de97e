//! Size classes, and the layout of a *slot*: the address space of one stack and its guard.
//!
//! ```text
//!   low    | guard, 64 KiB | the class's size, in whole pages | one page       |   high
//!          ^ start         ^ limit                                  ^ top      ^ end
//! ```
//!
//! Tops are staggered within the last page. Otherwise the hot frames of all stacks would share the
//! same few cache sets.
//!
//! A stack in the user's own memory is *lent*. It has a slot too, but no class, chunk or pool.

use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;

use super::os::page_size;

/// Larger than a page because C code has no stack probes. A multiple of every page size.
pub(super) const GUARD_SIZE: usize = 64 << 10;

pub(super) const MIN_SIZE: usize = 4 << 10;
/// What a size is rounded up to unless it is meant to be small. It leaves room for a debug build to
/// print a backtrace.
const USUAL_MIN_SIZE: usize = 64 << 10;
const MAX_SIZE: usize = 1 << 30;
const CLASSES_PER_DOUBLING: usize = 4;

/// The staggering uses at most half of a 4 KiB page, so a shallow thread still touches only one.
const STAGGER_STEPS: usize = 31;
/// How many steps apart two chunks start, so that short ones too use every step.
const CHUNK_STAGGER: usize = 15;
pub(super) const CACHE_LINE: usize = 64;

/// Bounds the address space that one stack of a large class brings with it.
const MAX_CHUNK_BYTES: usize = 32 << 20;
/// A `u64` has a bit for each.
pub(super) const MAX_SLOTS_PER_CHUNK: usize = u64::BITS as usize;

/// In a slot's place, the bit above its index: its guard moves.
const MOVES: usize = MAX_SLOTS_PER_CHUNK << 8;

/// Unlike `next_multiple_of`, it does not divide.
#[inline]
fn round_up_to_page(bytes: usize) -> usize {
    (bytes + page_size() - 1) & !(page_size() - 1)
}

/// A stack size that has a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Class(u8);

impl Class {
    pub(super) const COUNT: usize =
        (MAX_SIZE / MIN_SIZE).ilog2() as usize * CLASSES_PER_DOUBLING + 1;
    /// Equal to no real class.
    pub(super) const NONE: Self = Self(u8::MAX);
    /// A continuation's default, 256 KiB.
    pub(crate) const DEFAULT: Self = Self::of_power_of_two(256 << 10);
    /// A thread's default, 2 MiB as in std.
    pub(crate) const THREAD: Self = Self::of_power_of_two(2 << 20);

    const fn of_power_of_two(bytes: usize) -> Self {
        Self((bytes / MIN_SIZE).ilog2() as u8 * CLASSES_PER_DOUBLING as u8)
    }

    /// The smallest class of 64 KiB or more with room for `bytes`.
    #[inline]
    pub(crate) fn for_size(bytes: usize) -> io::Result<Self> {
        Self::smallest_for(bytes.max(USUAL_MIN_SIZE))
    }

    #[inline]
    pub(super) fn smallest_for(bytes: usize) -> io::Result<Self> {
        if bytes > MAX_SIZE {
            let message = format!("a stack size of {bytes} bytes is over the limit of 1 GiB");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let bytes = bytes.max(MIN_SIZE);
        let doublings = (bytes / MIN_SIZE).ilog2() as usize;
        let floor = MIN_SIZE << doublings;
        let steps = (bytes - floor).div_ceil(floor / CLASSES_PER_DOUBLING);
        Ok(Self((doublings * CLASSES_PER_DOUBLING + steps) as u8))
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0.into()
    }

    /// The bytes that every stack of this class has, at least.
    #[inline]
    pub(crate) fn size(self) -> usize {
        let floor = MIN_SIZE << (self.index() / CLASSES_PER_DOUBLING);
        floor + floor / CLASSES_PER_DOUBLING * (self.index() % CLASSES_PER_DOUBLING)
    }

    #[inline]
    pub(super) fn slot_size(self) -> usize {
        GUARD_SIZE + round_up_to_page(self.size()) + page_size()
    }

    pub(super) fn slots_per_chunk(self) -> usize {
        (MAX_CHUNK_BYTES / self.slot_size()).clamp(1, MAX_SLOTS_PER_CHUNK)
    }
}

/// Where a stack is. It owns nothing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    top: NonZeroUsize,
    /// Its chunk, index and class, in one word so that a slot is passed in two registers. A lent
    /// one has its size in place of the chunk.
    place: usize,
}

impl Slot {
    /// The slot at `index` in the chunk that starts at `start`.
    #[inline]
    pub(super) fn new(class: Class, chunk: usize, start: usize, index: u8) -> Self {
        let end = start + (usize::from(index) + 1) * class.slot_size();
        let step = 1 + (chunk * CHUNK_STAGGER + usize::from(index)) % STAGGER_STEPS;
        let top = NonZeroUsize::new(end - step * CACHE_LINE);
        let place = chunk << 16 | usize::from(index) << 8 | class.index();
        Self { top: top.expect("no mapping ends near address 0"), place }
    }

    #[inline]
    pub(super) fn with_moving_guard(self, moves: bool) -> Self {
        Self { place: self.place | (usize::from(moves) * MOVES), ..self }
    }

    /// Whether its guard has to be [claimed](super::guards::claim) before anything runs on it.
    #[inline]
    pub(super) const fn has_moving_guard(self) -> bool {
        self.place & MOVES != 0
    }

    /// The slot in `memory`, which is the user's and has at least [`MIN_SIZE`] bytes.
    pub(super) fn lent(memory: Range<usize>) -> Self {
        let top = (memory.end & !(CACHE_LINE - 1)) - CACHE_LINE;
        let place = (top - memory.start.next_multiple_of(CACHE_LINE)) << 16 | Class::NONE.index();
        Self { top: NonZeroUsize::new(top).expect("the memory is longer than that"), place }
    }

    #[inline]
    pub(super) fn is_lent(self) -> bool {
        self.class() == Class::NONE
    }

    #[inline]
    pub(super) fn size(self) -> usize {
        if self.is_lent() { self.place >> 16 } else { self.class().size() }
    }

    /// Its chunk's place in the pool's table.
    #[inline]
    pub(super) fn chunk(self) -> usize {
        self.place >> 16
    }

    /// Its own place in the chunk.
    #[inline]
    pub(super) fn index(self) -> u8 {
        ((self.place & !MOVES) >> 8) as u8
    }

    #[inline]
    pub(super) fn class(self) -> Class {
        Class(self.place as u8)
    }

    /// There is a cache line of room above it, for the link of a free list and a moving guard's state.
    #[inline]
    pub(super) fn top<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.top.get())
    }

    /// The whole of a slot that is not lent, guard included.
    #[inline]
    pub(super) fn extent(self) -> Range<usize> {
        let end = round_up_to_page(self.top.get());
        end - self.class().slot_size()..end
    }

    #[inline]
    fn limit(self) -> usize {
        if self.is_lent() { self.top.get() - self.size() } else { self.pooled_limit() }
    }

    /// Where the guard of the [extent](Self::extent) ends. A top lies inside that one's last page.
    #[inline]
    fn pooled_limit(self) -> usize {
        let below_page = !(page_size() - 1);
        ((self.top.get() & below_page) - self.class().size()) & below_page
    }

    /// Where a fault is an overflow. Below lent memory, the guard is the user's affair.
    pub(super) fn guard(self) -> Range<usize> {
        self.limit().saturating_sub(GUARD_SIZE)..self.limit()
    }

    /// From the limit to the top.
    pub(super) fn bounds(self) -> Range<usize> {
        self.limit()..self.top.get()
    }

    /// Whether `address` is in [`bounds`](Self::bounds). Only the lowest page takes the long way.
    #[inline]
    pub(super) fn holds(self, address: usize) -> bool {
        let depth = self.top.get().wrapping_sub(address);
        (1..=self.size()).contains(&depth) || self.bounds().contains(&address)
    }

    /// The page that is touched first.
    pub(super) fn top_page(self) -> Range<usize> {
        let end = self.extent().end;
        end - page_size()..end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_the_smallest_class_that_fits() {
        assert_eq!(Class::for_size(0).unwrap().size(), 64 << 10);
        assert_eq!(Class::smallest_for(0).unwrap(), Class(0));
        assert_eq!(Class::DEFAULT.size(), 256 << 10);
        assert_eq!(Class::THREAD.size(), 2 << 20);
        for class in Class::all() {
            assert_eq!(Class::smallest_for(class.size() - 1).unwrap(), class);
            assert_eq!(Class::smallest_for(class.size()).unwrap(), class);
            let next = Class::all().nth(class.index() + 1);
            assert_eq!(Class::smallest_for(class.size() + 1).ok(), next);
        }
    }

    #[test]
    fn slots_tile_their_chunk_and_keep_half_a_page_below_the_top() {
        for class in Class::all() {
            let mut start = 1 << 32;
            for index in 0..class.slots_per_chunk() {
                let slot = Slot::new(class, class.index(), 1 << 32, index as u8);
                assert_eq!(slot.extent().start, start);
                assert!(slot.bounds().len() >= class.size() + 2048);
                assert!(slot.bounds().end - slot.top_page().start > 2048);
                assert_eq!(slot.bounds().end % CACHE_LINE, 0);
                start = slot.extent().end;
            }
        }
    }
}
