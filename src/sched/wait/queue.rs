//! The waiter queue under every lock, channel, socket and join.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::park_loop::{after_cancel, is_plain};
use super::{Cancel, OnSignal, Signal, Wait, Wakeups};
use crate::sched::{Priority, current, unmount};
use crate::sys::list::{Linked, Links, List};
use crate::sys::{Lock, LockGuard, const_fn, rarely};

/// A waiter's place in a line. It lives on the waiter's stack, and belongs to the lock while queued.
pub(super) struct Node {
    links: Links<Self>,
    signal: NonNull<Signal>,
    /// An `M` of the queue that the node is in.
    message: NonNull<()>,
    queued: Cell<bool>,
}

impl Node {
    #[inline]
    pub(super) fn new<M>(signal: &Signal, message: &mut M) -> Self {
        let (signal, message) = (NonNull::from(signal), NonNull::from(message).cast());
        Self { links: Links::new(), signal, message, queued: Cell::new(true) }
    }
}

impl Linked<0> for Node {
    #[inline(always)]
    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

struct Inner<S, M, const LINES: usize> {
    state: S,
    lines: [List<Node>; LINES],
    _lent: PhantomData<*mut M>,
}

// SAFETY: the nodes belong to the lock, and lend their messages to whoever holds it.
unsafe impl<S: Send, M: Send, const LINES: usize> Send for Inner<S, M, LINES> {}

/// Some state `S` and some lines of waiters, under one short lock. Each waiter lends an `M`, through
/// which a notifier can give or take a value.
#[repr(transparent)]
pub(crate) struct WaitQueue<S, M = (), const LINES: usize = 1>(Lock<Inner<S, M, LINES>>);

impl<S, M, const LINES: usize> WaitQueue<S, M, LINES> {
    const_fn! {
        #[inline]
        pub(crate) const fn new(state: S) -> Self {
            Self(Lock::new(Inner { state, lines: [const { List::new() }; LINES], _lent: PhantomData }))
        }
    }

    /// The holder must not park, block or run users' code.
    #[inline]
    pub(crate) fn lock(&self) -> Locked<'_, S, M, LINES> {
        Locked { inner: self.0.lock(), wakeups: Wakeups::new() }
    }
}

/// A [`WaitQueue`] of any type, as a waiter that leaves sees it.
pub(super) trait Lines {
    /// Takes `node` out of its line, unless a notifier has. Returns whether one has.
    ///
    /// # Safety
    /// `node` was put in `line` of this queue.
    unsafe fn withdraw(&self, line: usize, node: &Node) -> bool;
}

impl<S, M, const LINES: usize> Lines for WaitQueue<S, M, LINES> {
    unsafe fn withdraw(&self, line: usize, node: &Node) -> bool {
        let inner = self.0.lock();
        if node.queued.get() {
            // SAFETY: the node is still where it was put.
            unsafe { inner.lines[line].remove(node.into()) };
        }
        !node.queued.get()
    }
}

/// A locked [`WaitQueue`]. Those whom it has notified are submitted after it is unlocked.
pub(crate) struct Locked<'a, S, M = (), const LINES: usize = 1> {
    // Fields are dropped in order.
    inner: LockGuard<'a, Inner<S, M, LINES>>,
    wakeups: Wakeups,
}

