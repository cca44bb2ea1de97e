//! Mounting and unmounting: the switch from one thread to the next.
//!
//! A thread cannot publish that it is parked while it is still on its stack, since another OS
//! thread could then thaw it. So it leaves a note, a [`Leaving`], and whoever runs next on the same
//! OS thread finishes the transition for it.

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;

use super::state::{Hears, Owed, ParkingWord, StateWord};
use super::{Control, Dispatcher, Runnable, Turn, current, life};
use crate::continuation::chain::{self, Frame};
use crate::sched::wait::Wait;
use crate::switch::{self, Sp};
use crate::sys::{Critical, LockGuard, Unlock};
use crate::tcb;

/// What a thread may spend on calls that do not wait, before it gives way.
const BUDGET: i32 = 1024;

/// The note that the last thread left. It is the holder until the note is acted on.
///
/// The fields are written and read one by one: a copy of the whole would be a wide load of narrow
/// stores, which stalls for as long as the rest of a switch takes.
#[derive(Default)]
pub(super) struct Leaving {
    /// `None` if the last thread has ended, or was the base.
    thread: Cell<Option<NonNull<Control>>>,
    note: Cell<Note>,
}

/// The transition that a thread has begun.
#[derive(Clone, Copy, Default)]
enum Note {
    #[default]
    Yielding,
    Parking(ParkingWord),
    /// Parking, with a lock that whoever would wake it must take first.
    ParkingUnder(Unlock),
}

/// Where a switch goes.
#[derive(Clone, Copy)]
pub(super) struct Target {
    /// Null for a first mount.
    pub(super) frozen: Sp,
    /// The top of the stack, for a first mount.
    top: *mut u8,
    /// A roaming thread's, or zero.
    pub(super) thread_pointer: usize,
}

impl Dispatcher {
    /// Runs threads from the base until there is none or the fuel is gone. Returns whether any ran.
    pub(crate) fn run(&self) -> bool {
        self.warm_run();
        let Some(runnable) = self.next() else { return false };
        self.switch_from_base(runnable);
        if let Some(runnable) = self.finish_leaving() {
            self.requeue(runnable);
        }
        true
    }

    /// Runs one thread until it leaves, on an OS thread that has no dispatcher.
    pub(super) fn run_alone(runnable: Runnable) {
        let this = Self::bare();
        this.install(|| this.switch_from_base(runnable));
        if let Some(runnable) = this.finish_leaving() {
            runnable.submit_home(Turn::Last);
        }
    }

    fn switch_from_base(&self, runnable: Runnable) {
        let top: *const Frame = chain::top();
        // SAFETY: the base is thawed once, by the last thread of the run, on this OS thread. Its
        // chain has stayed in place meanwhile.
        unsafe {
            self.switch(self.base.as_ptr(), 0, self.mount(Some(runnable)));
            chain::set_top(top);
            current::set_thread(None);
        }
    }

    /// Makes `next`, or the base, the one that runs. The caller must then switch to it.
    #[inline(always)]
    pub(super) fn mount(&self, next: Option<Runnable>) -> Target {
        let Some(runnable) = next else {
            self.running.set(None);
            self.beat(0);
            return Target { frozen: self.base.get(), top: ptr::null_mut(), thread_pointer: 0 };
        };
        let thread: &Control = self.set_running(runnable);
        let top: *mut u8 =
            if thread.is_fresh() { self.give_stack(thread) } else { ptr::null_mut() };
        Target { frozen: thread.frozen.get(), top, thread_pointer: thread.thread_pointer }
    }

    #[inline(always)]
    pub(super) fn set_running(&self, runnable: Runnable) -> &Control {
        let pointer: NonNull<Control> = runnable.into_raw();
        // SAFETY: the thread cannot end before it has been switched to.
        let thread: &Control = unsafe { pointer.as_ref() };
        thread.carrier.store(self.index, Relaxed);
        thread.state.run();
        self.running.set(Some(pointer));
        self.budget.set(BUDGET);
        thread
    }

