//! [`Runnable`], the right to run a thread, and the trait through which users are handed it.

use std::error::Error;
use std::mem::{self, ManuallyDrop};
use std::ptr::{self, NonNull};
use std::{fmt, io};

use super::state::State;
use super::{Control, Dispatcher, Home, Thread, Turn, current, life};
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
    /// It is called once for each start, wake and yield, by whichever thread caused that. The
    /// caller is [pinned](crate::pinned) meanwhile, so this may take a lock but must be quick. If
    /// it panics, the caller goes on, and the runnable is dropped unless it has been stored.
    fn execute(&self, runnable: Runnable);
}

/// The right to run a virtual thread until it next parks, yields or ends. A thread has one at most.
///
/// Dropping it *abandons* the thread: it becomes Terminated, and `join` gives an error. If it had
/// not begun, its closure is dropped. If it had, its stack is leaked with all that is on it, so the
/// locks that it holds stay locked, and one that it was waiting for keeps its other waiters for ever.
/// If it is a scoped thread the process aborts, since the scope could never end.
pub struct Runnable(NonNull<Control>);

// SAFETY: only `run` touches the stack, and it keeps an anchored thread to its OS thread.
unsafe impl Send for Runnable {}
// SAFETY: the public methods that take `&self` touch only what anyone may.
unsafe impl Sync for Runnable {}

impl Runnable {
    /// # Safety
    /// The caller is the thread's holder, and hands that on.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(thread: NonNull<Control>) -> Self {
        Self(thread)
    }

    #[inline(always)]
    pub(super) fn into_raw(self) -> NonNull<Control> {
        ManuallyDrop::new(self).0
    }

    #[inline(always)]
    pub(super) fn as_raw(&self) -> NonNull<Control> {
        self.0
    }

    #[inline(always)]
    pub(crate) fn control(&self) -> &Control {
        // SAFETY: a thread that has not ended has its own reference.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    /// `home` stays in place until the thread has retired from it.
    #[inline]
    pub(crate) unsafe fn set_home(&self, home: &(dyn Home + 'static)) {
        self.control().home.set(Some(NonNull::from(home)));
    }

    /// Sends a woken or yielded thread to where it will be run.
    #[inline]
    pub(crate) fn submit(self, turn: Turn) {
        if let Err(runnable) = self.submit_here(turn) {
            runnable.submit_home(turn);
        }
    }

    /// Queues the thread if it is anchored to the caller's carrier, and otherwise gives it back.
    #[inline(always)]
    pub(crate) fn submit_here(self, turn: Turn) -> Result<(), Self> {
        let _critical = Critical::enter();
        // SAFETY: this OS thread's dispatcher is valid during the call.
        match unsafe { current::dispatcher().as_ref() } {
            Some(here) if ptr::eq(self.control().anchor.get(), here) => {
                here.enqueue(self, turn);
                Ok(())
            }
            _ => Err(self),
        }
    }

    #[inline(never)]
    pub(crate) fn submit_home(self, turn: Turn) {
        let _critical = Critical::enter();
        // SAFETY: the home is there while the thread is; its `submit` looks after itself from the
        // moment that the thread can end.
        let home: &dyn Home = unsafe { self.0.as_ref() }.home();
        home.submit(self, turn);
    }

    /// The thread that this runs.
    #[must_use]
    pub fn thread(&self) -> Thread {
        // SAFETY: the block is alive.
        unsafe { Thread::cloned_from(self.0) }
    }

    /// The only OS thread that may run this, or `None` if any may: the thread is roaming, or has
    /// not run yet.
    #[must_use]
    pub fn anchor(&self) -> Option<std::thread::ThreadId> {
        self.control().extras.as_ref()?.anchor.get().copied()
    }

    /// Mounts the thread on this OS thread, and returns when it has parked, yielded or ended.
    ///
    /// # Errors
    /// If the caller is a virtual thread or a runtime's carrier, or is not the
    /// [`anchor`](Self::anchor). The error holds the runnable.
    pub fn run(self) -> Result<(), RunError> {
        if !current::dispatcher().is_null() {
            return Err(RunError { runnable: self, reason: Reason::Nested });
        }
        if let Err(error) = overflow::protect_this_thread() {
            return Err(RunError { runnable: self, reason: Reason::Unprotected(error) });
        }
        if !self.control().is_roaming() {
            let here: std::thread::ThreadId = std::thread::current().id();
            let extras = self.control().extras.as_ref().expect("its scheduler is kept there");
            if *extras.anchor.get_or_init(|| here) != here {
                return Err(RunError { runnable: self, reason: Reason::Anchored });
            }
        }
        Dispatcher::run_alone(self);
        Ok(())
    }
}

impl Drop for Runnable {
    #[cold]
    fn drop(&mut self) {
        let thread: &Control = self.control();
        // SAFETY: this is the holder, and is not used again.
        unsafe {
            if matches!(thread.state.get(), State::New | State::Started) {
                drop((thread.reservation.take(), thread.block.take()));
                (thread.vtable.run)(self.0, false);
                drop(life::terminate(self.0, Turn::Last));
            } else {
                life::leak_frozen(thread);
                // The leaked stack may be in a wait queue, from where it points at the block.
                mem::forget(life::terminate(self.0, Turn::Last));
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
