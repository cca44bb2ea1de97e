//! The first frame of every thread: its start, its body and its end.

use std::ptr::{self, NonNull};
use std::{fmt, mem};

use super::current::Mounted;
use super::wait::{OnSignal, Signal, Wakeups};
use super::{Header, Priority, Runnable, Thread, Worker, visit};
use crate::continuation::chain::{Frame, Owner};
use crate::stack::{Stack, overflow};
use crate::switch::{Landing, Sp, sanitizer};
use crate::sys;
use crate::tcb;

/// Runs on a new thread's stack, with its thread pointer. When the thread ends and an unstarted one
/// is next, that one takes the stack over. As it changes the thread pointer, this function uses no
/// thread-local itself.
///
/// # Safety
/// `worker` is this OS thread's, and has just mounted a fresh thread.
pub(super) unsafe extern "C" fn entry(worker: usize) -> Landing {
    let mut landing = Landing { to: Sp::NULL, arg: worker };
    // SAFETY: the caller's promise, which `live` renews for as long as it lands nowhere. It returns
    // the pointer that the next thread runs with.
    unsafe {
        let worker = |landing: &Landing| ptr::with_exposed_provenance::<Worker<'_>>(landing.arg);
        let mut stack = (*worker(&landing)).switch.fresh_stack.take();
        while landing.to == Sp::NULL {
            let thread_pointer;
            (landing, thread_pointer) = live(worker(&landing), &mut stack);
            if thread_pointer != 0 {
                tcb::set_thread_pointer(thread_pointer);
            }
        }
        mem::forget(stack);
    }
    sanitizer::end();
    landing
}

/// Runs the mounted thread to its end, and mounts the next. Returns where that is frozen, with the
/// worker as the argument, and the thread pointer to write, if any. `stack` is taken unless the next
/// thread is to start on it.
///
/// # Safety
/// As for [`entry`]. The caller is on `stack`.
#[inline(never)]
unsafe fn live(worker: *const Worker<'_>, stack: &mut Option<Stack>) -> (Landing, usize) {
    // SAFETY: a worker stays in place while it has a thread mounted. It is looked up again after the
    // body, in which a roaming thread may have moved. A block is fresh at the start, and none of its
    // thread-locals is borrowed once the body is over.
    unsafe {
        let me = (*worker).switch.running.get().expect("a thread is mounted");
        let (thread, own) = (me.as_ref(), me.as_ref().thread_pointer.get());
        let owner = Owner { data: me.as_ptr().cast(), describe };
        let root = Frame::root(stack.as_ref().expect("the mount gave it a stack"), owner);
        thread.root.set(&root);
        sanitizer::begin(|| root.bounds());
        (*worker).arrive(me, &root);
        if own != 0 {
            tcb::begin(root.bounds());
            overflow::assume_protected();
        }
        (*worker).take_on(thread, || OnSignal::GoOn);
        (thread.vtable.run)(me, true);
        if own != 0 {
            tcb::run_destructors();
        }

        // From here on this is the worker's own code, on the thread's stack and block.
        let mounted = Mounted { thread: None, ..Mounted::get() };
        mounted.set();
        let (worker, class) = (&*mounted.worker, thread.class);
        let own_reference = terminate(me, Priority::Next);
        Mounted::nobody(worker).set();
        let mut block = None;
        if thread.kernel.keeps_block() {
            // The block must outlast this OS thread's use of it.
            worker.switch.ended.set(Some(own_reference));
        } else {
            block = thread.block.take();
            drop(own_reference);
        }
        if own != 0 {
            // The code since the last call may have made an allocator set up its thread-locals again.
            tcb::run_destructors();
            worker.leave_block_behind(block);
        }

        let (to, thread_pointer) = match worker.find_runnable() {
            Some(next) if next.header().is_fresh() && next.header().class == class => {
                worker.give_block(&next);
                let next = worker.set_running(next);
                worker.release(next.reservation.take().expect("it is reserved at spawn"));
                (Sp::NULL, next.thread_pointer.get())
            }
            next => {
                let target = worker.mount(next.and_then(unless_fresh));
                worker.leave_stack_behind(stack.take());
                (target.frozen, target.thread_pointer)
            }
        };
        let landing = Landing { to, arg: mounted.worker.expose_provenance() };
        (landing, worker.switch.thread_pointer_between(own, thread_pointer))
    }
}

/// A return cannot start a thread on another stack, so the base does that.
#[inline(always)]
fn unless_fresh(next: Runnable) -> Option<Runnable> {
    if next.header().is_fresh() {
        next.submit(Priority::Next);
        return None;
    }
    Some(next)
}

/// Makes the thread Terminated and tells those who wait for that. Returns its own reference.
///
/// # Safety
/// The caller is the owner, and none of the thread's code will run again.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) unsafe fn terminate(me: NonNull<Header>, joiners: Priority) -> Thread {
    // SAFETY: the owner has the thread's own reference to give away.
    let handle = unsafe { Thread::from_raw(me) };
    let thread = handle.header();
    if let Some(home) = thread.home() {
        // SAFETY: the caller's promise, and a thread is registered at its home.
        unsafe { home.unregister(me) };
    }
    thread.end_kernel_state();
    let mut waker = None;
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
        visit::call_out(|| waker.wake());
    }
    handle
}

/// Gives up on a frozen thread. Its stack and what is on it stay for good, since others may point
/// there and none of it can be dropped from outside.
pub(super) fn leak_frozen(thread: &Header) {
    if thread.supervisor().is_some() {
        sys::fatal(format_args!(
            "a scheduler dropped the Runnable of a scoped thread that has begun, so its scope can never end"
        ));
    }
    mem::forget(thread.block.take());
}

/// # Safety
/// `data` points at a live thread.
unsafe fn describe(data: *const (), out: &mut dyn fmt::Write) -> fmt::Result {
    // SAFETY: the caller's promise.
    let thread = unsafe { &*data.cast::<Header>() };
    thread.with_name(|name| match name {
        Some(name) => write!(out, "thread '{}'", name.escape_debug()),
        None => write!(out, "thread '<unnamed>' (spawned at {})", thread.spawned_at),
    })
}
