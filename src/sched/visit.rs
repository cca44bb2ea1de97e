//! Running a closure with other thread-locals than the OS thread has at present.
//!
//! | Function | Runs on | With the thread-locals of |
//! |---|---|---|
//! | [`on_carrier`] | the caller's carrier | that carrier |
//! | [`offload`] | an OS thread of the blocking pool | the caller |
//! | [`call_out`] | the caller's OS thread | the caller, or the carrier once the caller has ended |

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, mem};

use super::current::{self, Mounted};
use super::header::NO_CARRIER;
use super::kernel_state::carried;
use super::marks::Mark;
use super::pool::Pool;
use super::state::State;
use super::wait::{Blocker, Wait};
use super::{Header, Runnable, Sched, pinned, pinned_quietly, spare, stay, unmount};
use crate::continuation;
use crate::sys::atomic::AtomicU32;
use crate::sys::{self, Backoff, Critical, Deadline};
use crate::tcb::{self, Block};

/// Runs `f` with the thread-locals of the caller's carrier, and not with the caller's own.
///
/// It is for what should exist once for each carrier rather than for each of a million threads,
/// such as a large buffer or a library's per-thread table. The caller is [`pinned`] meanwhile, so
/// `f` should not wait. A spare has thread-locals of its own. On an OS thread this only calls `f`.
///
/// To std, and to any library that tells threads apart by their thread-locals, `f` runs on another
/// thread. That is why it and its result must be `Send`, and why it must not take stdout's lock
/// while the caller holds that.
///
/// # Panics
/// If `f` panics, with its payload.
///
/// # Examples
/// ```
/// use std::cell::Cell;
///
/// thread_local!(static SERVED: Cell<u32> = const { Cell::new(0) });
///
/// let runtime = parkway::Runtime::builder().carriers(1).roaming(false).build()?;
/// let serve = || parkway::on_carrier(|| SERVED.replace(SERVED.get() + 1));
/// assert_eq!([runtime.run(serve), runtime.run(serve)], [0, 1]);
/// assert_eq!(runtime.run(|| SERVED.get()), 0);
/// # std::io::Result::Ok(())
/// ```
#[track_caller]
pub fn on_carrier<F, T>(f: F) -> T
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    if !current::virtual_thread().is_some_and(|me| me.has_block()) {
        return pinned(f);
    }
    let outcome = pinned(|| {
        let (mounted, parks) = (Mounted::get(), current::here(|here| here.pinned_parks.take()));
        let visit = || {
            let outer = current::here(|here| here.pinned_parks.replace(parks));
            let outcome = panic::catch_unwind(AssertUnwindSafe(f));
            (outcome, current::here(|here| here.pinned_parks.replace(outer)))
        };
        // SAFETY: the thread is pinned. The host is in a call that runs arbitrary code, so `f` can do
        // nothing to its thread-locals that a nested call could not.
        let (outcome, parks) = unsafe { tcb::on_host(|| as_mounted(mounted, visit)) };
        current::here(|here| here.pinned_parks.set(parks));
        outcome
    });
    outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Calls `f`, which must not unwind, with `mounted` in the present thread-locals.
///
/// # Safety
/// The caller owns that thread, which is not running anywhere else.
#[inline(never)]
unsafe fn as_mounted<R>(mounted: Mounted, f: impl FnOnce() -> R) -> R {
    let before = Mounted::get();
    // SAFETY: the caller's promise.
    unsafe { mounted.set() };
    let result = f();
    // SAFETY: it was in force before.
    unsafe { before.set() };
    result
}

/// Calls a user's scheduler or waker from the runtime's own code, which may be in the middle of a
/// wait and so must neither unmount nor unwind.
pub(super) fn call_out(f: impl FnOnce()) {
    // The panic hook has reported a panic, and dropping its payload could raise another.
    let contained = || mem::forget(panic::catch_unwind(AssertUnwindSafe(f)));
    let call = || Critical::during(|| pinned_quietly(contained));
    let Mounted { thread, worker, .. } = Mounted::get();
    if thread.is_none() && !worker.is_null() {
        // SAFETY: no thread is mounted, and the host is at its base. The caller may be on the block
        // of a thread that has ended, whose thread-locals have been destroyed.
        unsafe { tcb::on_host(call) }
    } else {
        call();
    }
}

/// Runs `work` on the blocking pool as the calling thread, which waits meanwhile. On an OS thread,
/// on the pool already, or for a thread that must stay where it is, it runs in place.
pub(crate) fn offload<R: Send>(work: impl FnOnce() -> R + Send) -> io::Result<R> {
    offload_to(|sched| &sched.pool, work)
}

impl Sched {
    /// As [`offload`], on OS threads that only resolve names.
    pub(crate) fn offload_lookup<R: Send>(work: impl FnOnce() -> R + Send) -> io::Result<R> {
        offload_to(|sched| &sched.resolvers, work)
    }
}

