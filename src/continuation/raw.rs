//! The resumer's and the body's side of a continuation's switch. Whoever uses them owns the stack.
//!
//! A [`Header`] sits at the top of the stack, with the body's closure below it until the first thaw.
//! One value crosses with each switch:
//!
//! | Switch | Made by | Carries |
//! |---|---|---|
//! | thaw | the resumer | [`RUN`] and an `In`, or [`CLOSE`] |
//! | freeze | the body | an `Out` |
//! | finish | the body | an [`Ending`]: its result or its panic, or nothing if it never started |
//! | finish | `trap`, for the body | nothing |

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, offset_of};
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::thread;

use super::chain::{self, Frame};
use super::trap::Catcher;
use super::{Step, Yielder};
use crate::stack::{Stack, overflow, valgrind};
use crate::switch::word::{self, Word};
use crate::switch::{self, Link, Sp, sanitizer};
use crate::sys::rarely;

/// A body that may need more than this, aligned, waits on the heap. The header and this much
/// fit in the 2 KiB that a stack has beyond its size.
const MAX_INLINE_BODY: usize = 1024;

/// How often a body may catch the unwind of a drop and suspend again before it is given up on.
const MAX_UNWINDS: usize = 10_000;

/// The command to go on, with the `In` that came along.
const RUN: usize = 0;
/// The command to end, since nobody will resume the continuation again.
const CLOSE: usize = 1;

/// Names a continuation's types. It is invariant in each, and neither `Send` nor `Sync`.
pub(super) type Types<T> = PhantomData<*mut T>;

/// What the two sides share.
#[repr(C, align(16))]
pub(super) struct Header {
    /// First, so that the address of the header is its address on the chain.
    pub(super) frame: Frame,
    pub(super) link: Link,
    /// Null, unless the present resumer catches traps.
    pub(super) catcher: Cell<*const Catcher<'static>>,
    pub(super) closing: Cell<bool>,
}

/// The payload that unwinds a continuation which is being closed. It holds the address of that
/// one's [`Header`], because it passes through those inside it as any panic does.
struct Closed(usize);

impl Header {
    /// # Safety
    /// `frame` is a continuation's.
    #[inline]
    pub(super) unsafe fn of(frame: &Frame) -> &Self {
        // SAFETY: such a frame is the start of a header, on a stack whose provenance is exposed.
        unsafe { &*ptr::with_exposed_provenance(ptr::from_ref(frame).addr()) }
    }

    /// Freezes the continuation, and returns with it at the top of the chain.
    ///
    /// # Safety
    /// It is on the chain with no pin inside it, and these are its types. `restore` puts back
    /// whatever was inside it.
    #[inline(always)]
    pub(super) unsafe fn suspend<In, Out>(&self, out: Out, restore: impl FnOnce()) -> In {
        let out = ManuallyDrop::new(out);
        // SAFETY: being on the chain, the continuation has a resumer that waits at `link`.
        unsafe {
            let (input, command) = switch::freeze(&self.link, word::pack(&out));
            restore();
            if command != RUN {
                self.unwind();
            }
            word::unpack(input)
        }
    }

    #[cold]
    fn unwind(&self) -> ! {
        panic::resume_unwind(Box::new(Closed(ptr::from_ref(self).addr())))
    }
}

/// Where the stack that resumed a continuation is frozen.
///
/// # Safety
/// `frame` is a continuation's, and is on a chain that does not change during the call.
pub(crate) unsafe fn resumer_of(frame: &Frame) -> Sp {
    // SAFETY: the caller's promise.
    unsafe { Header::of(frame) }.link.resumer()
}

/// The resumer's side. Dropping it does nothing.
pub(super) struct Raw<In, Out, Ret> {
    /// Null once the body has ended.
    sp: Sp,
    header: NonNull<Header>,
    _types: Types<(In, Out, Ret)>,
}

impl<In, Out, Ret> Raw<In, Out, Ret> {
    /// # Safety
    /// Nothing else runs on `stack`. It, and all that the types and `body` borrow, stays valid
    /// until [`is_done`](Self::is_done), or else for ever.
    #[inline]
    pub(super) unsafe fn new<F>(stack: &Stack, body: F) -> Self
    where
        F: FnOnce(&Yielder<In, Out>, In) -> Ret,
    {
        // Without a stack for the signal handler the guard still holds; only the report is lost.
        let _ = overflow::protect_this_thread();
        // SAFETY: passed on, and a box is small.
        unsafe {
            if const { size_of::<F>() + align_of::<F>() <= MAX_INLINE_BODY } {
                Self::lay_out(stack, body)
            } else {
                Self::lay_out(stack, Box::new(body))
            }
        }
    }

