//! The part of a scope that knows no types: who is running, and whether it has been cancelled.
//!
//! A subtask is listed before it starts, and asks whether the scope is cancelled after that. A
//! canceller sets the cause and reads the list under one lock. So every subtask either never runs
//! its closure, or is interrupted.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use crate::sched::dependents::Dependent;
use crate::sched::wait::{Blocker, Locked, Wait, WaitQueue};
use crate::sched::{Control, Origin, Supervisor, Thread};
use crate::sys::Deadline;

/// The lines of the queue.
const OWNER: usize = 0;
const FORKERS: usize = 1;

/// What cancelled a scope. Only the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// The outcome of the subtask with this number is the scope's.
    Decided(usize),
    Expired,
    Interrupted,
    Asked,
    Panicked,
}

#[derive(Default)]
struct Members {
    /// By id, so that a run under a deterministic scheduler repeats.
    threads: BTreeMap<u64, Thread>,
    /// Those, and the forks that are about to be among them.
    seats_taken: usize,
    abandoned: bool,
}

/// On the heap, since the last subtask still uses it after the scope may have returned.
pub(super) struct Group {
    members: WaitQueue<Members, (), 2>,
    /// Set under the lock.
    cause: OnceLock<Cause>,
    seats: usize,
    /// The earlier of the scope's own deadline and any limit around it.
    pub(super) deadline: Deadline,
    origin: Origin,
}

impl Group {
    pub(super) fn new(seats: usize, deadline: Deadline, origin: Origin) -> Self {
        let members = WaitQueue::new(Members::default());
        Self { members, cause: OnceLock::new(), seats, deadline, origin }
    }

    /// Cancels the scope first, if it is overdue.
    pub(super) fn is_cancelled(&self) -> bool {
        if self.cause().is_none() && self.is_overdue() {
            self.cancel(Cause::Expired);
        }
        self.cause().is_some()
    }

    fn is_overdue(&self) -> bool {
        self.deadline != Deadline::NEVER && self.deadline <= Deadline::now()
    }

    pub(super) fn cause(&self) -> Option<Cause> {
        self.cause.get().copied()
    }

    pub(super) fn cancel(&self, cause: Cause) {
        let mut running: Vec<Thread> = Vec::new();
        self.close(cause, &mut running);
        running.iter().for_each(Thread::interrupt);
    }

    /// The caller must interrupt the threads that this adds to `running`.
    fn close(&self, cause: Cause, running: &mut Vec<Thread>) {
        let mut members = self.members.lock();
        if self.cause.set(cause).is_ok() {
            members.notify_all(FORKERS);
            running.extend(members.threads.values().cloned());
        }
    }

    /// Waits in `line`. If the caller is interrupted or out of time, that cancels the scope.
    fn wait(&self, members: Locked<'_, Members, (), 2>, line: usize, blocker: Blocker<'_>) {
        let wait = Wait::new(blocker).interruptible(self.cause().is_none());
        if members.wait(line, &mut (), &wait).is_err() {
            self.cancel(if self.is_overdue() { Cause::Expired } else { Cause::Interrupted });
        }
    }

    /// Waits for room for one more subtask. Returns `false` if the scope is cancelled first.
    pub(super) fn take_seat(&self) -> bool {
        while !self.is_cancelled() {
            let mut members = self.members.lock();
            if members.seats_taken < self.seats {
                members.seats_taken += 1;
                return true;
            }
            if self.cause().is_none() {
                self.wait(members, FORKERS, Blocker::Other("room under a scope's limit"));
            }
        }
        false
    }

    /// Frees the seat of the thread with this id, or of a fork that came to nothing.
    pub(super) fn leave_seat(&self, thread: Option<u64>) {
        let mut members = self.members.lock();
        if let Some(id) = thread {
            members.threads.remove(&id);
        }
        members.seats_taken -= 1;
        members.notify_one(FORKERS);
        if members.seats_taken == 0 {
            members.notify_all(OWNER);
        }
    }

    /// Returns whether a scheduler abandoned any of them.
    pub(super) fn wait_for_all(&self) -> bool {
        loop {
            let members = self.members.lock();
            if members.seats_taken == 0 {
                return members.abandoned;
            }
            self.wait(members, OWNER, Blocker::Scope { origin: self.origin.address() });
        }
    }
}

impl Supervisor for Group {
    fn adopt(&self, thread: &Thread) {
        self.members.lock().threads.insert(thread.control().id, thread.clone());
    }

    fn ended(&self, thread: &Control) {
        self.leave_seat(Some(thread.id));
    }

    /// A subtask catches its own panics, so this one never ran.
    fn panic_went_unseen(&self) {
        self.members.lock().abandoned = true;
        self.cancel(Cause::Panicked);
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }
}

impl Dependent for Group {
    fn owner_interrupted(&self, next: &mut Vec<Thread>) {
        self.close(Cause::Interrupted, next);
    }
}
