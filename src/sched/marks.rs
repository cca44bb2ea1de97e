//! Marks: what a call sets for the calls inside it. A mark is a shield against interrupts, a time
//! limit, or some scoped values.
//!
//! Each frame of the [`chain`] has a list of marks, so a mark belongs to a stack and not to a
//! thread. It freezes with a continuation, is leaked with it, and is in force again wherever that is
//! resumed. A thread that has none pays nothing for them.
//!
//! A call on the frame's own stack keeps its node there. A call on a foreign stack keeps it on the
//! heap, and its mark is not in force while the frame's own stack is running.

use std::any::Any;
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::{iter, ptr, slice};

use super::clock::{self, Clock};
use crate::continuation::resumer_of;
use crate::stack::chain::{self, Frame, FrameId};
use crate::sys::{Deadline, StaticLock, fatal};

pub(crate) enum Mark {
    /// Holds back interrupts, and the limits outside it.
    Shield,
    /// After `deadline`, calls behave as if the thread were interrupted. It sets no flag and no
    /// timer, so there is nothing to undo when it ends.
    Limit {
        deadline: Deadline,
        /// A call has been told that the time is up.
        reported: Cell<bool>,
    },
    Value(Binding),
    Values(Vec<Binding>),
}

/// A scoped value, under the address of its key.
#[derive(Clone)]
pub(crate) struct Binding {
    key: usize,
    /// Where the value is, which through the `Arc` would take a look at its vtable.
    address: usize,
    value: Arc<dyn Any + Send + Sync>,
}

impl Mark {
    /// Calls `f` with this mark in force.
    #[inline]
    pub(crate) fn around<T>(self, f: impl FnOnce() -> T) -> T {
        self.around_then(f, |_| ()).0
    }

    /// Also returns what `look` makes of the mark once `f` has returned.
    #[inline]
    fn around_then<T, U>(self, f: impl FnOnce() -> T, look: impl FnOnce(&Self) -> U) -> (T, U) {
        if chain::is_on_foreign_stack() {
            let linked = OnHeap::link(self);
            return (f(), look(&linked.take().expect("only this call takes its mark")));
        }
        let node = Node::new(Place::Stack { mark: self, readers: Cell::new(0) });
        let Place::Stack { mark, .. } = &node.place else { unreachable!() };
        // SAFETY: the guard unlinks the node before it goes, or else aborts.
        let _linked = OnStack { frame: unsafe { node.link() }, node: &node };
        (f(), look(mark))
    }

    #[inline]
    fn bindings(&self) -> &[Binding] {
        match self {
            Self::Value(binding) => slice::from_ref(binding),
            Self::Values(bindings) => bindings,
            Self::Shield | Self::Limit { .. } => &[],
        }
    }
}

/// An entry in a frame's list of marks, which has the newest first.
struct Node {
    next: Cell<*const ()>,
    place: Place,
}

// SAFETY: a thread that shares a node with the list's own touches only the lock of `Place::Heap`.
unsafe impl Send for Node {}
// SAFETY: as above.
unsafe impl Sync for Node {}

enum Place {
    Stack {
        mark: Mark,
        /// How many calls of [`Key::with`] borrow from the mark.
        readers: Cell<usize>,
    },
    /// The call takes the mark out when it ends, which may be on another thread.
    Heap(StaticLock<Option<Mark>>),
}

impl Node {
    #[inline]
    fn new(place: Place) -> Self {
        Self { next: Cell::new(ptr::null()), place }
    }

    /// Puts the node at the head of the innermost frame's list.
    ///
    /// # Safety
    /// It stays valid and in place until it has been unlinked.
    #[inline]
    unsafe fn link(&self) -> FrameId {
        chain::attach(|frame| self.next.set(frame.marks.replace(ptr::from_ref(self).cast())))
    }
}

#[inline]
fn nodes(frame: &Frame) -> impl Iterator<Item = &Node> {
    // SAFETY: a listed node is valid, as `link` requires. No caller keeps one while it is unlinked.
    let at = |link: &Cell<*const ()>| unsafe { link.get().cast::<Node>().as_ref() };
    iter::successors(at(&frame.marks), move |node| at(&node.next))
}

