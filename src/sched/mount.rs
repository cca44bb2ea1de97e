//! Mounting and unmounting: the switch from one thread to the next.
//!
//! A thread cannot publish that it is parked while it is still on its stack, since another OS
//! thread could then thaw it. So it leaves a [`Note`], and whoever runs next on the same OS thread
//! finishes the transition for it.
//!
//! The larger steps of a switch are inlined only in optimised builds. In any other, their locals would
//! take room in the frames of every parked thread.

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::budget::{BUDGET, full_budget};
use super::current::Mounted;
use super::kernel_state::{carried, mask::Worn};
use super::state::{Owed, ParkingWord};
use super::wait::OnSignal;
use super::{Header, Priority, Runnable, Thread, Worker, identity, life};
use crate::continuation::chain::Frame;
use crate::stack::{Stack, guards_move};
use crate::switch::{self, Sp};
use crate::sys::{Critical, Deadline, Unlock, rarely};
use crate::tcb;

/// What one side of a switch leaves in the worker for the other.
///
/// The fields are written and read one by one: a copy of the whole would be a wide load of narrow
/// stores, which stalls for as long as the rest of a switch takes.
pub(super) struct Switch {
    /// The thread that is mounted, or is being switched to.
    pub(super) running: Cell<Option<NonNull<Header>>>,
    /// The thread that is being switched from, unless it has ended. The worker owns it.
    leaving: Cell<Option<NonNull<Header>>>,
    note: Cell<Note>,
    /// The stack of a thread that is being mounted for the first time, until its first frame owns it.
    pub(super) fresh_stack: Cell<Option<Stack>>,
    /// The last thread to end with its block still in its header.
    pub(super) ended: Cell<Option<Thread>>,
    pub(super) mask: Worn,
    base: Cell<Sp>,
    /// The thread pointer that the base and sharing threads run with.
    host: usize,
}

impl Switch {
    pub(super) fn new() -> Self {
        let (running, leaving, note, fresh_stack, ended, mask) = Default::default();
        let (base, host) = (Cell::new(Sp::NULL), tcb::thread_pointer());
        Self { running, leaving, note, fresh_stack, ended, mask, base, host }
    }

    #[inline]
    pub(super) fn is_at_base(&self) -> bool {
        self.running.get().is_none()
    }

    /// What to write to the register between two sides, each of which gives its block's thread
    /// pointer or zero. Zero means that nothing is to be written.
    #[inline(always)]
    pub(super) fn thread_pointer_between(&self, from: usize, to: usize) -> usize {
        if from != 0 && to == 0 { self.host } else { to }
    }
}

/// The transition that a thread has begun.
#[derive(Clone, Copy, Default)]
pub(super) enum Note {
    #[default]
    Yielding,
    Parking(ParkingWord),
    /// Parking, while whoever would wake it cannot: that needs this lock, or else has yet to run.
    ParkingUnder(Option<Unlock>),
}

/// Where a switch goes.
#[derive(Clone, Copy)]
pub(super) struct Target {
    /// Null for a first mount.
    pub(super) frozen: Sp,
    /// The top of the stack, for a first mount.
    top: *mut u8,
    /// That of the target's block, or zero.
    pub(super) thread_pointer: usize,
}

