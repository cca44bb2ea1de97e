//! A continuation that owns its stack and borrows nothing.

use std::mem::ManuallyDrop;
use std::{fmt, io};

use super::raw::Raw;
use super::{Step, Trap, Yielder};
use crate::stack::{Class, Reservation, Stack};

/// How many copies of a value an unoptimised build may make on its way through a continuation.
const COPIES: usize = 16;

/// A function that runs on a stack of its own, and can be suspended and resumed.
///
/// It takes an `In` each time it is resumed, gives an `Out` each time it suspends, and ends with a
/// `Ret`. It runs on the thread that resumes it, and starts no runtime.
///
/// ```
/// use parkway::{Continuation, Step, Yielder};
///
/// let mut total = Continuation::new(|yielder: &Yielder<u32, u32>, mut sum: u32| {
///     while sum < 10 {
///         sum += yielder.suspend(sum);
///     }
///     format!("reached {sum}")
/// });
/// assert_eq!(total.resume(4), Step::Yielded(4));
/// assert_eq!(total.resume(5), Step::Yielded(9));
/// assert_eq!(total.resume(6), Step::Done("reached 15".to_owned()));
/// ```
///
/// Do not suspend while a `thread_local!` is borrowed or set for a scope. Put such code inside
/// [`pinned`](crate::pinned), which turns that mistake into a panic.
///
/// # Dropping
/// Dropping a suspended continuation unwinds its stack, so that its destructors run. A body that
/// catches the unwind is unwound again at its next `suspend`, up to 10,000 times. After that, and
/// always with `panic = "abort"`, the stack is leaked with all that is on it.
///
/// # What does not compile
/// Anything may be on its stack, so a continuation stays on its thread. A `SendContinuation` can move.
///
/// ```compile_fail,E0277
/// fn sent<T: Send>() {}
/// sent::<parkway::Continuation<(), (), ()>>();
/// ```
///
/// It may be leaked, so neither its body nor its values may borrow. Those of [`scope`](Self::scope)
/// may.
///
/// ```compile_fail,E0373
/// # use parkway::{Continuation, Yielder};
/// let local = 1;
/// Continuation::new(|_: &Yielder<(), ()>, ()| local + 1);
/// ```
///
/// ```compile_fail,E0597
/// # use parkway::{Continuation, Yielder};
/// let local = 1;
/// Continuation::new(|_: &Yielder<&u8, ()>, _| ()).resume(&local);
/// ```
///
/// ```compile_fail,E0597
/// # use parkway::{Continuation, Yielder};
/// Continuation::new(|yielder: &Yielder<(), &u8>, ()| {
///     let local = 1;
///     yielder.suspend(&local);
/// });
/// ```
pub struct Continuation<In, Out, Ret> {
    raw: Raw<In, Out, Ret>,
    /// Dropped only once the body has ended: other threads may hold borrows of what is on it.
    stack: ManuallyDrop<Stack>,
}

impl<In: 'static, Out: 'static, Ret: 'static> Continuation<In, Out, Ret> {
    /// Makes a continuation on a pooled stack of at least 256 KiB. `body` starts at the first
    /// [`resume`](Self::resume), whose input is its second argument.
    ///
    /// # Panics
    /// If no stack can be had. [`Stack::new`] returns that as an error.
    #[inline]
    #[track_caller]
    pub fn new<F>(body: F) -> Self
    where
        F: FnOnce(&Yielder<In, Out>, In) -> Ret + 'static,
    {
        Self::with_stack(default_stack::<(F, In, Out, Ret)>(), body)
    }

    /// As [`new`](Self::new), on the given stack. It neither allocates nor makes a system call,
    /// unless it is the thread's first continuation or `body` takes about 1 KiB or more.
    #[inline]
    pub fn with_stack<F>(stack: Stack, body: F) -> Self
    where
        F: FnOnce(&Yielder<In, Out>, In) -> Ret + 'static,
    {
        // SAFETY: nothing is borrowed, and the stack is kept until the body has ended.
        Self { raw: unsafe { Raw::new(&stack, body) }, stack: ManuallyDrop::new(stack) }
    }
}

impl<In, Out, Ret> Continuation<In, Out, Ret> {
    /// Runs the body until it suspends or returns.
    ///
    /// # Panics
    /// If the continuation has finished. A panic in the body finishes it, and comes out here.
    #[inline(always)]
    #[track_caller]
    pub fn resume(&mut self, input: In) -> Step<Out, Ret> {
        self.raw.resume(input)
    }

