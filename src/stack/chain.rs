//! The chain of stacks that a thread is running on: its own, and the continuations inside it.
//!
//! One thread-local word, the *top*, points at the [`Frame`] of the innermost stack, and each frame
//! at the one outside it. A switch unlinks nothing. Whoever switches remembers the top and puts it
//! back when thawed, so suspending a nest of continuations costs the same as suspending one.
//!
//! Pins, timeouts and scoped values are *attached* to the frame that is innermost when their call
//! begins. The lowest bit of a link is set while its frame has any. So comparing the top with a
//! frame's address asks both whether that frame is innermost and whether nothing is attached.
//!
//! # Foreign stacks
//! Another crate's coroutine switches stacks without telling the chain. It can suspend inside one
//! of those calls, and then be freed, leaked, or resumed on another thread. Two rules make that safe:
//!
//! 1. The chain never points into a foreign stack.
//! 2. A call that ends follows no pointer that it saved. It looks for its frame, by [`FrameId`], on
//!    the chain that it is running on now, and may not find it.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::{fmt, iter, ptr};

use super::nest::UNGUARDED;
use super::{Slot, Stack};
use crate::sys::{self, fatal, os_thread_local};

/// The bit of a link which says that something may be attached to its frame.
const ATTACHED: usize = 1;

// None has a destructor or needs initialising, so a signal handler may read them.
os_thread_local! {
    static TOP: Cell<*const Frame> = const { Cell::new(ptr::null()) };
    static OS_FRAME: Frame = const { Frame::new(None, None) };
    static OS_BOUNDS: OnceCell<Range<usize>> = const { OnceCell::new() };
}

/// Names the thread that a stack belongs to, in an overflow report.
#[derive(Clone, Copy)]
pub(crate) struct Owner {
    pub(crate) data: *const (),
    /// Writes a phrase such as `thread 'worker'`. It is called with `data`, in a signal handler.
    pub(crate) describe: unsafe fn(*const (), &mut dyn fmt::Write) -> fmt::Result,
}

/// Unlike a frame's address, it is never used again.
#[derive(Clone, Copy)]
pub(crate) struct FrameId(u64);

/// One stack of the chain.
pub(crate) struct Frame {
    parent: Cell<*const Frame>,
    /// `None` for an OS thread's own stack, which is on the chain only while something is attached.
    pub(super) slot: Option<Slot>,
    /// Only a virtual thread's stack has one.
    pub(super) owner: Option<Owner>,
    /// Once guards move: the top when this thread or continuation was last frozen. Null before that.
    pub(super) innermost: Cell<*const Frame>,
    /// Zero until something is first attached.
    id: Cell<u64>,
    pins: Cell<usize>,
    /// Null without pins. Atomic, because a dump reads it while `blocking` runs on the chain.
    pinned_at: AtomicPtr<Location<'static>>,
    /// Null, or the head of the list of timeouts and scoped values that a layer above keeps.
    pub(crate) marks: Cell<*const ()>,
}

impl Frame {
    #[inline]
    const fn new(slot: Option<Slot>, owner: Option<Owner>) -> Self {
        Self {
            parent: Cell::new(ptr::null()),
            slot,
            owner,
            innermost: Cell::new(ptr::null()),
            id: Cell::new(0),
            pins: Cell::new(0),
            pinned_at: AtomicPtr::new(ptr::null_mut()),
            marks: Cell::new(ptr::null()),
        }
    }

    /// A virtual thread. Its chain ends here, whatever its carrier was running.
    #[inline]
    pub(crate) fn root(stack: &Stack, owner: Owner) -> Self {
        Self::new(Some(stack.slot), Some(owner))
    }

    #[inline]
    pub(crate) fn continuation(stack: &Stack) -> Self {
        let frame = Self::new(Some(stack.slot), None);
        if stack.slot.has_moving_guard() {
            frame.set_parent(UNGUARDED);
        }
        frame
    }

    #[inline]
    pub(crate) fn is_continuation(&self) -> bool {
        self.owner.is_none() && self.slot.is_some()
    }

    /// What the top was when this continuation was last resumed. While one whose guard moves is not
    /// running, it differs from every top.
    #[inline]
    pub(crate) fn parent(&self) -> *const Frame {
        self.parent.get()
    }