/// Takes the first node for which `chosen` holds out of the frame's list.
#[inline]
fn unlink(frame: &Frame, chosen: impl Fn(&Node) -> bool) -> Option<*const Node> {
    let mut link = &frame.marks;
    for node in nodes(frame) {
        if chosen(node) {
            return Some(link.replace(node.next.get()).cast());
        }
        link = &node.next;
    }
    None
}

/// Unlinks a node that is on its frame's own stack.
struct OnStack<'a> {
    frame: FrameId,
    node: &'a Node,
}

impl Drop for OnStack<'_> {
    #[inline]
    fn drop(&mut self) {
        chain::detach(self.frame, |frame| unlink(frame, |node| ptr::eq(node, self.node)))
            .unwrap_or_else(|| chain::moved_by_foreign_coroutine());
        // Only a foreign stack that lies within the frame's own is mistaken for it.
        if matches!(&self.node.place, Place::Stack { readers, .. } if readers.get() > 0) {
            fatal(format_args!("a binding ended while another crate's coroutine was reading it"));
        }
    }
}

/// Ends the mark of a call on a foreign stack.
struct OnHeap {
    frame: FrameId,
    node: Arc<Node>,
}

impl OnHeap {
    #[cold]
    fn link(mark: Mark) -> Self {
        let node = Arc::new(Node::new(Place::Heap(StaticLock::new(Some(mark)))));
        // SAFETY: the list gets a reference of its own, which `free_ended` gives up.
        let linked = Self { frame: unsafe { (*Arc::into_raw(node.clone())).link() }, node };
        linked.free_ended();
        linked
    }

    fn take(&self) -> Option<Mark> {
        let Place::Heap(mark) = &self.node.place else { return None };
        mark.lock().take()
    }

    /// Frees the frame's nodes whose calls have ended, if the frame is on the caller's chain.
    fn free_ended(&self) {
        let ended = |node: &Node| matches!(&node.place, Place::Heap(mark) if mark.lock().is_none());
        while let Some(node) = chain::detach(self.frame, |frame| unlink(frame, ended)).flatten() {
            // SAFETY: this is the list's reference to a node on the heap.
            drop(unsafe { Arc::from_raw(node) });
        }
    }
}

impl Drop for OnHeap {
    fn drop(&mut self) {
        let _mark = self.take();
        self.free_ended();
    }
}

/// Calls `f` with each mark in force, from the innermost outwards, until it returns a value. For a
/// mark on the caller's own stack, `f` also gets the count of its readers.
///
/// `f` may run under a spin lock, so it must not allocate, wait or run a user's code.
#[inline]
fn find<R>(mut f: impl FnMut(&Mark, Option<&Cell<usize>>) -> Option<R>) -> Option<R> {
    let (mut running_at, mut innermost) = (chain::stack_address(), true);
    // SAFETY: the caller's chain does not change during the call.
    for frame in unsafe { chain::walk(chain::top()) } {
        // While the frame's own stack runs, the foreign ones that it has resumed are suspended.
        let on_own_stack = frame.holds(running_at);
        let on_heap = |node: &Node| match &node.place {
            Place::Heap(mark) => f(mark.lock().as_ref()?, None),
            Place::Stack { .. } => None,
        };
        if !on_own_stack && let Some(found) = nodes(frame).find_map(on_heap) {
            return Some(found);
        }
        for node in nodes(frame) {
            if let Place::Stack { mark, readers } = &node.place
                && let Some(found) = f(mark, (innermost && on_own_stack).then_some(readers))
            {
                return Some(found);
            }
        }
        if frame.is_continuation() {
            // SAFETY: it is a continuation on the caller's chain.
            (running_at, innermost) = (unsafe { resumer_of(frame) }.addr(), false);
        }
    }
    None
}

