//! The first frame of every thread: its start, its body and its end.

use std::fmt;
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::task::Waker;

use super::{Control, Dispatcher, Runnable, Thread, Turn, current};
use crate::continuation::chain::{self, Frame, Owner};
use crate::sched::wait::{Signal, Wakeups};
use crate::stack::{Stack, overflow};
use crate::switch::Landing;
use crate::sys;
use crate::tcb::{self, Block};

/// What a thread cannot free while it is still using it.
pub(super) struct Remains {
    pub(super) stack: Stack,
    pub(super) block: Option<Block>,
}

/// Runs on a new thread's stack, with its thread pointer. Like the other switch that changes the
/// thread pointer, it uses no thread-local itself.
///
/// # Safety
/// `dispatcher` is this OS thread's, and has just mounted a fresh thread.
pub(super) unsafe extern "C" fn entry(dispatcher: usize) -> Landing {
    // SAFETY: the caller's promise. `live` returns the pointer that the next thread runs with.
    unsafe {
        let (landing, thread_pointer) = live(ptr::with_exposed_provenance(dispatcher));
        if thread_pointer != 0 {
            tcb::set_thread_pointer(thread_pointer);
        }
        landing
    }
}

/// Runs the mounted thread to its end, and then any fresh ones that can take over its stack.
/// Returns where to go next, and the thread pointer to go there with if that has to change.
///
/// # Safety
/// As for [`entry`].
#[inline(never)]
unsafe fn live(mut dispatcher: *const Dispatcher) -> (Landing, usize) {
    // SAFETY: a dispatcher stays in place while it has a thread mounted. It is looked up again
    // after the body, in which a roaming thread may have moved.
    unsafe {
        let mut me: NonNull<Control> = (*dispatcher).running.get().expect("a thread is mounted");
        let stack: Stack = (*dispatcher).fresh_stack.take().expect("the mount gave it a stack");
        loop {
            let thread: &Control = me.as_ref();
            let roaming: bool = thread.is_roaming();
            let root = Frame::root(&stack, Owner { data: me.as_ptr().cast(), describe });
            thread.root.set(&root);
            if (*dispatcher).is_carrier() && !roaming {
                thread.anchor.set(dispatcher);
            }
            (*dispatcher).arrive(me, &root);
            run_body(me, &root);

            dispatcher = current::dispatcher();
            if thread.has_block() {
                current::set_thread(None);
                current::set_dispatcher(ptr::null());
                chain::set_top(ptr::null());
                return leave_block(&*dispatcher, me, &root, stack);
            }
            match end(&*dispatcher, me) {
                Some(next)
                    if next.control().is_fresh() && can_take_over(next.control(), &stack) =>
                {
                    let reservation = next.control().reservation.take();
                    (*dispatcher).release(reservation.expect("a stack is reserved at spawn"));
                    me = next.as_raw();
                    (*dispatcher).set_running(next);
                }
                next => return land(&*dispatcher, next, Remains { stack, block: None }),
            }
        }
    }
}

/// Ends a roaming thread on its OS thread's own block: its own thread-locals are destroyed, and a
/// user's waker or scheduler may need some. As it changes the thread pointer, this uses none itself.
///
/// # Safety
/// As for [`end`]. The thread roams, and `root` and `stack` are its own.
#[inline(never)]
unsafe fn leave_block(
    dispatcher: &Dispatcher,
    me: NonNull<Control>,
    root: &Frame,
    stack: Stack,
) -> (Landing, usize) {
    #[inline(never)]
    unsafe fn rest(
        dispatcher: &Dispatcher,
        me: NonNull<Control>,
        root: &Frame,
        stack: Stack,
    ) -> (Landing, usize) {
        // SAFETY: the caller's promise.
        unsafe {
            chain::set_top(root);
            let block: Option<Block> = me.as_ref().block.take();
            land(dispatcher, end(dispatcher, me), Remains { stack, block })
        }
    }

    // SAFETY: the caller's promise. Nothing else is using this OS thread's own block.
    unsafe {
        tcb::set_thread_pointer(dispatcher.own_thread_pointer);
        rest(dispatcher, me, root, stack)
    }
}

