//! Standing in any number of lines at once, on a stack of fixed size.

use allocator_api2::alloc::{Allocator, Global};
use allocator_api2::vec::Vec;

use super::queue::{Lines, Node};
use super::{Locked, Signal};

/// The places that one waiter has in several queues, all of which notify one signal.
pub(crate) struct WaitSet<'a, A: Allocator = Global> {
    signal: &'a Signal,
    /// Never grows, so the nodes stay where they are. Queues point into it, so it is never
    /// borrowed as a mutable slice.
    places: Vec<Place<'a>, A>,
}

struct Place<'a> {
    node: Node,
    queue: &'a dyn Lines,
    line: usize,
}

impl<'a> WaitSet<'a> {
    /// Calls `f`, which may join up to `room` lines, and then leaves them all.
    pub(crate) fn with<R>(signal: &'a Signal, room: usize, f: impl FnOnce(&mut Self) -> R) -> R {
        f(&mut Self { signal, places: Vec::with_capacity(room) })
    }
}

impl<'a, A: Allocator> WaitSet<'a, A> {
    /// The same with memory from `allocator`, or `None` if that has too little.
    #[cfg(feature = "intercept")]
    pub(crate) fn with_in<R>(
        signal: &'a Signal,
        room: usize,
        allocator: A,
        f: impl FnOnce(&mut Self) -> R,
    ) -> Option<R> {
        let mut places = Vec::new_in(allocator);
        places.try_reserve_exact(room).ok()?;
        Some(f(&mut Self { signal, places }))
    }

    /// Joins the back of `line`, and unlocks.
    pub(crate) fn add<S, M, const LINES: usize>(
        &mut self,
        locked: Locked<'a, S, M, LINES>,
        line: usize,
        message: &'a mut M,
    ) {
        let index = self.places.len();
        assert!(index < self.places.capacity() && line < LINES);
        let node = Node::new(self.signal, message);
        self.places.push(Place { node, queue: locked.queue(), line });
        // SAFETY: the node lends an `M`, and stays in place until `drop` withdraws it. `with` owns
        // the set, so that happens within `'a`.
        unsafe { locked.join(line, &(*self.places.as_ptr().add(index)).node) };
    }
}

impl<A: Allocator> Drop for WaitSet<'_, A> {
    fn drop(&mut self) {
        for place in &self.places {
            // SAFETY: `add` put the node in that line.
            unsafe { place.queue.withdraw(place.line, &place.node) };
        }
    }
}