/// Calls `f` with each limit that no shield holds back. Returns whether there is a shield.
#[inline]
fn each_limit(mut f: impl FnMut(Deadline, &Cell<bool>)) -> bool {
    let shield = find(|mark, _| {
        if let Mark::Limit { deadline, reported } = mark {
            f(*deadline, reported);
        }
        matches!(mark, Mark::Shield).then_some(())
    });
    shield.is_some()
}

/// Calls `f` under a time limit. Also returns whether a call inside was told that the time is up.
pub(crate) fn with_limit<T>(deadline: Deadline, f: impl FnOnce() -> T) -> (T, bool) {
    if deadline == Deadline::NEVER {
        return (f(), false);
    }
    let limit = Mark::Limit { deadline, reported: Cell::new(false) };
    limit.around_then(f, |limit| matches!(limit, Mark::Limit { reported, .. } if reported.get()))
}

/// What may cut the caller's interruptible waits short.
#[derive(Clone, Copy)]
pub(crate) struct Exposure {
    /// The thread's interrupt flag.
    pub(crate) flag: bool,
    pub(crate) limit: Deadline,
}

impl Exposure {
    pub(crate) const NONE: Self = Self { flag: false, limit: Deadline::NEVER };

    #[inline]
    pub(crate) fn here() -> Self {
        let mut limit = Deadline::NEVER;
        let shielded = each_limit(|deadline, _| limit = limit.min(deadline));
        Self { flag: !shielded, limit }
    }
}

/// Whether one of the caller's limits has passed. Each that has then counts as reported.
pub(crate) fn out_of_time() -> bool {
    let earliest = Exposure::here().limit;
    if earliest == Deadline::NEVER {
        return false;
    }
    let now = clock::now_beside(earliest, Clock::current().as_ref());
    if earliest <= now {
        each_limit(|deadline, reported| reported.set(reported.get() || deadline <= now));
    }
    earliest <= now
}

/// What values of type `T` are bound to. It is known by its address.
pub(crate) struct Key<T> {
    /// Gives each key an address of its own, which the linker will not merge with another's.
    _identity: AtomicU8,
    _value: PhantomData<fn(T) -> T>,
}

impl<T: Any + Send + Sync> Key<T> {
    pub(crate) const fn new() -> Self {
        Self { _identity: AtomicU8::new(0), _value: PhantomData }
    }

    /// Calls `f` with `value` bound.
    pub(crate) fn bind<R>(&'static self, value: T, f: impl FnOnce() -> R) -> R {
        let (key, value) = (ptr::from_ref(self).addr(), Arc::new(value));
        let address = Arc::as_ptr(&value).expose_provenance();
        Mark::Value(Binding { key, address, value }).around(f)
    }

    /// Calls `f` with the innermost value that is bound, if there is one.
    #[inline]
    pub(crate) fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> Option<R> {
        struct Reading(*const Cell<usize>);

        impl Drop for Reading {
            #[inline]
            fn drop(&mut self) {
                // SAFETY: a node does not go while it has readers.
                unsafe { (*self.0).update(|readers| readers - 1) };
            }
        }

        let key = ptr::from_ref(self).addr();
        // A binding on the caller's own stack outlasts `f`. Any other may end while `f` is suspended.
        let (address, _reading, _share) = find(|mark, readers| {
            let binding = mark.bindings().iter().find(|binding| binding.key == key)?;
            let share = readers.is_none().then(|| binding.value.clone());
            let reading =
                readers.inspect(|count| count.update(|n| n + 1)).map(|count| Reading(count));
            Some((binding.address, reading, share))
        })?;
        // SAFETY: only `bind` uses the key, whose address no other has since it is never freed. The
        // node or the share keeps the value.
        Some(f(unsafe { &*ptr::with_exposed_provenance(address) }))
    }
}

/// The bindings that the caller can see.
pub(crate) fn bindings() -> Vec<Binding> {
    let mut seen = Vec::<Binding>::new();
    // One search for each, since a search must not allocate.
    while let Some(binding) = find(|mark, _| {
        mark.bindings().iter().find(|new| seen.iter().all(|old| old.key != new.key)).cloned()
    }) {
        seen.push(binding);
    }
    seen
}
