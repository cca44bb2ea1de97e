//! [`Runnable`], the right to run a thread, and the trait through which users are handed it.

use std::any::{Any, type_name};
use std::error::Error;
use std::mem::{self, ManuallyDrop};
use std::ptr::{self, NonNull};
use std::{fmt, io};

use super::custom::Custom;
use super::state::State;
use super::{Clock, Header, Priority, Thread, current, custom, life};
use crate::stack::overflow;
use crate::sys::Critical;

/// Decides when and where virtual threads run, in place of a [`Runtime`](crate::Runtime).
///
/// Give one to [`Builder::scheduler`](crate::thread::Builder::scheduler). The thread's children
/// inherit it. Sleeps, sockets and [`blocking`](crate::blocking) work as they do on a runtime; a
/// background thread watches the deadlines and descriptors.
///
/// ```
/// use parkway::{Runnable, Scheduler, thread};
/// use std::sync::{Arc, mpsc};
///
/// struct Queue(mpsc::Sender<Runnable>);
///
/// impl Scheduler for Queue {
///     fn execute(&self, runnable: Runnable) {
///         self.0.send(runnable).expect("the loop below outlasts the thread");
///     }
/// }
///
/// let (sender, runnables) = mpsc::channel();
/// let handle = thread::Builder::new().scheduler(Arc::new(Queue(sender))).spawn(|| {
///     thread::yield_now();
///     42
/// })?;
/// while !handle.is_finished() {
///     runnables.recv()?.run()?;
/// }
/// assert_eq!(handle.join().unwrap(), 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Scheduler: Send + Sync + 'static {
    /// Takes a thread that can run, and sees to it that [`Runnable::run`] is called later.
    ///
    /// It is called once for each start, wake and yield, by whichever thread caused that, or by a
    /// background thread if that was inside an intercepted call. The caller is
    /// [pinned](crate::pinned) meanwhile, so this may take a lock but must be quick. If it panics,
    /// the caller goes on, and the runnable is dropped unless it has been stored.
    fn execute(&self, runnable: Runnable);

    /// Whether its threads yield before every call on a lock, a channel or another type of
    /// [`sync`](crate::sync), and again once they have taken a lock. A scheduler that looks for
    /// races can then run another thread at any of those points. By default a thread yields at
    /// about one call in a thousand.
    ///
    /// It is asked once for each thread, at its spawn.
    fn switches_at_every_call(&self) -> bool {
        false
    }

    /// The clock for its threads' sleeps, timeouts and time limits. By default that is real time.
    ///
    /// It is asked once for each thread, at its spawn.
    fn clock(&self) -> Option<Clock> {
        None
    }

    /// Picks a number below `count` where parkway would pick at random for one of its threads:
    /// the arm that a [`Select`](crate::sync::Select) tries first. That thread is the caller. A
    /// larger number is taken modulo `count`.
    fn choose(&self, count: usize) -> usize {
        custom::at_random(count)
    }
}

/// The right to run a virtual thread until it next parks, yields or ends. A thread has one at most.
///
/// Dropping it *abandons* the thread: it becomes Terminated, and `join` gives an error. If it had
/// not begun, its closure is dropped. If it had, its stack is leaked with all that is on it, so the
/// locks that it holds stay locked, and one that it was waiting for keeps its other waiters for ever.
/// If it is a scoped thread the process aborts, since the scope could never end.
pub struct Runnable(NonNull<Header>);

// SAFETY: only `run` touches the stack, and it keeps an anchored thread to its OS thread.
unsafe impl Send for Runnable {}
// SAFETY: the public methods that take `&self` touch only what anyone may.
unsafe impl Sync for Runnable {}

