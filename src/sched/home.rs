//! What a thread needs from the layers above it.

use std::any::Any;
use std::panic::Location;
use std::ptr::NonNull;

use super::{Control, RunQueue, Runnable, Thread, current};
use crate::sched::wait::Signal;
use crate::sys::Deadline;

/// When a woken thread would like to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// After those that are waiting already.
    Last,
    /// Straight after the waker, which is about to leave its carrier.
    Next,
}

/// Keeps count of a started thread, and takes it back whenever it can run again.
pub(crate) trait Home: Sync {
    fn submit(&self, runnable: Runnable, turn: Turn);

    /// # Safety
    /// The caller holds `thread`, which has this home and is about to be Terminated.
    unsafe fn retire(&self, thread: NonNull<Control>);

    /// Where the calling thread, which has this home, keeps a deadline.
    fn alarms(&self) -> &dyn Alarms;
}

/// Notifies signals when their time has come.
pub(crate) trait Alarms: Sync {
    /// Returns a key for [`cancel`](Self::cancel).
    ///
    /// # Safety
    /// `signal` has no other notifier, and stays in place until it is notified or cancelled.
    unsafe fn set(&self, signal: &Signal, deadline: Deadline) -> u32;

    /// Afterwards the signal is left alone, whether or not it has been notified.
    ///
    /// # Safety
    /// `key` came from setting `signal` here, and is cancelled once.
    unsafe fn cancel(&self, signal: &Signal, key: u32);
}

/// Supplies a dispatcher with threads that it did not wake itself. It runs no user's code.
pub(crate) trait Feed: Any {
    /// Moves the anchored threads that were woken elsewhere to `ready`. Then, if `movable` is set
    /// or `ready` is empty, returns an unstarted or roaming thread.
    fn take(&self, ready: &RunQueue, movable: bool) -> Option<Runnable>;

    /// Takes `thread` out of turn, if it is waiting here for its first mount.
    fn claim(&self, thread: &Thread) -> Option<Runnable>;

    /// How many unstarted and roaming threads are waiting.
    fn movable(&self) -> usize;
}

/// Answers for threads that borrow: a scope. Its methods must not park.
pub(crate) trait Supervisor: Send + Sync {
    /// The thread has been made and is about to start. `ended` will follow, once.
    fn adopt(&self, thread: &Thread);

    /// The thread is Terminated, and has dropped all that it borrowed.
    fn ended(&self, thread: &Control);

    /// A thread's panic has been dropped, not joined.
    fn panic_went_unseen(&self);

    fn origin(&self) -> &Origin;
}

/// What a dump says of a scope. Its address stands for the scope.
pub(crate) struct Origin {
    /// The id of the thread that opened it.
    pub(crate) owner: u64,
    pub(crate) opened_at: &'static Location<'static>,
    pub(crate) name: Option<String>,
}

impl Origin {
    #[track_caller]
    pub(crate) fn here(name: Option<String>) -> Self {
        Self { owner: current::thread_id(), opened_at: Location::caller(), name }
    }

    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}
