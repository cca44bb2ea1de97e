//! A continuation with a thread control block of its own, which lets it move between threads.
//!
//! Each `resume` puts the OS thread on the block, resumes a plain continuation, and comes back. To
//! the layers above, the block is an OS thread that parkway did not start. What the kernel keeps for
//! a thread does not go along: it is the [`Resumer`]'s.

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::{fmt, io, thread};

use crate::continuation::{Continuation, Step, Yielder, chain, pinned, try_default_stack};
use crate::stack::{Stack, overflow};
use crate::tcb::{self, Block};

thread_local! {
    /// On such a continuation's block, the thread pointer of its resumer. Otherwise zero.
    static RESUMER: Cell<usize> = const { Cell::new(0) };
}

/// A [`Continuation`] with thread-locals of its own. Any thread may resume it, and it may suspend
/// anywhere: inside `LocalKey::with`, a `scoped-tls` scope or a re-entrant lock too.
///
/// ```
/// use parkway::{SendContinuation, Step, Yielder};
/// use std::cell::Cell;
///
/// thread_local!(static TOTAL: Cell<u32> = const { Cell::new(0) });
///
/// let mut sum = SendContinuation::new(|yielder: &Yielder<u32, ()>, first| {
///     TOTAL.set(first);
///     TOTAL.with(|total| total.get() + yielder.suspend(()))
/// })?;
/// sum.resume(40);
/// let elsewhere = std::thread::spawn(move || sum.resume(2));
/// assert_eq!(elsewhere.join().unwrap(), Step::Done(42));
/// # std::io::Result::Ok(())
/// ```
///
/// The code inside is a thread of its own, to std, to libraries and to parkway:
///
/// - Its thread-locals start fresh. Their destructors run when the body ends.
/// - It has its own id and park permit. The resumer's interrupts, time limits and scoped values do
///   not reach it, and it spawns on the default runtime.
/// - A wait blocks the OS thread beneath it. If that is a carrier, a spare takes over, as for any
///   call that blocks.
/// - What the kernel keeps for a thread, such as the signal mask and the priority, is the resumer's.
/// - It waits for a re-entrant lock that its resumer holds, such as stdout's, and so for ever.
///
/// Dropping it unwinds the body as [`Continuation`] does, with the body's thread-locals.
///
/// # What does not compile
/// The body may keep what is not `Send`, but such a value can neither come in nor go out:
///
/// ```compile_fail,E0277
/// # use parkway::{SendContinuation, Yielder};
/// let shared = std::rc::Rc::new(1);
/// SendContinuation::new(move |_: &Yielder<(), ()>, ()| *shared);
/// ```
///
/// ```compile_fail,E0277
/// # use parkway::{SendContinuation, Yielder};
/// SendContinuation::new(|_: &Yielder<std::rc::Rc<u8>, ()>, _| ());
/// ```
///
/// ```compile_fail,E0277
/// # use parkway::{SendContinuation, Yielder};
/// SendContinuation::new(|_: &Yielder<(), std::rc::Rc<u8>>, ()| ());
/// ```
///
/// ```compile_fail,E0277
/// # use parkway::{SendContinuation, Yielder};
/// SendContinuation::new(|_: &Yielder<(), ()>, ()| std::rc::Rc::new(1));
/// ```
pub struct SendContinuation<In, Out, Ret> {
    /// Once its body has started, it is resumed only on the block.
    inner: ManuallyDrop<Continuation<In, Out, Ret>>,
    /// `None` once the body has ended.
    block: Option<Block>,
}

// SAFETY: the closure and all that crosses a switch are `Send`. The rest of what is on the stack was
// made on the block, which goes along, and is only ever touched from there.
unsafe impl<In: Send, Out: Send, Ret: Send> Send for SendContinuation<In, Out, Ret> {}
// SAFETY: a shared reference only reads, and nothing changes without an exclusive one.
unsafe impl<In, Out, Ret> Sync for SendContinuation<In, Out, Ret> {}

impl<In: Send + 'static, Out: Send + 'static, Ret: Send + 'static> SendContinuation<In, Out, Ret> {
    /// Makes a continuation on a pooled stack of at least 256 KiB. `body` starts at the first
    /// [`resume`](Self::resume), whose input is its second argument.
    ///
    /// # Errors
    /// `Unsupported`, with the cause, where threads cannot have thread-locals of their own either.
    /// Any other error names the limit that the process has reached.
    pub fn new<F>(body: F) -> io::Result<Self>
    where
        F: FnOnce(&Yielder<In, Out>, In) -> Ret + Send + 'static,
    {
        Self::with_stack(try_default_stack::<(F, In, Out, Ret)>()?, body)
    }

    /// As [`new`](Self::new), on the given stack.
    pub fn with_stack<F>(stack: Stack, body: F) -> io::Result<Self>
    where
        F: FnOnce(&Yielder<In, Out>, In) -> Ret + Send + 'static,
    {
        let block = Block::acquire()?;
        let inner = Continuation::with_stack(stack, |yielder, input| {
            // SAFETY: only `resume` starts the body, on the block, which is fresh.
            unsafe { tcb::begin(yielder.stack_bounds()) };
            overflow::assume_protected();
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| body(yielder, input)));
            // SAFETY: it is still on the block, and whatever borrowed a thread-local has ended.
            unsafe { tcb::run_destructors() };
            outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
        });
        Ok(Self { inner: ManuallyDrop::new(inner), block: Some(block) })
    }
}