impl Runnable {
    /// # Safety
    /// The caller is the thread's owner, and hands that on.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(thread: NonNull<Header>) -> Self {
        Self(thread)
    }

    #[inline(always)]
    pub(super) fn into_raw(self) -> NonNull<Header> {
        ManuallyDrop::new(self).0
    }

    #[inline(always)]
    pub(super) fn as_raw(&self) -> NonNull<Header> {
        self.0
    }

    #[inline(always)]
    pub(crate) fn header(&self) -> &Header {
        // SAFETY: a thread that has not ended has its own reference.
        unsafe { self.0.as_ref() }
    }

    /// Sends a thread that has a home to where it will be run.
    #[inline]
    pub(super) fn submit(self, priority: Priority) {
        if let Err(runnable) = self.try_submit(priority) {
            runnable.submit_slowly();
        }
    }

    /// Queues the thread on the caller's worker if that takes no lock and no system call.
    #[inline(always)]
    pub(super) fn try_submit(self, priority: Priority) -> Result<(), Self> {
        let thread = self.into_raw();
        // SAFETY: the runnable is put together again once.
        let runnable = || unsafe { Self::from_raw(thread) };
        current::with_worker(
            #[cfg_attr(not(debug_assertions), inline(always))]
            |worker| worker.try_push(runnable(), priority),
        )
        .unwrap_or_else(|| Err(runnable()))
    }

    /// A roaming thread goes to its waker's carrier if that is of the same runtime, and otherwise
    /// back to the carrier that ran it last.
    #[inline(never)]
    pub(super) fn submit_slowly(self) {
        let _critical = Critical::enter();
        // SAFETY: the thread and its home last until it has been queued, and `push` allows for that.
        let thread = unsafe { self.0.as_ref() };
        let home = thread.home().expect("a thread has a home before it is submitted");
        if thread.scheduler().is_some() {
            return custom::submit(self, home);
        } else if !thread.is_roaming() {
            return home.push([self]);
        }
        let mut runnable = Some(self);
        current::with_worker(|worker| {
            let is_ours = thread.affinity.get() == ptr::from_ref(worker.sched).addr();
            runnable.take_if(|_| is_ours).map(|runnable| worker.push_roaming(runnable))
        });
        if runnable.is_some() {
            let sched = home.sched();
            thread.last_carrier().map_or(home, |index| &sched.carriers[index]).push(runnable);
        }
    }

    /// The thread that this runs.
    #[must_use]
    pub fn thread(&self) -> Thread {
        // SAFETY: the thread is alive.
        unsafe { Thread::cloned_from(self.0) }
    }

    /// The only OS thread that may run this, or `None` if any may: the thread is roaming, or has
    /// not run yet.
    #[must_use]
    pub fn anchor(&self) -> Option<std::thread::ThreadId> {
        self.custom().anchor.get().copied()
    }

    /// What the scheduler keeps with this thread, such as its priority. The first call for a thread
    /// makes it with `init`, and later runnables of that thread give the same value.
    ///
    /// It is dropped when the thread has ended and no [`Thread`] is left, so it should not hold its
    /// own thread's.
    ///
    /// # Panics
    /// If the thread has data of another type.
    #[track_caller]
    pub fn data<T: Any + Send + Sync>(&self, init: impl FnOnce() -> T) -> &T {
        match self.custom().data.get_or_init(|| Box::new(init())).downcast_ref() {
            Some(data) => data,
            None => panic!("the data of {:?} is not a {}", self.thread(), type_name::<T>()),
        }
    }

    fn custom(&self) -> &Custom {
        self.header().custom().expect("only a custom scheduler is handed a runnable")
    }

    /// Mounts the thread on this OS thread, and returns when it has parked, yielded or ended.
    ///
    /// # Errors
    /// If the caller is a virtual thread or a runtime's carrier, or is not the
    /// [`anchor`](Self::anchor). The error holds the runnable.
    pub fn run(self) -> Result<(), RunError> {
        if current::virtual_thread().is_some() || current::with_worker(|_| ()).is_some() {
            return Err(RunError { runnable: self, reason: Reason::Nested });
        }
        if let Err(error) = overflow::protect_this_thread() {
            return Err(RunError { runnable: self, reason: Reason::Unprotected(error) });
        }
        if !self.header().is_roaming() {
            let here = std::thread::current().id();
            if *self.custom().anchor.get_or_init(|| here) != here {
                return Err(RunError { runnable: self, reason: Reason::Anchored });
            }
        }
        custom::run(self);
        Ok(())
    }
}

impl Drop for Runnable {
    #[cold]
    fn drop(&mut self) {
        let thread = self.header();
        // SAFETY: this is the owner, and is not used again.
        unsafe {
            if matches!(thread.state.get(), State::New | State::Started) {
                drop((thread.reservation.take(), thread.block_reservation.take()));
                (thread.vtable.run)(self.0, false);
                let _own_reference = life::terminate(self.0, Priority::Normal);
                drop((!thread.kernel.keeps_block()).then(|| thread.block.take()));
            } else {
                life::leak_frozen(thread);
                // The leaked stack may be in a wait queue, from where it points at the thread.
                mem::forget(life::terminate(self.0, Priority::Normal));
            }
        }
    }
}

impl fmt::Debug for Runnable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runnable").field(&self.thread()).finish()
    }
}

#[derive(Debug)]
enum Reason {
    Nested,
    Anchored,
    Unprotected(io::Error),
}

/// Says why [`Runnable::run`] could not run a thread here. Dropping it abandons the thread.
#[derive(Debug)]
pub struct RunError {
    runnable: Runnable,
    reason: Reason,
}

impl RunError {
    /// The runnable, to be run somewhere else.
    #[must_use]
    pub fn into_runnable(self) -> Runnable {
        self.runnable
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reason {
            Reason::Nested => f.write_str("a Runnable cannot run on a virtual thread or a carrier"),
            Reason::Anchored => f.write_str("the thread is anchored to another OS thread"),
            Reason::Unprotected(error) => write!(f, "cannot set up a signal stack: {error}"),
        }
    }
}

impl Error for RunError {}