    #[inline]
    pub(crate) fn set_parent(&self, parent: *const Frame) {
        self.parent.set(parent);
    }

    /// The usable addresses of this frame's stack; none for an OS thread's own.
    #[inline]
    pub(crate) fn bounds(&self) -> Range<usize> {
        self.slot.map_or(0..0, Slot::bounds)
    }

    /// The guard just below those addresses.
    pub(crate) fn guard(&self) -> Range<usize> {
        self.slot.map_or(0..0, Slot::guard)
    }

    /// Whether `address` is on the stack of this frame, which is on the caller's chain.
    #[inline]
    pub(crate) fn holds(&self, address: usize) -> bool {
        match self.slot {
            Some(slot) => slot.holds(address),
            None => OS_BOUNDS.with(|known| known.get().is_some_and(|os| os.contains(&address))),
        }
    }

    #[inline]
    fn pinned_at(&self) -> Option<&'static Location<'static>> {
        // SAFETY: only such references are stored.
        unsafe { self.pinned_at.load(Relaxed).as_ref() }
    }

    #[inline]
    fn id(&self) -> FrameId {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if self.id.get() == 0 {
            self.id.set(NEXT.fetch_add(1, Relaxed));
        }
        FrameId(self.id.get())
    }

    /// Returns where the pin that was innermost until now was made.
    #[inline]
    fn add_pin(&self, location: &'static Location<'static>) -> Option<&'static Location<'static>> {
        let outer = self.pinned_at();
        self.set_pins(self.pins.get() + 1, Some(location));
        outer
    }

    #[inline]
    fn set_pins(&self, pins: usize, innermost: Option<&'static Location<'static>>) {
        self.pins.set(pins);
        self.pinned_at.store(innermost.map_or(ptr::null(), ptr::from_ref).cast_mut(), Relaxed);
    }

    /// Whether this frame is on the caller's chain.
    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        // SAFETY: the caller's chain does not change during the call.
        unsafe { walk(top()) }.any(|frame| ptr::eq(frame, self))
    }
}

/// Ends the process, because a stack of the chain runs where its chain cannot be reached.
#[cold]
pub(crate) fn moved_by_foreign_coroutine() -> ! {
    fatal(format_args!(
        "another crate's coroutine suspended a running continuation, and resumed it inside \
         another thread or continuation"
    ))
}

#[inline]
fn with_attached(frame: *const Frame) -> *const Frame {
    frame.map_addr(|address| address | ATTACHED)
}

/// # Safety
/// As for [`walk`].
#[inline]
unsafe fn frame_at<'a>(link: *const Frame) -> Option<&'a Frame> {
    // SAFETY: every frame of a chain is valid, as `set_top` requires.
    unsafe { link.map_addr(|address| address & !ATTACHED).as_ref() }
}

/// The link to the innermost frame, or null on an OS thread's own stack with nothing attached. It
/// may be compared, saved and passed to this module's functions, but not dereferenced.
#[inline(always)]
pub(crate) fn top() -> *const Frame {
    TOP.with(Cell::get)
}

/// # Safety
/// `link` is null, or its frame and all outside it stay valid and in place while they are on the
/// chain. Only one OS thread at a time runs with that chain.
#[inline(always)]
pub(crate) unsafe fn set_top(link: *const Frame) {
    TOP.with(|top| top.set(link));
}

/// The frames from `top` outwards.
///
/// # Safety
/// `top` is null or the top of a chain that stays as it is during `'a`.
#[inline]
pub(crate) unsafe fn walk<'a>(top: *const Frame) -> impl Iterator<Item = &'a Frame> {
    // SAFETY: the caller's promise.
    unsafe { iter::successors(frame_at(top), |frame| frame_at(frame.parent())) }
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
        sys::rarely();
        // SAFETY: the caller's promise.
        let inner = unsafe { frame_at(top) }?;
        let pin = inner.pinned_at().filter(|_| top.addr() & ATTACHED != 0);
        if pin.is_some() || ptr::eq(inner, frame) {
            return pin;
        }
        top = inner.parent();
    }
    None
}

/// An address on the stack that the caller is running on.
#[inline(always)]
pub(crate) fn stack_address() -> usize {
    crate::switch::stack_pointer()
}