impl<'a, S, M, const LINES: usize> Locked<'a, S, M, LINES> {
    pub(super) fn queue(&self) -> &'a WaitQueue<S, M, LINES> {
        // SAFETY: the guard came from a queue, which is transparent around its lock.
        unsafe { NonNull::from(self.inner.source()).cast().as_ref() }
    }

    /// Puts `node` at the back of `line`, and unlocks.
    ///
    /// # Safety
    /// `node` is new and lends an `M`. It stays in place until it has been withdrawn.
    pub(super) unsafe fn join(self, line: usize, node: &Node) {
        // SAFETY: the caller's promise.
        unsafe { self.inner.lines[line].push_back(node.into()) };
    }

    #[inline]
    pub(crate) fn has_waiters(&self, line: usize) -> bool {
        self.inner.lines[line].front().is_some()
    }

    /// What the longest waiter of `line` lends.
    #[inline]
    pub(crate) fn front(&mut self, line: usize) -> Option<&mut M> {
        // SAFETY: a queued node and its message belong to the lock, which is borrowed exclusively.
        self.inner.lines[line].front().map(|node| unsafe { node.as_ref().message.cast().as_mut() })
    }

    /// Whether `test` holds for what any waiter of `line` lends.
    pub(crate) fn any(&mut self, line: usize, test: impl FnMut(&M) -> bool) -> bool {
        self.messages(line).any(test)
    }

    /// What the waiters of `line` lend, from front to back.
    pub(crate) fn messages(&mut self, line: usize) -> impl Iterator<Item = &M> {
        // SAFETY: as in `front`.
        let message = |node: NonNull<Node>| unsafe { node.as_ref().message.cast().as_ref() };
        self.inner.lines[line].iter().map(message)
    }

    /// Notifies the first `most` waiters of `line` for whom `chosen` holds. Returns how many.
    pub(crate) fn notify_where(
        &mut self,
        line: usize,
        most: usize,
        mut chosen: impl FnMut(&mut M) -> bool,
    ) -> usize {
        let list: &List<Node> = &self.inner.lines[line];
        let (mut next, mut count) = (list.front(), 0);
        while let Some(node) = next.filter(|_| count < most) {
            // SAFETY: the node is queued, so as in `front` and `notify_one`.
            unsafe {
                next = list.after(node);
                if chosen(node.as_ref().message.cast().as_mut()) {
                    list.remove(node);
                    node.as_ref().queued.set(false);
                    Signal::notify(node.as_ref().signal, &mut self.wakeups, Priority::Normal);
                    count += 1;
                }
            }
        }
        count
    }

    /// Notifies the longest waiter of `line`, if there is one. Its wait will not report a `Cancel`.
    #[inline(always)]
    pub(crate) fn notify_one(&mut self, line: usize) -> bool {
        self.notify_one_with(line, Priority::Normal)
    }

    /// The same, for a waiter that others are about to queue up behind, and so should run soon.
    #[inline(never)]
    pub(crate) fn notify_one_soon(&mut self, line: usize) -> bool {
        self.notify_one_with(line, Priority::Soon)
    }

    #[inline(always)]
    fn notify_one_with(&mut self, line: usize, priority: Priority) -> bool {
        let Some(node) = self.inner.lines[line].pop_front() else { return false };
        // SAFETY: the waiter stays until it has seen the notification or has taken this lock.
        unsafe {
            node.as_ref().queued.set(false);
            Signal::notify(node.as_ref().signal, &mut self.wakeups, priority);
        }
        true
    }

    #[inline]
    pub(crate) fn notify_all(&mut self, line: usize) {
        self.notify_all_with(line, Priority::Normal);
    }

    /// As [`notify_all`](Self::notify_all), and asks for `priority` for them.
    #[inline]
    pub(in crate::sched) fn notify_all_with(&mut self, line: usize, priority: Priority) {
        while self.notify_one_with(line, priority) {}
    }

    /// Joins the back of `line`, unlocks, and waits to be notified.
    #[inline(always)]
    pub(crate) fn wait(self, line: usize, message: &mut M, wait: &Wait<'_>) -> Result<(), Cancel> {
        self.wait_at(line, false, message, wait)
    }

    /// As [`wait`](Self::wait), at the front of the line.
    #[inline]
    pub(crate) fn wait_first(
        self,
        line: usize,
        message: &mut M,
        wait: &Wait<'_>,
    ) -> Result<(), Cancel> {
        self.wait_at(line, true, message, wait)
    }

    #[inline(always)]
    fn wait_at(
        self,
        line: usize,
        first: bool,
        message: &mut M,
        wait: &Wait<'_>,
    ) -> Result<(), Cancel> {
        let me = current::known_thread();
        // Asked first, so that the compiler can answer most of it.
        let is_simple = self.wakeups.is_empty()
            && !wait.interruptible
            && wait.on_signal == OnSignal::GoOn
            && current::virtual_thread().is_some_and(|me| is_plain(&me, wait));
        // SAFETY: `me` is the caller, and outlives the signal. Nothing here unwinds, and the node is
        // out of the line before this returns: a notifier has taken it out, or it is withdrawn.
        unsafe {
            let signal = Signal::new(me.as_ref().map(|me| me.as_raw()));
            let (node, queue) = (Node::new(&signal, message), self.queue());
            let list: &List<Node> = &self.inner.lines[line];
            if first {
                list.push_front((&node).into())
            } else {
                list.push_back((&node).into())
            }
            match me {
                Some(me) if is_simple => {
                    let Self { inner, wakeups } = self;
                    mem::forget(wakeups);
                    unmount::unlock_and_park(me.as_raw(), inner, wait);
                }
                Some(_) => drop(self),
                None => {
                    rarely();
                    // Adopting an OS thread allocates, so that is done with the lock free.
                    drop(self);
                    let (me, _locked) = (current::me(), queue.lock());
                    signal.thread.set(Some(me.as_raw()));
                }
            }
            if signal.is_notified() {
                return Ok(());
            }
            match signal.wait_without_yield(wait) {
                Err(cancel) if !queue.withdraw(line, &node) => Err(after_cancel(cancel)),
                _ => Ok(()),
            }
        }
    }

    /// Joins the back of `line`, unlocks, calls `f`, and leaves the line. Also returns whether this
    /// queue notified `signal` meanwhile. Nested calls wait on several queues with one signal.
    pub(crate) fn enqueue<R>(
        self,
        line: usize,
        message: &mut M,
        signal: &Signal,
        f: impl FnOnce() -> R,
    ) -> (R, bool) {
        struct Withdraw<F: FnMut()>(F);

        impl<F: FnMut()> Drop for Withdraw<F> {
            fn drop(&mut self) {
                self.0();
            }
        }

        let (node, queue) = (Node::new(signal, message), self.queue());
        let mut notified = false;
        // SAFETY: the guard takes the node out again, even if `f` unwinds.
        let withdraw = unsafe {
            self.inner.lines[line].push_back((&node).into());
            Withdraw(|| notified = queue.withdraw(line, &node))
        };
        drop(self);
        let result = f();
        drop(withdraw);
        (result, notified)
    }
}

impl<S, M, const LINES: usize> Deref for Locked<'_, S, M, LINES> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        &self.inner.state
    }
}

impl<S, M, const LINES: usize> DerefMut for Locked<'_, S, M, LINES> {
    #[inline]
    fn deref_mut(&mut self) -> &mut S {
        &mut self.inner.state
    }
}
