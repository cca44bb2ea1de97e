//! The messages in a channel. It sits under a spin lock, so it never allocates or frees: the
//! caller brings new blocks and takes spent ones away.

use std::collections::{LinkedList, VecDeque};
use std::mem;

/// A block stops growing here, which is also the most that a drained channel keeps.
const BLOCK_BYTES: usize = 16 << 10;
const SMALLEST_BLOCK: usize = 4;

/// A first-in, first-out queue: one ring, and a chain of blocks behind it during a burst.
pub(super) struct Buffer<T> {
    /// Empty only if `chain` is.
    ring: VecDeque<T>,
    /// None of these is empty.
    chain: LinkedList<VecDeque<T>>,
    len: usize,
}

/// Room for messages, on its way into or out of a [`Buffer`]: a chain of one empty block.
pub(super) struct Block<T>(LinkedList<VecDeque<T>>);

impl<T> Block<T> {
    /// A block that doubles the room for `len` messages, within the limits.
    pub(super) fn after(len: usize) -> Self {
        let most: usize = (BLOCK_BYTES / size_of::<T>().max(1)).max(SMALLEST_BLOCK);
        Self(LinkedList::from([VecDeque::with_capacity(len.clamp(SMALLEST_BLOCK, most))]))
    }
}

impl<T> Buffer<T> {
    /// A buffer that needs no block for up to `room` messages at once.
    pub(super) fn with_room(room: usize) -> Self {
        Self { ring: VecDeque::with_capacity(room), chain: LinkedList::new(), len: 0 }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether [`push`](Self::push) may be called.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        let last: &VecDeque<T> = self.chain.back().unwrap_or(&self.ring);
        last.len() < last.capacity()
    }

    #[inline]
    pub(super) fn push(&mut self, message: T) {
        debug_assert!(self.has_room());
        self.chain.back_mut().unwrap_or(&mut self.ring).push_back(message);
        self.len += 1;
    }

    /// Adds `message` in a new block. Returns what to free, as [`pop`](Self::pop) does.
    pub(super) fn push_in(&mut self, mut block: Block<T>, message: T) -> Option<Block<T>> {
        self.chain.append(&mut block.0);
        self.push(message);
        self.refill()
    }

    /// The oldest message, and a spent block to free once the lock is released.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<(T, Option<Block<T>>)> {
        let message: T = self.ring.pop_front()?;
        self.len -= 1;
        Some((message, self.refill()))
    }

    #[inline]
    fn refill(&mut self) -> Option<Block<T>> {
        if !self.ring.is_empty() {
            return None;
        }
        mem::swap(self.chain.front_mut()?, &mut self.ring);
        let rest: LinkedList<VecDeque<T>> = self.chain.split_off(1);
        Some(Block(mem::replace(&mut self.chain, rest)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_come_out_in_order_and_leave_one_block() {
        let mut buffer = Buffer::<u64>::with_room(0);
        let (mut sent, mut received) = (0, 0);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let longest: usize = 1 << random.u8(..14);
            for _ in 0..random.usize(..=longest) {
                if buffer.has_room() {
                    buffer.push(sent);
                } else {
                    buffer.push_in(Block::after(buffer.len()), sent);
                }
                sent += 1;
            }
            for _ in 0..random.usize(..=buffer.len()) {
                assert_eq!(buffer.pop().unwrap().0, received);
                received += 1;
            }
            assert_eq!(buffer.len() as u64, sent - received);
        }
        assert!(std::iter::from_fn(|| Some(buffer.pop()?.0)).eq(received..sent));
        assert!(buffer.chain.is_empty());
        assert!(buffer.ring.capacity() * size_of::<u64>() <= BLOCK_BYTES);
    }
}
