//! A thread's closure and then its outcome, which share one allocation with its control block.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::AcqRel;
use std::task::{Poll, Waker};
use std::thread::Result as Outcome;

use super::{Control, Runnable, Spec, Thread, current};
use crate::sys::{self, Deadline};
use crate::wait::{Blocker, Cancel, Wait};

/// The panic payload that joining an abandoned thread gives.
const ABANDONED: &str = "the thread was abandoned: its scheduler dropped its Runnable";

/// The operations that depend on the types of the closure and its result.
pub(super) struct Vtable {
    /// Calls the closure, or drops it if the flag is off, and stores the outcome. For the holder.
    pub(super) run: unsafe fn(NonNull<Control>, bool),
    /// Moves the outcome to the `Option<Outcome<T>>` at the second address.
    take: unsafe fn(NonNull<Control>, *mut ()),
    pub(super) free: unsafe fn(NonNull<Control>),
}

enum Stage<F, T> {
    Body(F),
    Outcome(Outcome<T>),
    Empty,
}

/// `stage` belongs to the holder until the outcome is stored. Then it belongs to the handle if
/// the thread is Terminated, or else to whoever finds `half_done` set.
#[repr(C)]
struct Packet<F, T> {
    control: Control,
    stage: Cell<Stage<F, T>>,
}

impl<F: FnOnce() -> T, T> Packet<F, T> {
    const VTABLE: Vtable = Vtable { run: Self::run, take: Self::take, free: Self::free };

    unsafe fn run(control: NonNull<Control>, call: bool) {
        // SAFETY: this vtable is only ever put in a packet of this type, which the holder keeps.
        let packet: &Self = unsafe { control.cast().as_ref() };
        let outcome: Outcome<T> =
            panic::catch_unwind(AssertUnwindSafe(|| match packet.stage.replace(Stage::Empty) {
                Stage::Body(body) if call => Ok(body()),
                _ => Err(Box::new(ABANDONED) as _),
            }))
            .flatten();
        packet.stage.set(Stage::Outcome(outcome));
        // Pairs with the same swap in the handle's drop.
        if packet.control.half_done.swap(true, AcqRel)
            && let Stage::Outcome(outcome) = packet.stage.replace(Stage::Empty)
        {
            discard(&packet.control, outcome);
        }
    }

    unsafe fn take(control: NonNull<Control>, place: *mut ()) {
        // SAFETY: as in `run`; the caller owns the stage, and passes a place of the right type.
        unsafe {
            if let Stage::Outcome(outcome) =
                control.cast::<Self>().as_ref().stage.replace(Stage::Empty)
            {
                place.cast::<Option<Outcome<T>>>().write(Some(outcome));
            }
        }
    }

    unsafe fn free(control: NonNull<Control>) {
        // SAFETY: the packet came from a box, and nothing refers to it. Its stage is empty, so
        // nothing is dropped whose lifetime may be over.
        drop(unsafe { Box::from_raw(control.cast::<Self>().as_ptr()) });
    }
}

/// Drops an outcome that nobody will join.
fn discard<T>(thread: &Control, outcome: Outcome<T>) {
    if let (Err(_), Some(supervisor)) = (&outcome, thread.supervisor()) {
        supervisor.panic_went_unseen();
    }
    if let Err(_payload) = panic::catch_unwind(AssertUnwindSafe(|| drop(outcome))) {
        sys::fatal(format_args!("a thread's result panicked when it was dropped"));
    }
}

/// Makes a thread in the New state.
///
/// # Safety
/// What `body` and its result borrow must last until the thread has ended and the joiner is gone.
#[inline]
pub(crate) unsafe fn create<F, T>(spec: Spec, body: F) -> (Runnable, Joiner<T>)
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    let packet = Box::write(
        Box::new_uninit(),
        Packet {
            control: Control::new(spec, &Packet::<F, T>::VTABLE),
            stage: Cell::new(Stage::<F, T>::Body(body)),
        },
    );
    let control: NonNull<Control> = NonNull::from(Box::leak(packet)).cast();
    // SAFETY: a new block has one reference for each of these.
    let (runnable, thread) = unsafe { (Runnable::from_raw(control), Thread::from_raw(control)) };
    (runnable, Joiner { thread, joined: false, _outcome: PhantomData })
}