    #[inline(never)]
    fn give_stack(&self, thread: &Control) -> *mut u8 {
        let stack =
            self.take_stack(thread.reservation.take().expect("a stack is reserved at spawn"));
        let top: *mut u8 = stack.top();
        self.fresh_stack.set(Some(stack));
        top
    }

    /// Freezes the caller into `*save` and goes to `target`. Returns the dispatcher that thaws it.
    ///
    /// # Safety
    /// `target` has just come from [`mount`](Self::mount). `thread_pointer` is the caller's if it
    /// roams, or else zero.
    #[inline(always)]
    unsafe fn switch(&self, save: *mut Sp, thread_pointer: usize, target: Target) -> *const Self {
        let this: usize = ptr::from_ref(self).expose_provenance();
        // SAFETY: the caller holds the target, so its stack is thawed only here.
        let thawed_by: usize = unsafe {
            if thread_pointer | target.thread_pointer == 0 {
                jump(save, target.frozen, target.top, this)
            } else {
                if thread_pointer == 0 {
                    current::set_thread(None);
                    chain::set_top(ptr::null());
                }
                let thread_pointer: usize = self.or_own(target.thread_pointer);
                jump_with_block(save, target.frozen, target.top, this, thread_pointer)
            }
        };
        ptr::with_exposed_provenance(thawed_by)
    }

    #[inline(always)]
    fn or_own(&self, thread_pointer: usize) -> usize {
        if thread_pointer == 0 { self.own_thread_pointer } else { thread_pointer }
    }

    /// Acts on the last thread's note. Returns that thread if it can run again.
    #[inline(always)]
    pub(super) fn finish_leaving(&self) -> Option<Runnable> {
        // SAFETY: the note holds the thread, and this OS thread is off its stack and its block.
        // Once the thread is Parked it may be gone, and is not touched again.
        unsafe {
            let Some(thread) = self.leaving.thread.take() else {
                self.recycle_remains();
                return None;
            };
            let state: &StateWord = &thread.as_ref().state;
            let runs_again: bool = match self.leaving.note.get() {
                Note::Yielding => {
                    state.finish_yield();
                    true
                }
                Note::Parking(word) => state.finish_park(word) == Owed::Submit,
                Note::ParkingUnder(lock) => {
                    state.finish_park_under_lock();
                    lock.release();
                    false
                }
            };
            runs_again.then(|| Runnable::from_raw(thread))
        }
    }

    /// What a thread does first after each switch to it.
    ///
    /// # Safety
    /// The caller is `thread`, mounted here, and `top` is the top of its chain.
    #[inline(always)]
    pub(super) unsafe fn arrive(&self, thread: NonNull<Control>, top: *const Frame) {
        // SAFETY: the caller's promise. A dispatcher stays in place while it has a thread mounted.
        unsafe {
            chain::set_top(top);
            current::set_thread(Some(thread));
            current::set_dispatcher(self);
        }
        let _critical = Critical::enter();
        if let Some(runnable) = self.finish_leaving() {
            self.requeue(runnable);
        }
        // Only now does the queue have the thread that yielded.
        // SAFETY: the caller's promise.
        self.beat(unsafe { thread.as_ref() }.id);
    }
}

/// # Safety
/// `to` is frozen and is thawed once, or is null and `top` is an unused stack.
#[inline(always)]
unsafe fn jump(save: *mut Sp, to: Sp, top: *mut u8, dispatcher: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        if to == Sp::NULL {
            switch::launch(save, top, life::entry, dispatcher)
        } else {
            switch::transfer(save, to, dispatcher)
        }
    }
}

/// Stands alone and uses no thread-local, so that the compiler cannot move the reading of the
/// thread pointer to where it is the other thread's. Whoever thaws the caller puts its own back.
///
/// # Safety
/// As for [`jump`], and `thread_pointer` is the one that the target runs with.
#[inline(never)]
unsafe fn jump_with_block(
    save: *mut Sp,
    to: Sp,
    top: *mut u8,
    dispatcher: usize,
    thread_pointer: usize,
) -> usize {
    // SAFETY: the caller's promise. One of the two sides has a block, so the CPU allows this.
    unsafe {
        tcb::set_thread_pointer(thread_pointer);
        jump(save, to, top, dispatcher)
    }
}