    /// As [`resume`](Self::resume), but a fault of the body's ends the continuation and not the
    /// process, if `accept` says so. It is for an interpreter whose guest may overflow the stack,
    /// touch a guard page, divide by zero or reach an undefined instruction.
    ///
    /// `accept` sees each `SIGSEGV`, `SIGBUS`, `SIGILL`, `SIGFPE` and `SIGTRAP` that an instruction
    /// raises on this continuation's own stack. One that it declines goes where it would have gone.
    /// The first call installs handlers for those signals, so a handler that is installed later
    /// must pass on what is not its own.
    ///
    /// ```
    /// use parkway::{Continuation, Trap, Yielder};
    /// use std::hint::black_box;
    ///
    /// fn endless(depth: u64) -> u64 {
    ///     if black_box(true) { black_box(endless(depth + 1)) } else { depth }
    /// }
    ///
    /// let mut guest = Continuation::new(|_: &Yielder<(), ()>, ()| endless(0));
    /// // SAFETY: the frames of `endless` own nothing, and nothing points into them.
    /// let trap = unsafe { guest.resume_catching((), Trap::is_overflow) }.unwrap_err();
    /// assert!(trap.is_overflow() && guest.is_done());
    /// ```
    ///
    /// # Errors
    /// The trap that was accepted. The continuation has then finished, and its stack can be used again.
    ///
    /// # Panics
    /// As for `resume`.
    ///
    /// # Safety
    /// The body's frames are abandoned at the faulting instruction, and no destructor runs. So at each
    /// trap that `accept` accepts:
    ///
    /// - nothing outside the stack points into it, as a scoped thread or a pinned future would;
    /// - the body is not inside code that must finish, such as the allocator, a lock's critical
    ///   section, a thread-local's scope, a panic or one of parkway's calls. An overflow can strike
    ///   in any function, so make such calls through [`Yielder::on_resumer_stack`];
    /// - nothing relies on the body's latest writes, which the compiler may have moved across the
    ///   fault, unless they were volatile.
    ///
    /// `accept` runs in a signal handler, and must do only what is allowed there. A panic in it aborts.
    #[doc(alias = "trap_handler")]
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
    #[doc(alias = "started")]
    #[inline]
    pub fn has_started(&self) -> bool {
        self.raw.has_started()
    }

    /// Whether the body has returned, panicked or trapped.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.raw.is_done()
    }

    /// Does to the body what a drop does. If that does not end it, the caller must not drop `self`.
    pub(crate) fn close(&mut self) {
        self.raw.close(|_| ());
    }

    /// Gives the stack back for another use.
    ///
    /// # Errors
    /// Returns the continuation itself if it has not finished.
    #[inline]
    pub fn into_stack(self) -> Result<Stack, Self> {
        if !self.is_done() {
            return Err(self);
        }
        // SAFETY: the body has ended, and `self` is not dropped.
        Ok(unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).stack) })
    }
}

impl<In, Out, Ret> Drop for Continuation<In, Out, Ret> {
    #[inline]
    fn drop(&mut self) {
        self.raw.close(|has_ended| {
            if has_ended {
                // SAFETY: the body has ended, and the continuation is not used again.
                unsafe { ManuallyDrop::drop(&mut self.stack) };
            }
        });
    }
}

impl<In, Out, Ret> fmt::Debug for Continuation<In, Out, Ret> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Continuation")
            .field("done", &self.is_done())
            .field("stack", &*self.stack)
            .finish()
    }
}

/// A stack of the default size, and more if `Values` would take a real part of that.
#[inline]
#[track_caller]
pub(super) fn default_stack<Values>() -> Stack {
    match try_default_stack::<Values>() {
        Ok(stack) => stack,
        Err(error) => panic!("cannot make a continuation: {error}"),
    }
}

#[inline]
pub(crate) fn try_default_stack<Values>() -> io::Result<Stack> {
    let extra = (size_of::<Values>() + align_of::<Values>()).saturating_mul(COPIES);
    let base = Class::DEFAULT.size();
    let size = if extra < base / 16 { base } else { base.saturating_add(extra) };
    Class::for_size(size).and_then(Reservation::new).map(Reservation::into_stack)
}