fn offload_to<R: Send>(
    pool: fn(&Sched) -> &Pool,
    work: impl FnOnce() -> R + Send,
) -> io::Result<R> {
    let mounted = Mounted::get();
    let Some(me) = current::virtual_thread() else { return Ok(continuation::pinned(work)) };
    let departure = stay::Departure::begin(&me).filter(|_| !mounted.worker.is_null());
    if departure.is_none() {
        let shielded = || panic::catch_unwind(AssertUnwindSafe(|| Mark::Shield.around(work)));
        return Ok(pinned_quietly(shielded).unwrap_or_else(|payload| panic::resume_unwind(payload)));
    }
    sys::fork::check()?;
    // A sharing thread has no block to lend. Where none can be made, the pool's thread uses its own.
    let fresh = if me.has_block() { None } else { Block::acquire().ok() };
    let (mut work, mut outcome) = (Some(work), None);
    let mut call = || outcome = work.take().map(|work| panic::catch_unwind(AssertUnwindSafe(work)));
    let loan = Loan {
        thread: me.as_raw(),
        mounted: Mounted { worker: ptr::null(), ..mounted },
        block: fresh.as_ref().map_or(me.thread_pointer.get(), Block::thread_pointer),
        work: NonNull::from(&mut call as &mut dyn FnMut()),
        is_pinned: !me.can_unmount(),
        stage: AtomicU32::new(0),
    };
    let address = ptr::from_ref(&loan).expose_provenance();
    pool(&me.sched().expect("a running thread has a home")).submit(Box::new(
        move |stack, done| {
            // SAFETY: once the job is queued, the lender neither returns nor unwinds until it is served.
            unsafe { Loan::serve(ptr::with_exposed_provenance(address), stack, done) }
        },
    ))?;
    // SAFETY: the caller is `me`, and the pool has the job. The host only waits.
    unsafe {
        if loan.is_pinned {
            carried::away(&me, || tcb::on_host(|| loan.lend_and_block()));
            stay::forget_pool_thread(&me);
        } else {
            let wait = Wait::new(Blocker::Other("a call on the blocking pool"));
            unmount::leave_for_pool(me.as_raw(), &wait);
        }
    }
    Ok(outcome.expect("the job has run").unwrap_or_else(|payload| panic::resume_unwind(payload)))
}

/// What the caller of [`offload`] lends to the pool. It is on the caller's stack.
struct Loan<'a> {
    thread: NonNull<Header>,
    mounted: Mounted,
    /// The thread pointer to run with, or zero.
    block: usize,
    work: NonNull<dyn FnMut() + 'a>,
    /// The lender keeps its OS thread, and follows `stage`. Any other is offloaded in its state word.
    is_pinned: bool,
    stage: AtomicU32,
}

const LENT: u32 = 1;
const RETURNED: u32 = 2;

impl Loan<'_> {
    fn lend_and_block(&self) {
        // Release and acquire pair with those in `serve`.
        self.stage.store(LENT, Release);
        while self.stage.load(Acquire) == LENT {
            sys::futex_wait(&self.stage, LENT, Deadline::NEVER);
        }
    }

    /// Runs the loan's work on this OS thread, whose stack is `stack`. Calls `done` before it lets
    /// the lender go on.
    ///
    /// # Safety
    /// `this` is valid until then, and is served once.
    unsafe fn serve(this: *const Self, stack: Range<usize>, done: &dyn Fn()) {
        // SAFETY: after the wait, the lender's OS thread is off the thread's block and this one owns
        // the thread. The work catches its panics. The loan is not touched once the lender is free.
        unsafe {
            let &Self { thread: owned, mounted, block, mut work, is_pinned, .. } = &*this;
            let (thread, stage) = (owned.as_ref(), &raw const (*this).stage);
            let mut backoff = Backoff::default();
            while !(thread.state.is_offloaded() || (*stage).load(Acquire) == LENT) {
                backoff.snooze();
            }
            let carrier = thread.carrier.swap(NO_CARRIER, Relaxed);
            let is_fresh = block != thread.thread_pointer.get();
            let mut call = || {
                let shielded = || {
                    carried::on_pool(thread, work.as_mut());
                    is_fresh.then(|| tcb::run_destructors());
                };
                as_mounted(mounted, || pinned_quietly(|| Mark::Shield.around(shielded)));
            };
            if block == 0 {
                call();
            } else {
                tcb::visit(block, &mut || {
                    is_fresh.then(|| tcb::begin(stack.clone()));
                    let own_stack = tcb::set_stack_bounds(stack.clone());
                    call();
                    tcb::set_stack_bounds(own_stack);
                });
            }
            thread.carrier.store(carrier, Relaxed);
            done();
            if is_pinned {
                (*stage).store(RETURNED, Release);
                sys::futex_wake(stage);
            } else {
                thread.state.stop_waiting(State::Unparked);
                let runnable = Runnable::from_raw(owned);
                if thread.kernel.stays() {
                    // The work has left something of the thread's with this OS thread.
                    spare::run_for_life(runnable);
                } else {
                    runnable.submit_slowly();
                }
            }
        }
    }
}