/// Unmounts the calling thread, and returns when it is mounted again.
///
/// Every thread freezes in this one function, so the return out of the switch is predicted.
///
/// # Safety
/// The caller is `me`, a virtual thread that is not pinned, and has begun the transition in `note`.
#[inline(never)]
unsafe fn leave(me: NonNull<Control>, note: Note) {
    // SAFETY: a mounted thread is alive and has a dispatcher, before the switch and after it.
    unsafe {
        let (thread, dispatcher) = (me.as_ref(), &*current::dispatcher());
        let top: *const Frame = chain::top();
        dispatcher.leaving.thread.set(Some(me));
        dispatcher.leaving.note.set(note);
        let target: Target = Critical::during(|| dispatcher.mount(dispatcher.next()));
        let dispatcher = dispatcher.switch(thread.frozen.as_ptr(), thread.thread_pointer, target);
        (*dispatcher).arrive(me, top);
    }
}

/// Parks until there is a wake that `hears` includes. The caller then looks at why.
///
/// # Safety
/// The caller is `me`, and [can unmount](Control::can_unmount).
#[inline]
pub(crate) unsafe fn park(me: NonNull<Control>, hears: Hears, wait: &Wait<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        me.as_ref().waiting.set(ptr::from_ref(wait).cast());
        if let Some(word) = me.as_ref().state.begin_park(hears) {
            leave(me, Note::Parking(word));
        }
    }
}

/// Unlocks `guard`, and may park once as [`park`] does for a wait that hears only notices.
///
/// If another thread is ready, the lock is kept for the few nanoseconds that the switch takes. No
/// wake can come meanwhile, which saves the compare-and-swap that would look for one.
///
/// # Safety
/// As for [`park`]. The caller is not notified, and goes on borrowing the lock, until somebody else
/// has taken it.
#[inline(always)]
pub(crate) unsafe fn unlock_and_park<T>(
    me: NonNull<Control>,
    guard: LockGuard<'_, T>,
    wait: &Wait<'_>,
) {
    // SAFETY: the caller's promise, by which the lock outlasts the note.
    unsafe {
        let hears = Hears { permit: false, interrupt: false };
        me.as_ref().waiting.set(ptr::from_ref(wait).cast());
        if (*current::dispatcher()).next_is_at_hand()
            && me.as_ref().state.begin_park(hears).is_some()
        {
            leave(me, Note::ParkingUnder(guard.hand_over()));
        }
    }
}

/// Lets the other threads of this carrier run. Returns `false` on an OS thread.
#[inline]
pub(crate) fn yield_now() -> bool {
    let Some(me) = current::virtual_thread() else { return false };
    if me.pinned_at().is_none() {
        current::with_dispatcher(|dispatcher| dispatcher.owe_turns(&me));
        me.state.begin_yield();
        // SAFETY: this is the calling thread, it is not pinned, and it is Yielding.
        unsafe { leave(me.as_raw(), Note::Yielding) };
    }
    true
}

/// Charges `cost`, out of 1,024, for a call that did not have to wait, and yields when the budget
/// is spent. So a socket or channel that is always ready cannot keep a carrier to itself.
#[inline]
pub(crate) fn give_way(cost: u32) {
    #[cold]
    fn spent() {
        // A thread that froze in mid-unwind would leave its siblings unsure who is panicking.
        let yields: bool = !std::thread::panicking();
        current::with_dispatcher(|dispatcher| {
            dispatcher.budget.set(BUDGET);
            dispatcher.refuel(0);
        });
        if yields {
            yield_now();
        }
    }

    let left = current::with_dispatcher(|dispatcher| {
        dispatcher.budget.set(dispatcher.budget.get() - cost as i32);
        dispatcher.budget.get()
    });
    if left.is_some_and(|left| left <= 0) {
        spent();
    }
}
