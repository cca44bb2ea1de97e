//! The chain of what this OS thread is running: stacks within stacks, and the pins and marks between.
//!
//! One thread-local word points at the innermost [`Frame`], and each frame at the one outside it.
//! A switch unlinks nothing. Whoever switches remembers the top and puts it back when thawed,
//! so suspending a whole nest of continuations costs the same as suspending one.

use std::cell::Cell;
use std::ops::Range;
use std::panic::Location;
use std::{fmt, iter, ptr};

use super::{Slot, Stack};
use crate::sys::os_thread_local;

os_thread_local! {
    // Has no destructor and needs no initialising, so a signal handler may read it.
    static TOP: Cell<*const Frame> = const { Cell::new(ptr::null()) };
}

/// Names the thread that a stack belongs to, in an overflow report.
#[derive(Clone, Copy)]
pub(crate) struct Owner {
    pub(crate) data: *const (),
    /// Writes a phrase such as `thread 'worker'`. It is called with `data`, in a signal handler.
    pub(crate) describe: unsafe fn(*const (), &mut dyn fmt::Write) -> fmt::Result,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Thread(Slot, Owner),
    Continuation(Slot),
    Pin(&'static Location<'static>),
    /// Something that a layer above keeps for the length of a call.
    Mark(*const ()),
}

/// A link of the chain.
pub(crate) struct Frame {
    parent: Cell<*const Frame>,
    pub(super) kind: Kind,
}

impl Frame {
    /// A virtual thread. Its chain ends here, whatever its carrier was running.
    #[inline]
    pub(crate) fn root(stack: &Stack, owner: Owner) -> Self {
        Self { parent: Cell::new(ptr::null()), kind: Kind::Thread(stack.slot, owner) }
    }

    #[inline]
    pub(crate) fn continuation(stack: &Stack) -> Self {
        Self { parent: Cell::new(ptr::null()), kind: Kind::Continuation(stack.slot) }
    }

    #[inline]
    pub(crate) fn pin(location: &'static Location<'static>) -> Self {
        Self { parent: Cell::new(top()), kind: Kind::Pin(location) }
    }

    #[inline]
    pub(crate) fn mark(mark: *const ()) -> Self {
        Self { parent: Cell::new(top()), kind: Kind::Mark(mark) }
    }

    /// Makes this pin or mark, which has just been made, the top during `f`.
    #[inline]
    pub(crate) fn around<T>(self, f: impl FnOnce() -> T) -> T {
        struct Unlink<'a>(&'a Frame);

        impl Drop for Unlink<'_> {
            #[inline]
            fn drop(&mut self) {
                // SAFETY: the parent was the top before, and is running whenever this stack is.
                unsafe { set_top(self.0.parent()) };
            }
        }

        debug_assert_eq!(self.parent(), top());
        let _unlink = Unlink(&self);
        // SAFETY: `_unlink` takes the frame off the chain before it goes, even if `f` unwinds.
        unsafe { set_top(&self) };
        f()
    }

    #[inline]
    pub(crate) fn as_mark(&self) -> Option<*const ()> {
        if let Kind::Mark(mark) = self.kind { Some(mark) } else { None }
    }

    #[inline]
    pub(crate) fn is_continuation(&self) -> bool {
        matches!(self.kind, Kind::Continuation(_))
    }

    #[inline]
    pub(crate) fn parent(&self) -> *const Frame {
        self.parent.get()
    }

    #[inline]
    pub(crate) fn set_parent(&self, parent: *const Frame) {
        self.parent.set(parent);
    }

    pub(super) fn slot(&self) -> Option<Slot> {
        match self.kind {
            Kind::Thread(slot, _) | Kind::Continuation(slot) => Some(slot),
            Kind::Pin(_) | Kind::Mark(_) => None,
        }
    }

    /// The usable addresses of this frame's stack; none for a pin or a mark.
    #[inline]
    pub(crate) fn bounds(&self) -> Range<usize> {
        self.slot().map_or(0..0, Slot::bounds)
    }
}

/// The innermost frame, or null on an OS thread's own stack with no pin or mark.
#[inline(always)]
pub(crate) fn top() -> *const Frame {
    TOP.with(Cell::get)
}

/// # Safety
/// `frame` is null, or it and all frames outside it stay valid and in place while it is on the chain.
#[inline(always)]
pub(crate) unsafe fn set_top(frame: *const Frame) {
    TOP.with(|top| top.set(frame));
}

/// The frames from `top` outwards.
///
/// # Safety
/// `top` is null or the top of a chain that stays as it is during `'a`.
#[inline]
pub(crate) unsafe fn walk<'a>(top: *const Frame) -> impl Iterator<Item = &'a Frame> {
    // SAFETY: every frame of a chain is valid, as `set_top` requires.
    unsafe { iter::successors(top.as_ref(), |frame| frame.parent().as_ref()) }
}

/// Where the innermost pin inside `frame` was made, if there is one.
///
/// # Safety
/// As for [`walk`].
#[inline]
pub(crate) unsafe fn pin_between(
    mut top: *const Frame,
    frame: *const Frame,
) -> Option<&'static Location<'static>> {
    while top != frame {
        // SAFETY: the caller vouches for the chain.
        let inner: &Frame = unsafe { top.as_ref() }?;
        if let Kind::Pin(location) = inner.kind {
            return Some(location);
        }
        top = inner.parent();
    }
    None
}

/// How many bytes are left on the stack of the running continuation or virtual thread, or `None`
/// on an OS thread's own stack.
///
/// ```
/// use parkway::{Continuation, Step, Yielder, remaining_stack};
///
/// fn descend() -> u32 {
///     match remaining_stack() {
///         Some(left) if left > 32 << 10 => std::hint::black_box(descend()) + 1,
///         _ => 0,
///     }
/// }
///
/// let mut deep = Continuation::new(|_: &Yielder<(), ()>, ()| descend());
/// assert!(matches!(deep.resume(()), Step::Done(100..)));
/// ```
#[inline(never)]
pub fn remaining_stack() -> Option<usize> {
    let marker = 0_u8;
    let here: usize = (&raw const marker).addr();
    // SAFETY: the chain does not change while this function runs.
    let bounds: Range<usize> = unsafe { walk(top()) }.find_map(Frame::slot)?.bounds();
    // Another library, or a signal handler, may have moved to a stack of its own.
    bounds.contains(&here).then(|| here - bounds.start)
}