    /// # Safety
    /// As for [`new`](Self::new), and `F` is within [`MAX_INLINE_BODY`].
    #[inline]
    unsafe fn lay_out<F>(stack: &Stack, body: F) -> Self
    where
        F: FnOnce(&Yielder<In, Out>, In) -> Ret,
    {
        // SAFETY: the top of the stack is aligned and unused, and has room for all three.
        unsafe {
            let header = stack.top().cast::<Header>().sub(1);
            let place = body_below::<F>(header);
            valgrind::allow_writes(place.addr() - switch::FRESH_REACH..stack.top().addr());
            header.write(Header {
                frame: Frame::continuation(stack),
                link: Link::new(),
                catcher: Cell::new(ptr::null()),
                closing: Cell::new(false),
            });
            place.write(body);
            sanitizer::prepared(place.addr()..header.addr());
            let sp =
                switch::prepare(place.cast(), &raw const (*header).link, enter::<In, Out, Ret, F>);
            Self { sp, header: NonNull::new_unchecked(header), _types: PhantomData }
        }
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.sp == Sp::NULL
    }

    #[inline]
    pub(super) fn has_started(&self) -> bool {
        self.header().link.has_been_thawed()
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: the stack is valid, as `new` requires, and the header is only ever shared.
        unsafe { self.header.as_ref() }
    }

    /// Runs the continuation until it freezes or finishes, and returns the word that it sends.
    ///
    /// # Safety
    /// It is not done. With [`RUN`], `input` is a packed `In`.
    #[inline(always)]
    unsafe fn thaw(&mut self, input: Word, command: usize) -> Word {
        let (header, frozen, outer) = (self.header.as_ptr(), self.sp, chain::top());
        // SAFETY: `sp` is frozen, and `&mut self` keeps it from being thawed twice. The parent is the
        // caller's own, and so is running again when the caller is.
        unsafe {
            // Storing it every time would make each switch wait for the last one's stores.
            let (sent, frozen) = if (*header).frame.parent() != outer {
                rarely();
                run_for_new_resumer(header, frozen, input, command)
            } else {
                run_within_parent(header, frozen, input, command)
            };
            self.sp = frozen;
            sent
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn resume(&mut self, input: In) -> Step<Out, Ret> {
        let sent = self.run(input);
        // SAFETY: no trap is caught.
        unsafe { self.receive(sent) }
    }

    /// The first half of `resume`.
    #[inline(always)]
    #[track_caller]
    pub(super) fn run(&mut self, input: In) -> Word {
        assert!(!self.is_done(), "cannot resume a continuation that has finished");
        let input = ManuallyDrop::new(input);
        // SAFETY: it is not done.
        unsafe { self.thaw(word::pack(&input), RUN) }
    }

    /// The second half.
    ///
    /// # Safety
    /// `sent` has just come from [`run`](Self::run), which no trap has ended.
    #[inline(always)]
    pub(super) unsafe fn receive(&self, sent: Word) -> Step<Out, Ret> {
        // SAFETY: what comes back is as the top of this file says.
        unsafe {
            if !self.is_done() {
                return Step::Yielded(word::unpack(sent));
            }
            rarely();
            match word::unpack::<Ending<Ret>>(sent) {
                // Only a body that is closed before it starts has no result.
                Ok(result) => Step::Done(result.unwrap_unchecked()),
                Err(payload) => panic::resume_unwind(payload),
            }
        }
    }

    /// Makes the body end if it can, running its destructors, and tells `then` whether it has ended.
    /// If a destructor has panicked, this panics after that.
    #[inline]
    pub(super) fn close(&mut self, then: impl FnOnce(bool)) {
        if self.is_done() {
            return then(true);
        }
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| self.close_unfinished()));
        then(self.is_done());
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
    }

