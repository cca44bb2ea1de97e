//! What a call sets for the calls inside it: shields, time limits and scoped values.
//!
//! A mark is a frame of the chain, so it belongs to a stack and not to a thread. It freezes with a
//! continuation, is leaked with it, and is in force again wherever that is resumed. A thread that
//! has none pays nothing for them.

use std::any::Any;
use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use crate::continuation::chain::{self, Frame};
use crate::sys::Deadline;

pub(crate) enum Mark<'a> {
    /// Holds back interrupts, and the limits outside it.
    Shield,
    Limit(&'a Limit),
    Values(&'a [Binding]),
}

/// A time after which the calls inside behave as if the thread were interrupted. It sets no flag
/// and no timer, so there is nothing to undo when it ends.
pub(crate) struct Limit {
    deadline: Deadline,
    felt: Cell<bool>,
}

impl Limit {
    pub(crate) fn new(deadline: Deadline) -> Self {
        Self { deadline, felt: Cell::new(false) }
    }

    /// Whether a call has been told that the time is up.
    pub(crate) fn was_felt(&self) -> bool {
        self.felt.get()
    }
}

/// A scoped value, under the address of its key.
#[derive(Clone)]
pub(crate) struct Binding {
    key: usize,
    /// Where the value is, which through the `Arc` would take a look at its vtable.
    address: usize,
    value: Arc<dyn Any + Send + Sync>,
}

impl Binding {
    pub(crate) fn new<T: Any + Send + Sync>(key: usize, value: T) -> Self {
        let value: Arc<T> = Arc::new(value);
        Self { key, address: Arc::as_ptr(&value).expose_provenance(), value }
    }
}

impl Mark<'_> {
    #[inline]
    pub(crate) fn around<T>(&self, f: impl FnOnce() -> T) -> T {
        Frame::mark(ptr::from_ref(self).cast()).around(f)
    }
}

/// # Safety
/// `frame` is on the caller's chain.
#[inline]
unsafe fn mark_of(frame: &Frame) -> Option<&Mark<'_>> {
    // SAFETY: only `around` makes such frames, and it borrows the mark for as long as they last.
    frame.as_mark().map(|mark| unsafe { &*mark.cast() })
}

/// Calls `f`, which must run no user's code, with each mark from the innermost outwards.
#[inline]
fn each(mut f: impl FnMut(&Mark<'_>)) {
    // SAFETY: the chain does not change during the call.
    unsafe { chain::walk(chain::top()).filter_map(|frame| mark_of(frame)).for_each(&mut f) }
}

/// Calls `f` with the limits that no shield holds back. Returns whether there is a shield.
#[inline]
fn each_limit(mut f: impl FnMut(&Limit)) -> bool {
    let mut shielded: bool = false;
    each(|mark| match mark {
        Mark::Shield => shielded = true,
        Mark::Limit(limit) if !shielded => f(limit),
        _ => {}
    });
    shielded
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
        let mut limit: Deadline = Deadline::NEVER;
        let shielded: bool = each_limit(|inner| limit = limit.min(inner.deadline));
        Self { flag: !shielded, limit }
    }
}

/// Whether one of the caller's limits has passed. Each that has is then felt.
pub(crate) fn out_of_time() -> bool {
    let (mut now, mut passed): (Option<Deadline>, bool) = (None, false);
    each_limit(|limit| {
        if limit.deadline <= *now.get_or_insert_with(Deadline::now) {
            limit.felt.set(true);
            passed = true;
        }
    });
    passed
}

/// Calls `f` with the innermost value that is bound to `key`, if there is one.
///
/// # Safety
/// Every value that is bound to `key` is a `T`.
#[inline]
pub(crate) unsafe fn with_value<T, R>(key: usize, f: impl FnOnce(&T) -> R) -> Option<R> {
    let mut same_stack: bool = true;
    // SAFETY: the chain does not change during the search. A mark on the caller's own stack
    // outlasts `f`. One further out does not if `f` suspends, so then the value is shared first.
    let found: Option<&Binding> = unsafe {
        chain::walk(chain::top()).find_map(|frame| {
            same_stack &= !frame.is_continuation();
            let Mark::Values(bindings) = mark_of(frame)? else { return None };
            bindings.iter().find(|binding| binding.key == key)
        })
    };
    let binding: &Binding = found?;
    // SAFETY: the caller vouches for the type, and the mark or the share keeps the value.
    let value: &T = unsafe { &*ptr::with_exposed_provenance(binding.address) };
    if same_stack {
        return Some(f(value));
    }
    let _share = binding.value.clone();
    Some(f(value))
}

/// The bindings that the caller can see.
pub(crate) fn bindings() -> Vec<Binding> {
    let mut seen: Vec<Binding> = Vec::new();
    each(|mark| {
        let Mark::Values(bindings) = mark else { return };
        for binding in *bindings {
            if seen.iter().all(|inner| inner.key != binding.key) {
                seen.push(binding.clone());
            }
        }
    });
    seen
}