impl<In, Out, Ret> SendContinuation<In, Out, Ret> {
    /// Runs the body until it suspends or returns.
    ///
    /// # Panics
    /// If the continuation has finished. A panic in the body finishes it, and comes out here.
    #[track_caller]
    pub fn resume(&mut self, input: In) -> Step<Out, Ret> {
        assert!(!self.is_done(), "cannot resume a continuation that has finished");
        self.on_block(|inner| inner.resume(input)).unwrap_or_else(|p| panic::resume_unwind(p))
    }

    /// Whether it has ever been resumed.
    pub fn has_started(&self) -> bool {
        self.inner.has_started()
    }

    /// Whether the body has returned or panicked.
    pub fn is_done(&self) -> bool {
        self.inner.is_done()
    }

    /// Gives the stack back for another use.
    ///
    /// # Errors
    /// Returns the continuation itself if it has not finished.
    pub fn into_stack(self) -> Result<Stack, Self> {
        if !self.is_done() {
            return Err(self);
        }
        // SAFETY: `self` is not dropped, and has no block left.
        let inner = unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).inner) };
        Ok(inner.into_stack().expect("it has finished"))
    }

    /// Calls `f` on the block, and gives that up if the body has then ended.
    fn on_block<R>(
        &mut self,
        f: impl FnOnce(&mut Continuation<In, Out, Ret>) -> R,
    ) -> thread::Result<R> {
        // Without a stack for the signal handler the guard still holds; only the report is lost.
        let _ = overflow::protect_this_thread();
        let block = self.block.as_ref().expect("the body has not ended").thread_pointer();
        let resumer = tcb::thread_pointer();
        let call = || {
            RESUMER.set(resumer);
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| f(&mut self.inner)));
            RESUMER.set(0);
            outcome
        };
        // SAFETY: `&mut self` keeps other OS threads off the block. The block's chain and its mounted
        // thread do not lead to the caller's, so nothing inside can switch away from this call.
        let outcome = unsafe { tcb::on_block(block, call) };
        if self.inner.is_done() {
            self.block = None;
        }
        outcome
    }
}

impl<In, Out, Ret> Drop for SendContinuation<In, Out, Ret> {
    fn drop(&mut self) {
        let is_suspended = self.has_started() && !self.is_done();
        let outcome = if is_suspended { self.on_block(Continuation::close) } else { Ok(()) };
        if is_suspended && !self.is_done() {
            // The stack is leaked too, and may have borrowed thread-locals or lent them out.
            mem::forget(self.block.take());
        } else {
            // SAFETY: it is not used again. All that can be left to drop is the closure, which is `Send`.
            unsafe { ManuallyDrop::drop(&mut self.inner) };
        }
        // A second panic would abort, and the hook has reported this one.
        if let Err(payload) = outcome
            && !thread::panicking()
        {
            panic::resume_unwind(payload);
        }
    }
}

impl<In, Out, Ret> fmt::Debug for SendContinuation<In, Out, Ret> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SendContinuation").field(&*self.inner).finish()
    }
}

/// The thread that waits for the [`SendContinuation`] whose thread-locals the caller has. It must not
/// be kept across a suspension.
pub(crate) struct Resumer(usize);

impl Resumer {
    #[inline]
    pub(crate) fn get() -> Option<Self> {
        Some(RESUMER.get()).filter(|&pointer| pointer != 0).map(Self)
    }

    /// Calls `f`, which must not unwind, as the resumer, pinned.
    ///
    /// # Safety
    /// `f` is the crate's own code, and may run in the middle of any of the resumer's calls.
    pub(crate) unsafe fn run<R>(self, f: impl FnOnce() -> R) -> R {
        // SAFETY: the resumer has lent this OS thread, so no other is on its block.
        unsafe { tcb::on_block(self.0, || pinned(f)) }
    }

    /// The continuation's own stack.
    #[cfg_attr(
        any(not(target_env = "gnu"), target_feature = "crt-static"),
        allow(dead_code, reason = "only a dynamic glibc asks")
    )]
    pub(crate) fn continuations_stack(self) -> Range<usize> {
        // SAFETY: the caller's chain does not change during the call.
        unsafe { chain::walk(chain::top()) }.last().map_or(0..0, chain::Frame::bounds)
    }
}
