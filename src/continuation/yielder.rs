//! The body's side of a continuation.

use std::error::Error;
use std::ops::Range;
use std::panic::{self, Location};
use std::{fmt, ptr};

use super::chain::{self, Frame};
use super::raw::{Header, Types};
use crate::stack::{guards_move, valgrind};
use crate::switch;

/// Lets the body of a [`Continuation`](crate::Continuation) suspend it, from any depth of calls.
///
/// That includes the inside of other continuations: see
/// [`Continuation::scope`](crate::Continuation::scope).
///
/// A yielder cannot leave its body:
///
/// ```compile_fail
/// # use parkway::{Continuation, Yielder};
/// Continuation::new(|yielder: &Yielder<(), ()>, ()| yielder);
/// ```
///
/// Nor its thread:
///
/// ```compile_fail,E0277
/// fn shared<T: Sync>() {}
/// shared::<parkway::Yielder<(), ()>>();
/// ```
///
/// ```compile_fail,E0277
/// fn sent<T: Send>() {}
/// sent::<parkway::Yielder<(), ()>>();
/// ```
///
/// And it is invariant, so that a short borrow cannot pass for a long one in either direction:
///
/// ```compile_fail
/// # use parkway::Yielder;
/// fn shorten<'y, 'a>(y: &'y Yielder<(), &'static str>) -> &'y Yielder<(), &'a str> { y }
/// ```
///
/// ```compile_fail
/// # use parkway::Yielder;
/// fn lengthen<'y, 'a>(y: &'y Yielder<&'a str, ()>) -> &'y Yielder<&'static str, ()> { y }
/// ```
#[repr(transparent)]
pub struct Yielder<In, Out> {
    header: Header,
    _types: Types<(In, Out)>,
}

impl<In, Out> Yielder<In, Out> {
    /// # Safety
    /// These are the types of the continuation that `header` belongs to.
    #[inline]
    pub(super) unsafe fn new(header: &Header) -> &Self {
        // SAFETY: a yielder is a transparent wrapper.
        unsafe { &*ptr::from_ref(header).cast() }
    }

    pub(crate) fn stack_bounds(&self) -> Range<usize> {
        self.header.frame.bounds()
    }

