//! The messages in a channel. It sits under a spin lock, so it never allocates or frees: the
//! caller brings new segments and takes spent ones away.

use std::collections::{LinkedList, VecDeque};
use std::mem;

/// A segment stops growing here, which is also the most that a drained channel keeps.
const SEGMENT_BYTES: usize = 16 << 10;
const SMALLEST_SEGMENT: usize = 4;

/// A first-in, first-out queue: one ring, and a list of segments behind it during a burst.
pub(super) struct Buffer<T> {
    /// Empty only if `overflow` is.
    ring: VecDeque<T>,
    /// None of these is empty.
    overflow: LinkedList<VecDeque<T>>,
    len: usize,
}

/// Room for messages, on its way into or out of a [`Buffer`]: a list of one empty segment.
pub(super) struct Segment<T>(LinkedList<VecDeque<T>>);

impl<T> Segment<T> {
    /// A segment that doubles the room for `len` messages, within the limits.
    pub(super) fn after(len: usize) -> Self {
        let most = (SEGMENT_BYTES / size_of::<T>().max(1)).max(SMALLEST_SEGMENT);
        Self(LinkedList::from([VecDeque::with_capacity(len.clamp(SMALLEST_SEGMENT, most))]))
    }
}

impl<T> Buffer<T> {
    /// A buffer that needs no segment for up to `room` messages at once.
    pub(super) fn with_room(room: usize) -> Self {
        Self { ring: VecDeque::with_capacity(room), overflow: LinkedList::new(), len: 0 }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether [`push`](Self::push) may be called.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        let last = self.overflow.back().unwrap_or(&self.ring);
        last.len() < last.capacity()
    }

    #[inline]
    pub(super) fn push(&mut self, message: T) {
        debug_assert!(self.has_room());
        self.overflow.back_mut().unwrap_or(&mut self.ring).push_back(message);
        self.len += 1;
    }

    /// Adds `message` in a new segment. Returns what to free, as [`pop`](Self::pop) does.
    pub(super) fn push_in(&mut self, mut segment: Segment<T>, message: T) -> Option<Segment<T>> {
        self.overflow.append(&mut segment.0);
        self.push(message);
        self.refill()
    }

    /// The oldest message, and a spent segment to free once the lock is released.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<(T, Option<Segment<T>>)> {
        let message = self.ring.pop_front()?;
        self.len -= 1;
        Some((message, self.refill()))
    }

    #[inline]
    fn refill(&mut self) -> Option<Segment<T>> {
        if !self.ring.is_empty() {
            return None;
        }
        mem::swap(self.overflow.front_mut()?, &mut self.ring);
        let rest = self.overflow.split_off(1);
        Some(Segment(mem::replace(&mut self.overflow, rest)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_come_out_in_order_and_leave_one_segment() {
        let mut buffer = Buffer::<u64>::with_room(0);
        let (mut sent, mut received) = (0, 0);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let longest = 1 << random.u8(..14);
            for _ in 0..random.usize(..=longest) {
                if buffer.has_room() {
                    buffer.push(sent);
                } else {
                    buffer.push_in(Segment::after(buffer.len()), sent);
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
        assert!(buffer.overflow.is_empty());
        assert!(buffer.ring.capacity() * size_of::<u64>() <= SEGMENT_BYTES);
    }
}
