//! A thread's closure and then its outcome, which share one allocation with its [`Header`].

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::AcqRel;
use std::thread::Result as Outcome;

use super::{Header, Joiner, Runnable, Spec, Thread, free_list, identity, visit};
use crate::sys;

/// The panic payload that joining an abandoned thread gives.
pub(super) const ABANDONED: &str = "the thread was abandoned: its scheduler dropped its Runnable";

/// The operations that depend on the types of the closure and its result.
pub(super) struct Vtable {
    /// Calls the closure, or drops it if the flag is off, and stores the outcome. For the owner.
    pub(super) run: unsafe fn(NonNull<Header>, bool),
    /// Moves the outcome to the `Option<Outcome<T>>` at the second address.
    pub(super) take: unsafe fn(NonNull<Header>, *mut ()),
    pub(super) free: unsafe fn(NonNull<Header>),
}

enum Stage<F, T> {
    Body(F),
    Outcome(Outcome<T>),
    Empty,
}

/// `stage` belongs to the owner until the outcome is stored. Then it belongs to the handle if
/// the thread is Terminated, or else to whoever finds `half_done` set.
#[repr(C)]
struct Packet<F, T> {
    header: Header,
    stage: Cell<Stage<F, T>>,
}

impl<F: FnOnce() -> T, T> Packet<F, T> {
    const VTABLE: Vtable = Vtable { run: Self::run, take: Self::take, free: Self::free };

    /// The stage is made in place, since a copy would be a wide load of narrow stores.
    #[inline(always)]
    fn allocate(spec: Spec, stage: impl FnOnce() -> Stage<F, T>) -> NonNull<Header> {
        let packet: NonNull<Self> = free_list::allocate();
        // SAFETY: the memory is fresh, and fits.
        unsafe {
            (&raw mut (*packet.as_ptr()).header).write(Header::new(spec, &Self::VTABLE));
            (&raw mut (*packet.as_ptr()).stage).write(Cell::new(stage()));
        }
        packet.cast()
    }

    unsafe fn run(header: NonNull<Header>, call: bool) {
        // SAFETY: this vtable is only ever put in a packet of this type, which the owner keeps.
        let packet: &Self = unsafe { header.cast().as_ref() };
        let outcome: Outcome<T> =
            panic::catch_unwind(AssertUnwindSafe(|| match packet.stage.replace(Stage::Empty) {
                Stage::Body(body) if call => Ok(body()),
                _ => Err(Box::new(ABANDONED) as _),
            }))
            .flatten();
        packet.stage.set(Stage::Outcome(outcome));
        // Pairs with the same swap in the handle's drop, which a claimant does not come to.
        if packet.header.claimant.get().is_none()
            && packet.header.half_done.swap(true, AcqRel)
            && let Stage::Outcome(outcome) = packet.stage.replace(Stage::Empty)
        {
            discard(&packet.header, outcome);
        }
    }

    unsafe fn take(header: NonNull<Header>, place: *mut ()) {
        // SAFETY: as in `run`; the caller owns the stage, and passes a place of the right type.
        unsafe {
            if let Stage::Outcome(outcome) =
                header.cast::<Self>().as_ref().stage.replace(Stage::Empty)
            {
                place.cast::<Option<Outcome<T>>>().write(Some(outcome));
            }
        }
    }

    unsafe fn free(header: NonNull<Header>) {
        // SAFETY: nothing refers to the packet. The end of the thread and of its handle have left
        // nothing to drop but the extras, and a block that was kept.
        unsafe {
            if let Some(_block) = header.as_ref().block.take() {
                identity::vacate(header.as_ref());
            }
            let extras = (&raw const (*header.as_ptr()).extras).read();
            if let Some(custom) = extras.and_then(|mut extras| extras.custom.take()) {
                visit::call_out(|| drop(custom));
            }
            free_list::free(header.cast::<Self>());
        }
    }
}

/// Drops an outcome that nobody will join.
pub(super) fn discard<T>(thread: &Header, outcome: Outcome<T>) {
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
#[inline(always)]
pub(crate) unsafe fn create<F, T>(spec: Spec, body: F) -> (Runnable, Joiner<T>)
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    let header = Packet::allocate(spec, || Stage::Body(body));
    // SAFETY: a new thread has one reference for each of these.
    unsafe { (Runnable::from_raw(header), Joiner::new(Thread::from_raw(header))) }
}

/// Makes a thread that has no body and no joiner. The caller is its owner.
pub(super) fn create_bodiless(spec: Spec) -> NonNull<Header> {
    let header = Packet::<fn(), ()>::allocate(spec, || Stage::Empty);
    // SAFETY: this is the reference that a joiner would have.
    drop(unsafe { Thread::from_raw(header) });
    header
}