impl Worker<'_> {
    /// Switches from the base to `runnable`, and returns when some thread has switched back. That
    /// thread is returned if it can run again.
    pub(super) fn run(&self, runnable: Runnable) -> Option<Runnable> {
        let before = Mounted::get();
        // SAFETY: the base is thawed once, by the last thread of the run, on this OS thread. Its
        // chain has stayed in place meanwhile.
        unsafe {
            let (budget, target) = (full_budget(runnable.header()), self.mount(Some(runnable)));
            self.budget.set(budget);
            self.switch_to(self.switch.base.as_ptr(), 0, target);
            before.set();
        }
        self.switch.ended.set(None);
        if self.progress.recalled.load(Acquire)
            && let (Some(thread), since @ 1..) =
                (self.switch.leaving.get(), self.progress.cpu_when_still.swap(0, Relaxed))
        {
            // SAFETY: the worker owns the thread that is leaving.
            unsafe { carried::charge_long_run(thread, since) };
        }
        self.publish_progress(0);
        self.finish_leaving()
    }

    /// Makes `next`, or the base, the one that runs. The caller must then switch to it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn mount(&self, next: Option<Runnable>) -> Target {
        let Some(runnable) = next else {
            rarely();
            self.switch.running.set(None);
            let frozen = self.switch.base.get();
            return Target { frozen, top: ptr::null_mut(), thread_pointer: 0 };
        };
        let mut top = ptr::null_mut();
        if runnable.header().is_fresh() {
            top = self.equip(&runnable);
        } else if guards_move() {
            // SAFETY: the worker owns the thread, which `leave` has frozen with its root in place.
            unsafe { (*runnable.header().root.get()).claim_guards() };
        }
        let thread = self.set_running(runnable);
        Target { frozen: thread.frozen.get(), top, thread_pointer: thread.thread_pointer.get() }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn set_running(&self, runnable: Runnable) -> &Header {
        let pointer = runnable.into_raw();
        // SAFETY: the thread cannot end before it has been switched to.
        let thread = unsafe { pointer.as_ref() };
        thread.carrier.store(self.index, Relaxed);
        thread.state.run();
        self.switch.running.set(Some(pointer));
        self.budget.set(BUDGET);
        thread
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn give_block(&self, fresh: &Runnable) {
        // SAFETY: the runnable makes the caller the owner.
        unsafe { identity::move_in(fresh.as_raw(), |reservation| self.take_block(reservation)) };
    }

    /// Gives a thread the block and the stack that it starts on. Returns the top of that.
    #[cold]
    #[inline(never)]
    fn equip(&self, fresh: &Runnable) -> *mut u8 {
        self.give_block(fresh);
        let stack =
            self.take_stack(fresh.header().reservation.take().expect("it is reserved at spawn"));
        stack.claim_guard();
        let top = stack.top();
        self.switch.fresh_stack.set(Some(stack));
        top
    }

    /// Freezes the caller into `*save` and goes to `target`. Returns the worker that thaws it.
    ///
    /// # Safety
    /// `target` has just come from [`mount`](Self::mount). `own` is the thread pointer of the
    /// caller's block, or zero.
    #[inline(always)]
    unsafe fn switch_to(
        &self,
        save: *mut Sp,
        own: usize,
        target: Target,
    ) -> *const Worker<'static> {
        let this = ptr::from_ref(self).expose_provenance();
        // SAFETY: the caller owns the target, so its stack is thawed only here.
        let thawed_by = unsafe {
            if own | target.thread_pointer == 0 {
                jump(save, target.frozen, target.top, this, None)
            } else {
                if own == 0 {
                    rarely();
                    // Code that visits the host's thread-locals must find no sharing thread there.
                    Mounted::nobody(self).set();
                }
                let pointer = self.switch.thread_pointer_between(own, target.thread_pointer);
                if tcb::carry_words_to(pointer) {
                    jump(save, target.frozen, target.top, this, Some(pointer))
                } else {
                    jump_through_kernel(save, target.frozen, target.top, this, pointer)
                }
            }
        };
        ptr::with_exposed_provenance(thawed_by)
    }

    /// Acts on the last thread's note. Returns that thread if it can run again.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn finish_leaving(&self) -> Option<Runnable> {
        let thread = self.switch.leaving.take()?;
        // SAFETY: the worker owns the thread, and this OS thread is off its stack and its block.
        // Once the thread is Parked it may be gone, and is not touched again.
        unsafe {
            if guards_move() {
                (*thread.as_ref().root.get()).release_guards();
            }
            let state = &thread.as_ref().state;
            match self.switch.note.get() {
                Note::Yielding => state.finish_yield(),
                Note::Parking(word) if state.finish_park(word) == Owed::Submit => {}
                Note::Parking(_) => return None,
                Note::ParkingUnder(lock) => {
                    state.finish_park_under_lock();
                    lock.inspect(|lock| lock.release());
                    return None;
                }
            }
            Some(Runnable::from_raw(thread))
        }
    }

    /// What a thread does first after each switch to it.
    ///
    /// # Safety
    /// The caller is `thread`, mounted here, and `top` is the top of its chain.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn arrive(&self, thread: NonNull<Header>, top: *const Frame) {
        // SAFETY: the caller's promise. A worker stays in place while it has a thread mounted.
        unsafe { Mounted { thread: Some(thread), top, ..Mounted::nobody(self) }.set() };
        let _critical = Critical::enter();
        if let Some(runnable) = self.finish_leaving()
            && let Err(runnable) = self.try_push(runnable, Priority::Normal)
        {
            rarely();
            runnable.submit_slowly();
        }
        // SAFETY: the caller's promise.
        self.publish_progress(unsafe { thread.as_ref() }.id);
    }

    /// Makes this the OS thread of `me`, which has arrived and is about to run its own code.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn take_on(&self, me: &Header, wait: impl FnOnce() -> OnSignal) {
        // Once it is published, it may be sent a signal that it has blocked.
        if me.kernel.has_own_mask() {
            rarely();
            self.wear_mask_of(me);
        }
        let os_thread = self.progress.os_thread.load(Relaxed);
        if me.kernel.publish(os_thread) || self.switch.mask.is_unusual.get() {
            carried::arrive(self, me, wait());
        }
    }
}