/// Ends the thread, and picks the next. This is the OS thread's own code, on the thread's stack.
///
/// # Safety
/// `me` is mounted by `dispatcher`, this OS thread's, and has run all of its code.
#[inline(always)]
unsafe fn end(dispatcher: &Dispatcher, me: NonNull<Control>) -> Option<Runnable> {
    // SAFETY: the caller's promise.
    unsafe {
        current::set_thread(None);
        let own_reference: Thread = terminate(me, Turn::Next);
        chain::set_top(ptr::null());
        drop(own_reference);
    }
    dispatcher.next()
}

/// Mounts `next`, or the base, for a thread that has ended. Returns what [`live`] does.
#[inline(always)]
fn land(dispatcher: &Dispatcher, mut next: Option<Runnable>, remains: Remains) -> (Landing, usize) {
    // A return cannot start a thread on another stack, so the base does that.
    if let Some(fresh) = next.take_if(|next| next.control().is_fresh()) {
        dispatcher.enqueue(fresh, Turn::Next);
    }
    let target = dispatcher.mount(next);
    dispatcher.remains.set(Some(remains));
    let arg: usize = ptr::from_ref(dispatcher).expose_provenance();
    (Landing { to: target.frozen, arg }, target.thread_pointer)
}

#[inline]
fn can_take_over(thread: &Control, stack: &Stack) -> bool {
    !thread.has_block() && thread.class == Some(stack.class())
}

/// Runs all of the user's code that belongs to the thread.
///
/// # Safety
/// The caller is `me`, at its first mount, and `root` is its frame.
#[inline(always)]
unsafe fn run_body(me: NonNull<Control>, root: &Frame) {
    // SAFETY: the caller's promise. A roaming thread is on its own fresh block, and has no
    // thread-local borrowed once its body is over.
    unsafe {
        let thread: &Control = me.as_ref();
        if thread.has_block() {
            tcb::begin(root.bounds());
            overflow::assume_protected();
        }
        (thread.vtable.run)(me, true);
        if thread.has_block() {
            tcb::run_destructors();
        }
    }
}

/// Makes the thread Terminated and tells those who wait for that. Returns its own reference.
///
/// # Safety
/// The caller is the holder, and none of the thread's code will run again.
#[inline(always)]
pub(super) unsafe fn terminate(me: NonNull<Control>, joiners: Turn) -> Thread {
    // SAFETY: the holder has the thread's own reference to give away.
    let handle = unsafe { Thread::from_raw(me) };
    let thread: &Control = handle.control();
    if thread.has_home() {
        // SAFETY: the caller's promise.
        unsafe { thread.home().retire(me) };
    }
    let mut waker: Option<Waker> = None;
    if let Some(claimant) = thread.claimant.get() {
        thread.state.terminate();
        // SAFETY: a claimant keeps its signal until it is notified, which only this does.
        unsafe { Signal::notify(claimant, &mut Wakeups::new(), joiners) };
    } else {
        let mut ended = thread.ended.lock();
        thread.state.terminate();
        ended.notify_all_with(0, joiners);
        waker = ended.take();
    }
    if let Some(supervisor) = thread.supervisor() {
        supervisor.ended(thread);
    }
    if let Some(waker) = waker {
        // The panic hook has reported it, and there is no thread left for it to end.
        mem::forget(panic::catch_unwind(AssertUnwindSafe(|| waker.wake())));
    }
    handle
}

/// Gives up on a frozen thread. Its stack and what is on it stay for good, since others may point
/// there and none of it can be dropped from outside.
pub(super) fn leak_frozen(thread: &Control) {
    if thread.supervisor().is_some() {
        sys::fatal(format_args!(
            "a scheduler dropped the Runnable of a scoped thread that has begun, so its scope can never end"
        ));
    }
    mem::forget(thread.block.take());
}

/// # Safety
/// `data` points at a live control block.
unsafe fn describe(data: *const (), out: &mut dyn fmt::Write) -> fmt::Result {
    // SAFETY: the caller's promise.
    let thread: &Control = unsafe { &*data.cast() };
    match thread.name() {
        Some(name) => write!(out, "thread '{}'", name.escape_debug()),
        None => write!(out, "thread '<unnamed>' (spawned at {})", thread.spawned_at),
    }
}