    #[cold]
    fn close_unfinished(&mut self) {
        if self.has_started() && !cfg!(panic = "unwind") {
            return;
        }
        self.header().closing.set(true);
        let mut first_panic: thread::Result<()> = Ok(());
        for _ in 0..MAX_UNWINDS {
            // SAFETY: it is not done, and what comes back is as the top of this file says.
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| unsafe {
                let sent = self.thaw(Word::uninit(), CLOSE);
                if self.is_done() {
                    word::unpack::<Ending<Ret>>(sent).map(drop)
                } else {
                    drop(word::unpack::<Out>(sent));
                    Ok(())
                }
            }));
            first_panic = first_panic.and(outcome.flatten());
            if self.is_done() {
                break;
            }
        }
        let own = self.header.addr().get();
        if let Err(payload) = first_panic
            && payload.downcast_ref::<Closed>().is_none_or(|closed| closed.0 != own)
            // A second panic would abort, and the hook has reported this one.
            && !thread::panicking()
        {
            panic::resume_unwind(payload);
        }
    }
}

/// Thaws the continuation, and puts the top back when it has frozen or finished.
///
/// # Safety
/// As for [`go_in`].
#[inline(always)]
unsafe fn run_within_parent(
    header: *const Header,
    frozen: Sp,
    input: Word,
    command: usize,
) -> (Word, Sp) {
    // SAFETY: the caller's promise.
    unsafe {
        let (sent, frozen, link) = go_in(header, frozen, input, command);
        chain::set_top((*header_of(link)).frame.parent());
        (sent, frozen)
    }
}

/// The same, whatever its parent is.
///
/// # Safety
/// As for [`switch::thaw`].
#[cold]
#[inline(never)]
unsafe fn run_for_new_resumer(
    header: *const Header,
    frozen: Sp,
    input: Word,
    command: usize,
) -> (Word, Sp) {
    // SAFETY: the caller's promise.
    unsafe {
        let frame = &(*header).frame;
        if frame.has_moving_guard() {
            let (sent, frozen, _) = frame.run_guarded(|| go_in(header, frozen, input, command));
            return (sent, frozen);
        }
        frame.set_parent(chain::top());
        run_within_parent(header, frozen, input, command)
    }
}

/// Makes the continuation the top of the chain and thaws it. The top is left as it leaves it.
///
/// # Safety
/// As for [`switch::thaw`], and the continuation's parent is the present top.
#[inline(always)]
unsafe fn go_in(
    header: *const Header,
    frozen: Sp,
    input: Word,
    command: usize,
) -> (Word, Sp, *const Link) {
    // SAFETY: the caller's promise.
    unsafe {
        // Done on this side, since the body's first frame may already overflow its stack.
        chain::set_top(header.cast());
        switch::thaw(frozen, &raw const (*header).link, input, command)
    }
}

#[inline(always)]
fn header_of(link: *const Link) -> *mut Header {
    link.wrapping_byte_sub(offset_of!(Header, link)).cast_mut().cast()
}

type Ending<Ret> = thread::Result<Option<Ret>>;

/// Where the body waits. The stack proper begins there, so it is aligned for that too.
#[inline(always)]
fn body_below<F>(header: *mut Header) -> *mut F {
    let alignment = align_of::<F>().max(align_of::<Header>());
    header.map_addr(|address| (address - size_of::<F>()) & !(alignment - 1)).cast()
}

/// The outermost function on a continuation's stack.
///
/// # Safety
/// It is reached by the first thaw of a stack that `lay_out` prepared with these types.
unsafe extern "C" fn enter<In, Out, Ret, F>(
    input: Word,
    _: Sp,
    link: *const Link,
    command: usize,
) -> !
where
    F: FnOnce(&Yielder<In, Out>, In) -> Ret,
{
    // SAFETY: `link` is a field of the header, which outlives everything on this stack.
    // The body is read once, and the resumer takes the ending before it lets the stack go.
    unsafe {
        let header: *mut Header = header_of(link);
        sanitizer::begin(|| (*header).frame.bounds());
        let ending = panic::catch_unwind(AssertUnwindSafe(|| {
            let body: F = body_below::<F>(header).read();
            (command == RUN).then(|| body(Yielder::new(&*header), word::unpack(input)))
        }));
        // Otherwise a chain that is out of reach may still lead to this stack.
        if !(*header).frame.is_running() {
            chain::moved_by_foreign_coroutine();
        }
        switch::finish(link, word::pack(&ManuallyDrop::new(ending)))
    }
}