/// A control block for an OS thread, which has no body.
pub(super) fn create_bodiless(spec: Spec) -> Thread {
    type Bodiless = Packet<fn(), ()>;
    let mut control = Control::new(spec, &Bodiless::VTABLE);
    *control.references.get_mut() = 1;
    let packet = Box::new(Bodiless { control, stage: Cell::new(Stage::Empty) });
    // SAFETY: the block has this one reference.
    unsafe { Thread::from_raw(NonNull::from(Box::leak(packet)).cast()) }
}

/// The right to a thread's outcome.
pub(crate) struct Joiner<T> {
    thread: Thread,
    joined: bool,
    _outcome: PhantomData<Cell<Outcome<T>>>,
}

// SAFETY: `create` took only a `T` that is `Send`.
unsafe impl<T> Send for Joiner<T> {}
// SAFETY: a shared joiner does not reach the outcome.
unsafe impl<T> Sync for Joiner<T> {}
impl<T> Unpin for Joiner<T> {}

impl<T> Joiner<T> {
    #[inline]
    pub(crate) fn thread(&self) -> &Thread {
        &self.thread
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.thread.control().state.is_terminated()
    }

    /// Waits for the end of the thread, and runs it next if it has not started.
    #[inline]
    pub(crate) fn join(mut self) -> Outcome<T> {
        if !self.is_finished() {
            wait_to_the_end(&self.thread);
        }
        self.outcome()
    }

    /// Gives itself back if the wait is cancelled.
    pub(crate) fn try_join(
        mut self,
        deadline: Deadline,
        interruptible: bool,
    ) -> Result<Outcome<T>, Self> {
        match wait_for(self.thread.control(), deadline, interruptible) {
            Ok(()) => Ok(self.outcome()),
            Err(_) => Err(self),
        }
    }

    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Outcome<T>> {
        // A waker's clone and drop are the user's code, so they stay outside the lock.
        let mut waker: Option<Waker> = Some(waker.clone());
        let mut ended = self.thread.control().ended.lock();
        let finished: bool = self.is_finished();
        if !finished {
            std::mem::swap(&mut *ended, &mut waker);
        }
        drop(ended);
        if finished { Poll::Ready(self.outcome()) } else { Poll::Pending }
    }

    #[inline]
    fn outcome(&mut self) -> Outcome<T> {
        assert!(!self.joined, "the thread has been joined already");
        self.joined = true;
        // SAFETY: every caller has seen the thread Terminated.
        unsafe { self.take() }.unwrap_or_else(|| Err(Box::new(ABANDONED)))
    }

    /// # Safety
    /// The stage must have passed to this handle.
    #[inline]
    unsafe fn take(&mut self) -> Option<Outcome<T>> {
        let mut outcome: Option<Outcome<T>> = None;
        // SAFETY: `create` made the packet with this `T`.
        unsafe {
            (self.thread.control().vtable.take)(self.thread.as_raw(), (&raw mut outcome).cast())
        };
        outcome
    }
}

impl<T> Drop for Joiner<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.joined
            && self.thread.control().half_done.swap(true, AcqRel)
            // SAFETY: the thread has stored its outcome, and has left it to this handle.
            && let Some(outcome) = unsafe { self.take() }
        {
            discard(self.thread.control(), outcome);
        }
    }
}

fn wait_to_the_end(thread: &Thread) {
    if let Some(me) = current::virtual_thread() {
        assert!(me.id != thread.control().id, "a thread cannot join itself");
        if me.can_unmount() {
            current::with_dispatcher(|dispatcher| dispatcher.claim(thread));
        }
    }
    wait_for(thread.control(), Deadline::NEVER, false).expect("nothing cancels this wait");
}

#[inline]
fn wait_for(thread: &Control, deadline: Deadline, interruptible: bool) -> Result<(), Cancel> {
    let ended = thread.ended.lock();
    if thread.state.is_terminated() {
        return Ok(());
    }
    let wait = Wait::new(Blocker::Join { thread: thread.id });
    ended.wait(0, &mut (), &wait.until(deadline).interruptible(interruptible))
}