/// Whoever thaws the caller puts its thread pointer back, so to the compiler that never changes.
///
/// # Safety
/// `to` is frozen and is thawed once, or is null and `top` is an unused stack. The target runs with
/// `thread_pointer`, to which the OS thread's words have been carried, or else with the caller's.
#[inline(always)]
unsafe fn jump(
    save: *mut Sp,
    to: Sp,
    top: *mut u8,
    worker: usize,
    thread_pointer: Option<usize>,
) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        if to == Sp::NULL {
            rarely();
            switch::launch(save, top, life::entry, worker, thread_pointer)
        } else {
            switch::transfer(save, to, worker, thread_pointer)
        }
    }
}

/// For a processor on which only the kernel writes the thread pointer. It stands alone and uses no
/// thread-local, so that the compiler cannot move a reading of the register to after the write.
///
/// # Safety
/// As for [`jump`].
#[cold]
#[inline(never)]
unsafe fn jump_through_kernel(
    save: *mut Sp,
    to: Sp,
    top: *mut u8,
    worker: usize,
    thread_pointer: usize,
) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        tcb::set_thread_pointer(thread_pointer);
        jump(save, to, top, worker, None)
    }
}

/// Unmounts the calling thread, and returns when it is mounted again.
///
/// Every thread freezes in this one function, so the return out of the switch is predicted.
///
/// # Safety
/// The caller is `me`, a virtual thread that is not pinned, and has begun the transition in `note`.
#[inline(never)]
pub(super) unsafe fn leave(me: NonNull<Header>, note: Note) {
    // SAFETY: a mounted thread is alive and has a worker, before the switch and after it.
    unsafe {
        let Mounted { worker, top, .. } = Mounted::get();
        let (thread, worker) = (me.as_ref(), &*worker);
        if thread.kernel.publish(0) && !depart(thread, worker, note) {
            return;
        }
        if guards_move() {
            (*thread.root.get()).note_nest();
        }
        worker.switch.leaving.set(Some(me));
        worker.switch.note.set(note);
        let target = Critical::during(|| worker.mount(worker.find_runnable()));
        let worker = worker.switch_to(thread.frozen.as_ptr(), thread.thread_pointer.get(), target);
        (*worker).arrive(me, top);
        (*worker).take_on(thread, || on_signal(thread, note));
    }
}

/// What a signal's handler does to the wait, if any, for which `me` is leaving or has left.
///
/// # Safety
/// The caller is `me`, in [`leave`].
#[inline(always)]
unsafe fn on_signal(me: &Header, note: Note) -> OnSignal {
    if matches!(note, Note::Yielding) {
        OnSignal::GoOn
    } else {
        // SAFETY: a thread that parks has said what it waits for, and that wait has not returned.
        unsafe { (*me.waiting.get()).on_signal }
    }
}

/// The first step of [`leave`] for a thread that has kernel state. If the thread cannot leave after
/// all, this undoes the transition, waits in place if there was a wait, and returns `false`.
///
/// # Safety
/// The caller is `me`, in that function.
#[cold]
unsafe fn depart(me: &Header, worker: &Worker<'_>, note: Note) -> bool {
    // Such a park cannot hear a visitor, nor wait for one under a lock, so it is made again without.
    let is_locked = matches!(note, Note::ParkingUnder(_));
    let is_offloading = matches!(note, Note::Parking(word) if word.is_offload());
    if !is_locked && carried::depart(me, !is_offloading) {
        return true;
    }
    me.state.turn_back();
    if let Note::ParkingUnder(Some(lock)) = note {
        // SAFETY: the note has the lock, and goes no further.
        Critical::during(|| (unsafe { lock.release() }, worker.demote_next()));
    }
    me.kernel.publish(worker.progress.os_thread.load(Relaxed));
    // SAFETY: the caller's promise.
    carried::stay_after_all(me, unsafe { on_signal(me, note) });
    if let Note::Parking(word) = note
        && !is_offloading
        && !me.kernel.is_signalled()
    {
        me.state.park_pinned(word.hears(), Deadline::NEVER);
    }
    false
}
