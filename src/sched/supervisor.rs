//! What a scope is told of its threads, and what a dump says of the scope.

use std::panic::Location;

use super::{Header, Thread, current};

/// Answers for threads that borrow: a scope. Its methods must not park.
pub(crate) trait Supervisor: Send + Sync {
    /// The thread has been made and is about to start. `ended` will follow, once.
    fn adopt(&self, thread: &Thread);

    /// The thread is Terminated, and has dropped all that it borrowed.
    fn ended(&self, thread: &Header);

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
