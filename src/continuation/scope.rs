//! A continuation that may borrow, because it cannot outlive a call.

use std::fmt;

use super::owned::default_stack;
use super::raw::Raw;
use super::{Continuation, Step, Trap, Yielder};
use crate::stack::Stack;
use crate::sys::fatal;

impl<In, Out, Ret> Continuation<In, Out, Ret> {
    /// Makes a continuation whose body and values may borrow, and lends it to `driver`. If it is
    /// unfinished when `driver` returns or panics, it is unwound, as a dropped one is.
    ///
    /// It may borrow the [`Yielder`] of a continuation that it runs in. Suspending that one
    /// suspends both, and resuming it goes on in the inner one:
    ///
    /// ```
    /// use parkway::{Continuation, Step, Yielder};
    ///
    /// let mut outer = Continuation::new(|outer: &Yielder<u32, &str>, _| {
    ///     Continuation::scope(
    ///         |_: &Yielder<(), ()>, ()| outer.suspend("from the inner one") + 1,
    ///         |mut inner| inner.resume(()),
    ///     )
    /// });
    /// assert_eq!(outer.resume(0), Step::Yielded("from the inner one"));
    /// assert_eq!(outer.resume(41), Step::Done(Step::Done(42)));
    /// ```
    ///
    /// # Panics
    /// If no stack can be had.
    ///
    /// # Aborts
    /// If the body cannot be made to end, where a dropped continuation would leak its stack. With
    /// `panic = "abort"`, a body that has started must therefore be run to its end.
    #[inline]
    #[track_caller]
    pub fn scope<F, T>(body: F, driver: impl FnOnce(ScopedContinuation<'_, In, Out, Ret>) -> T) -> T
    where
        F: FnOnce(&Yielder<In, Out>, In) -> Ret,
    {
        Self::scope_with_stack(&mut default_stack::<(F, In, Out, Ret)>(), body, driver)
    }

    /// As [`scope`](Self::scope), on the given stack.
    #[inline]
    pub fn scope_with_stack<F, T>(
        stack: &mut Stack,
        body: F,
        driver: impl FnOnce(ScopedContinuation<'_, In, Out, Ret>) -> T,
    ) -> T
    where
        F: FnOnce(&Yielder<In, Out>, In) -> Ret,
    {
        // SAFETY: the stack and all borrows outlast this call, which the guard lets end only after
        // the body has. The driver gets a mere reference, so it can neither leak nor replace them.
        let mut guard = CloseOrAbort(unsafe { Raw::new(stack, body) });
        driver(ScopedContinuation { raw: &mut guard.0 })
    }
}

struct CloseOrAbort<In, Out, Ret>(Raw<In, Out, Ret>);

impl<In, Out, Ret> Drop for CloseOrAbort<In, Out, Ret> {
    #[inline]
    fn drop(&mut self) {
        let why = if cfg!(panic = "unwind") {
            "its body keeps catching the unwind"
        } else {
            "it cannot be unwound with panic = \"abort\""
        };
        self.0.close(|has_ended| {
            if !has_ended {
                fatal(format_args!("a borrowing continuation would outlive its scope: {why}"));
            }
        });
    }
}

/// The continuation that [`Continuation::scope`] lends. Dropping or forgetting this handle does
/// nothing; the scope ends the continuation.
///
/// It cannot leave the scope:
///
/// ```compile_fail
/// # use parkway::{Continuation, Yielder};
/// Continuation::scope(|_: &Yielder<(), ()>, ()| (), |scoped| scoped);
/// ```
///
/// ```compile_fail,E0521
/// # use parkway::{Continuation, Yielder};
/// let mut kept = None;
/// Continuation::scope(|_: &Yielder<(), ()>, ()| (), |scoped| kept = Some(scoped));
/// ```
///
/// Nor be swapped for one that lasts longer:
///
/// ```compile_fail,E0521
/// # use parkway::{Continuation, Yielder};
/// let body = |_: &Yielder<(), ()>, ()| ();
/// Continuation::scope(body, |mut outer| {
///     Continuation::scope(body, |mut inner| std::mem::swap(&mut outer, &mut inner));
/// });
/// ```
///
/// Nor leave its thread:
///
/// ```compile_fail,E0277
/// fn sent<T: Send>() {}
/// sent::<parkway::ScopedContinuation<'static, (), (), ()>>();
/// ```
///
/// What it is given must outlive the whole scope, since the body may keep it:
///
/// ```compile_fail,E0597
/// # use parkway::{Continuation, Yielder};
/// Continuation::scope(|_: &Yielder<&u8, ()>, _| (), |mut scoped| {
///     let local = 1;
///     scoped.resume(&local);
/// });
/// ```
pub struct ScopedContinuation<'scope, In, Out, Ret> {
    raw: &'scope mut Raw<In, Out, Ret>,
}

impl<In, Out, Ret> ScopedContinuation<'_, In, Out, Ret> {
    /// See [`Continuation::resume`].
    #[inline(always)]
    #[track_caller]
    pub fn resume(&mut self, input: In) -> Step<Out, Ret> {
        self.raw.resume(input)
    }

    /// See [`Continuation::resume_catching`].
    ///
    /// # Safety
    /// As there. What the body has borrowed is left as it was at the trap.
    #[track_caller]
    pub unsafe fn resume_catching(
        &mut self,
        input: In,
        accept: impl Fn(&Trap) -> bool,
    ) -> Result<Step<Out, Ret>, Trap> {
        // SAFETY: the caller's promise.
        unsafe { self.raw.resume_catching(input, &accept) }
    }

    /// Whether it has ever been resumed.
    #[inline]
    pub fn has_started(&self) -> bool {
        self.raw.has_started()
    }

    /// Whether the body has returned, panicked or trapped.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.raw.is_done()
    }
}

impl<In, Out, Ret> fmt::Debug for ScopedContinuation<'_, In, Out, Ret> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedContinuation").field("done", &self.is_done()).finish()
    }
}