    /// Makes `resume` return `out`, and returns the input of the next `resume`.
    ///
    /// If the continuation is dropped instead, this call unwinds, without running the panic hook.
    ///
    /// # Panics
    /// If the suspension would cross a [`pinned`](crate::pinned) call, or the continuation is not
    /// running. [`try_suspend`](Self::try_suspend) returns these as errors.
    #[inline(always)]
    #[track_caller]
    pub fn suspend(&self, out: Out) -> In {
        if chain::top() != &self.header.frame {
            return self.suspend_from_within(out);
        }
        // SAFETY: the continuation is the top of the chain.
        unsafe { self.header.suspend(out, || ()) }
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn suspend_from_within(&self, out: Out) -> In {
        if let Some(reason) = refusal(&self.header.frame) {
            panic!("{reason}");
        }
        // SAFETY: nothing refuses it.
        unsafe { self.suspend_chain(out) }
    }

    /// Suspends the continuation and all that run inside it.
    ///
    /// # Safety
    /// [`refusal`] has found nothing.
    #[inline]
    unsafe fn suspend_chain(&self, out: Out) -> In {
        let (top, frame) = (chain::top(), &self.header.frame);
        let has_guards_within = top != frame && guards_move();
        // SAFETY: the frames from `top` to the continuation's are frozen with it, and whoever
        // resumes it links that one to the rest.
        unsafe {
            has_guards_within.then(|| frame.release_within());
            self.header.suspend(out, || {
                chain::set_top(top);
                has_guards_within.then(|| frame.claim_within());
            })
        }
    }

    /// As [`suspend`](Self::suspend), but gives `out` back, with the reason, if it cannot suspend.
    ///
    /// A destructor should use this one. It may be running because the continuation is being
    /// dropped, and `suspend` would then unwind out of it, which aborts the process.
    ///
    /// ```
    /// use parkway::{Continuation, Refusal, Step, Yielder, pinned};
    ///
    /// let mut c = Continuation::new(|yielder: &Yielder<(), u8>, ()| {
    ///     let error = pinned(|| yielder.try_suspend(7)).unwrap_err();
    ///     assert!(matches!(error.reason(), Refusal::Pinned(_)));
    ///     yielder.suspend(error.into_inner());
    /// });
    /// assert_eq!(c.resume(()), Step::Yielded(7));
    /// ```
    #[inline]
    pub fn try_suspend(&self, out: Out) -> Result<In, SuspendError<Out>> {
        let closing = self.header.closing.get().then_some(Refusal::Dropped);
        match refusal(&self.header.frame).or(closing) {
            Some(reason) => Err(SuspendError { reason, out }),
            // SAFETY: nothing refuses it.
            None => Ok(unsafe { self.suspend_chain(out) }),
        }
    }

    /// Calls `f` on the unused part of the resumer's stack, for a deep call out of a small one.
    ///
    /// In all else it is a [`pinned`](crate::pinned) call by the body: it cannot suspend, it has
    /// the body's thread-locals, time limits and scoped values, and its panic comes out here. Code
    /// that is not on the body's own stack, as inside `f` or an inner continuation, stays where it is.
    ///
    /// ```
    /// use parkway::{Continuation, Stack, Step, Yielder};
    ///
    /// let body = |yielder: &Yielder<(), ()>, ()| {
    ///     yielder.on_resumer_stack(|| std::hint::black_box(&[1_u8; 200_000].to_owned()).len())
    /// };
    /// let mut small = Continuation::with_stack(Stack::new(64 << 10)?, body);
    /// assert_eq!(small.resume(()), Step::Done(200_000));
    /// # std::io::Result::Ok(())
    /// ```
    #[doc(alias = "on_parent_stack")]
    #[track_caller]
    pub fn on_resumer_stack<T>(&self, f: impl FnOnce() -> T) -> T {
        /// Keeps the frame of `f` out of the caller's.
        #[inline(never)]
        fn in_place<T>(f: impl FnOnce() -> T) -> T {
            f()
        }

        let Header { frame, link, .. } = &self.header;
        chain::pinned(|| {
            if !(frame.holds(switch::stack_pointer()) && frame.is_running()) {
                return in_place(f);
            }
            let frozen = link.resumer().addr();
            valgrind::allow_writes(frozen - switch::FRESH_REACH..frozen);
            // SAFETY: the resumer waits, since the continuation is running and pinned. Its body
            // cannot end or come here again before this call returns, being on the stack that
            // the call has left.
            let outcome = unsafe { switch::call_on_resumer(link, f) };
            outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }
}

impl<In, Out> fmt::Debug for Yielder<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Yielder").finish_non_exhaustive()
    }
}

/// What on the chain keeps the continuation at `frame` from being suspended.
#[inline]
fn refusal(frame: &Frame) -> Option<Refusal> {
    if !frame.is_running() {
        return Some(Refusal::NotRunning);
    }
    // SAFETY: the caller's chain does not change during the call.
    unsafe { chain::pin_between(chain::top(), frame) }.map(Refusal::Pinned)
}

/// Why a continuation could not be suspended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The suspension would cross the call to [`pinned`](crate::pinned) made here.
    Pinned(&'static Location<'static>),
    /// The caller is not running inside the yielder's continuation.
    NotRunning,
    /// The continuation is being dropped, so nobody would resume it.
    Dropped,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot suspend a continuation that is ")?;
        match self {
            Self::Pinned(location) => write!(f, "pinned at {location}"),
            Self::NotRunning => f.write_str("not running"),
            Self::Dropped => f.write_str("being dropped"),
        }
    }
}

/// The error of [`Yielder::try_suspend`]: the reason, and the value that was not yielded.
pub struct SuspendError<Out> {
    reason: Refusal,
    out: Out,
}

impl<Out> SuspendError<Out> {
    /// Why the suspension was refused.
    pub fn reason(&self) -> Refusal {
        self.reason
    }

    /// The value that was not yielded.
    pub fn into_inner(self) -> Out {
        self.out
    }
}

impl<Out> fmt::Debug for SuspendError<Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SuspendError").field("reason", &self.reason).finish_non_exhaustive()
    }
}

impl<Out> fmt::Display for SuspendError<Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(f)
    }
}

impl<Out> Error for SuspendError<Out> {}