/// Whether the caller runs on another stack than the innermost of the chain.
#[inline]
pub(crate) fn is_on_foreign_stack() -> bool {
    let address = stack_address();
    // SAFETY: the caller's chain does not change while the frame is borrowed.
    !match unsafe { frame_at(top()) }.and_then(|frame| frame.slot) {
        Some(slot) => slot.holds(address),
        None => OS_BOUNDS.with(|os| os.get_or_init(os_bounds).contains(&address)),
    }
}

/// The addresses that are surely the calling OS thread's own stack. Deeper ones count as foreign,
/// which is slower but safe: under `ulimit -s unlimited`, libc gives the main thread all the free
/// addresses below it, where a foreign stack may be allocated later.
fn os_bounds() -> Range<usize> {
    /// The least room that the kernel leaves below the main stack, its `MIN_GAP`.
    const SURE: usize = 128 << 20;
    let stack = sys::thread::stack();
    stack.start.max(stack.end.saturating_sub(SURE))..stack.end
}

/// Lets `add`, which must not switch stacks, attach something to the innermost frame.
#[inline]
pub(crate) fn attach(add: impl FnOnce(&Frame)) -> FrameId {
    let link = if top().is_null() { OS_FRAME.with(ptr::from_ref) } else { top() };
    // SAFETY: it is the top, or has no parent and lasts as long as the thread-local that holds it.
    let frame = unsafe {
        set_top(with_attached(link));
        frame_at(link).unwrap_unchecked()
    };
    add(frame);
    frame.id()
}

/// Lets `remove`, which must not switch stacks, detach something from the frame with this id.
/// Returns `None` if that frame is not on the caller's chain.
#[inline]
pub(crate) fn detach<R>(id: FrameId, remove: impl FnOnce(&Frame) -> R) -> Option<R> {
    // SAFETY: the caller's chain does not change while the frame is borrowed.
    let frame = unsafe { walk(top()) }.find(|frame| frame.id.get() == id.0)?;
    let removed = remove(frame);
    if frame.pins.get() == 0 && frame.marks.get().is_null() && top() == with_attached(frame) {
        // SAFETY: the chain keeps its frames, or loses its only one.
        unsafe { set_top(if frame.slot.is_none() { ptr::null() } else { frame }) };
    }
    Some(removed)
}

/// Runs `f`, and refuses every suspension that would leave it unfinished. It allocates nothing.
///
/// A continuation that was running when `pinned` was called cannot be suspended until it returns.
/// One that is resumed inside `f` can suspend itself as usual. Calls may nest.
#[inline]
#[track_caller]
pub fn pinned<T>(f: impl FnOnce() -> T) -> T {
    let (location, mut outer, mut _thread) = (Location::caller(), None, None);
    let frame = attach(|frame| {
        outer = frame.add_pin(location);
        if frame.is_continuation() && !frame.holds(stack_address()) {
            _thread = pin_thread(frame, location);
        }
    });
    let _pin = Pin { frame, outer };
    f()
}

/// A call on a foreign stack can outlast the continuation that it pins, so it pins the thread too.
#[cold]
fn pin_thread(inner: &Frame, location: &'static Location<'static>) -> Option<Pin> {
    // SAFETY: `inner` is on the caller's chain, which does not change during the call.
    let (last, thread) = unsafe { walk(inner).zip(walk(inner).skip(1)) }
        .find(|(_, parent)| parent.owner.is_some())?;
    last.set_parent(with_attached(thread));
    Some(Pin { frame: thread.id(), outer: thread.add_pin(location) })
}

/// Takes one pin off a frame when it is dropped.
struct Pin {
    frame: FrameId,
    /// Where the pin that was innermost on the frame before was made.
    outer: Option<&'static Location<'static>>,
}

impl Drop for Pin {
    /// A frame that is out of reach stays pinned, which is slow but safe.
    #[inline]
    fn drop(&mut self) {
        detach(self.frame, |frame| {
            let left = frame.pins.get() - 1;
            frame.set_pins(left, self.outer.or(frame.pinned_at()).filter(|_| left > 0));
        });
    }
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
    let here = stack_address();
    // SAFETY: the caller's chain does not change during the call.
    let mut stacks = unsafe { walk(top()) }.map(Frame::bounds);
    // The caller may be on a resumer's stack, or on that of another library or a signal handler.
    stacks.find(|bounds| bounds.contains(&here)).map(|bounds| here - bounds.start)
}
