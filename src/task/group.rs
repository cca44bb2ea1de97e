//! The part of a scope that is not generic: which subtasks run, and whether it is cancelled.
//!
//! A fork adds the subtask to a table before it starts, and the subtask asks whether the scope is
//! cancelled before it calls its closure. A cancellation sets the cause and empties the table under
//! one lock. So every subtask either never calls its closure, or is interrupted.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::mem;
use std::sync::OnceLock;

use crate::sched::dependents::Dependent;
use crate::sched::wait::{Blocker, Locked, Wait, WaitQueue};
use crate::sched::{Clock, Header, Origin, Supervisor, Thread, clock};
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
    /// Those that a cancellation has yet to interrupt, by id. The table never grows or shrinks
    /// under the lock, since the allocator is the user's code.
    threads: HashMap<u64, Thread, BuildHasherDefault<DefaultHasher>>,
    /// The subtasks that have not ended, and the forks that are about to start one.
    admitted: usize,
    abandoned: bool,
}

/// On the heap, since the last subtask still uses it after the scope may have returned.
pub(super) struct Group {
    members: WaitQueue<Members, (), 2>,
    /// Set under the lock.
    cause: OnceLock<Cause>,
    /// How many may be admitted at once.
    most: usize,
    /// The earlier of the scope's own deadline and any limit around it.
    deadline: Deadline,
    /// The owner's, which the deadline is on.
    clock: Option<Clock>,
    origin: Origin,
}

impl Group {
    pub(super) fn new(most: usize, deadline: Deadline, origin: Origin) -> Self {
        let members = WaitQueue::new(Members::default());
        Self { members, cause: OnceLock::new(), most, deadline, clock: Clock::current(), origin }
    }

    /// The time limit of the calling subtask. One with another clock has none, and is interrupted
    /// when the owner finds the scope overdue.
    pub(super) fn limit(&self) -> Deadline {
        if Clock::current() == self.clock { self.deadline } else { Deadline::NEVER }
    }

    /// Cancels the scope first, if it is overdue.
    pub(super) fn is_cancelled(&self) -> bool {
        if self.cause().is_none() && self.is_overdue() {
            self.cancel(Cause::Expired);
        }
        self.cause().is_some()
    }

    fn is_overdue(&self) -> bool {
        self.deadline != Deadline::NEVER
            && self.deadline <= clock::now_beside(self.deadline, self.clock.as_ref())
    }

    pub(super) fn cause(&self) -> Option<Cause> {
        self.cause.get().copied()
    }

    pub(super) fn cancel(&self, cause: Cause) {
        self.close(cause).iter().for_each(Thread::interrupt);
    }

    /// Returns the threads that the caller must interrupt. They are in the order of their ids, so
    /// that a run under a deterministic scheduler repeats.
    fn close(&self, cause: Cause) -> Vec<Thread> {
        let mut members = self.members.lock();
        if self.cause.set(cause).is_err() {
            return Vec::new();
        }
        members.notify_all(FORKERS);
        let threads = mem::take(&mut members.threads);
        drop(members);
        let mut threads = Vec::from_iter(threads.into_values());
        threads.sort_unstable_by_key(|thread| thread.header().id);
        threads
    }

    /// Waits in `line`. If the caller is interrupted or out of time, that cancels the scope.
    fn wait(&self, members: Locked<'_, Members, (), 2>, line: usize, blocker: Blocker<'_>) {
        let wait = Wait::new(blocker).interruptible(self.cause().is_none());
        if members.wait(line, &mut (), &wait).is_err() {
            self.cancel(if self.is_overdue() { Cause::Expired } else { Cause::Interrupted });
        }
    }

    /// Waits for room for one more subtask. Returns `None` if the scope is cancelled first.
    pub(super) fn admit(&self) -> Option<Admission<'_>> {
        while !self.is_cancelled() {
            let mut members = self.members.lock();
            if members.admitted < self.most {
                members.admitted += 1;
                return Some(Admission(self));
            }
            if self.cause().is_none() {
                self.wait(members, FORKERS, Blocker::Other("room under a scope's limit"));
            }
        }
        None
    }

    /// Counts out the thread with this id, or a fork that came to nothing.
    fn leave(&self, thread: Option<u64>) {
        let mut members = self.members.lock();
        let thread = thread.and_then(|id| members.threads.remove(&id));
        members.admitted -= 1;
        members.notify_one(FORKERS);
        if members.admitted == 0 {
            members.notify_all(OWNER);
        }
        drop((members, thread));
    }

    /// Returns whether a scheduler abandoned any of them.
    pub(super) fn wait_for_all(&self) -> bool {
        loop {
            let members = self.members.lock();
            if members.admitted == 0 {
                return members.abandoned;
            }
            self.wait(members, OWNER, Blocker::Scope { origin: self.origin.address() });
        }
    }
}

/// Room for one subtask. Dropping it gives the room back, so that a fork which fails or panics does
/// not leave the scope waiting for ever.
pub(super) struct Admission<'a>(&'a Group);

impl Admission<'_> {
    /// The subtask's thread now exists, and gives the room back when it ends.
    pub(super) fn pass_to_thread(self) {
        mem::forget(self);
    }
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.0.leave(None);
    }
}

impl Supervisor for Group {
    fn adopt(&self, thread: &Thread) {
        let mut larger = HashMap::default();
        loop {
            let mut members = self.members.lock();
            let count = members.threads.len();
            if larger.capacity() > count {
                larger.extend(members.threads.drain());
                mem::swap(&mut members.threads, &mut larger);
            }
            if members.threads.capacity() > count {
                members.threads.insert(thread.header().id, thread.clone());
                return;
            }
            drop(members);
            larger.reserve(2 * count + 1);
        }
    }

    fn ended(&self, thread: &Header) {
        self.leave(Some(thread.id));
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
        next.append(&mut self.close(Cause::Interrupted));
    }
}
