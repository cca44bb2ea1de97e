//! Configuring a scope.

use std::time::{Duration, Instant};

use super::outcomes::Policy;
use super::{Error, Scope, scope};
use crate::sched::clock;
use crate::sys::Deadline;

/// Configures a scope: its name, its deadline, and how many subtasks run at once.
///
/// ```
/// use parkway::{task, thread};
/// use std::time::Duration;
///
/// let outcome = task::Builder::new().limit(2).timeout(Duration::from_millis(10)).all(|scope| {
///     for _ in 0..100 {
///         scope.fork(|| thread::sleep_interruptibly(Duration::from_secs(60)));
///     }
/// });
/// assert!(matches!(outcome, Err(task::Error::TimedOut)));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a builder does nothing until it runs a scope"]
pub struct Builder {
    pub(super) name: Option<String>,
    pub(super) limit: Option<usize>,
    timeout: Option<Duration>,
    deadline: Option<Instant>,
}

impl Builder {
    /// A scope with no name, no limit, and no deadline of its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the scope in [dumps](crate::dump()).
    pub fn name(mut self, name: String) -> Self {
        self.name = Some(name);
        self
    }

    /// Makes [`fork`](Scope::fork) wait while this many subtasks are running.
    ///
    /// # Panics
    /// If `most` is zero.
    #[track_caller]
    pub fn limit(mut self, most: usize) -> Self {
        assert!(most > 0, "a scope's limit must leave room for at least one subtask");
        self.limit = Some(most);
        self
    }

    /// Cancels the scope this long after it opens. The body and every subtask run as if inside a
    /// [`timeout`](super::timeout()) that ends then.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// As [`timeout`](Self::timeout), at `deadline`. If both are set, the earlier counts.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.deadline = Some(deadline);
        self
    }

    pub(super) fn deadline_from_now(&self) -> Deadline {
        let after = self.timeout.map_or(Deadline::NEVER, clock::after);
        after.min(self.deadline.map_or(Deadline::NEVER, clock::at))
    }

    /// As [`task::all`](super::all).
    #[track_caller]
    pub fn all<'env, T: 'env, E: 'env, F>(self, body: F) -> Result<Vec<T>, Error<E>>
    where
        F: for<'scope> FnOnce(&'scope Scope<'scope, 'env, T, E>),
    {
        scope::run(self, Policy::All, body).all()
    }

    /// As [`task::any`](super::any).
    #[track_caller]
    pub fn any<'env, T: 'env, E: 'env, F>(self, body: F) -> Result<T, Error<E>>
    where
        F: for<'scope> FnOnce(&'scope Scope<'scope, 'env, T, E>),
    {
        scope::run(self, Policy::Any, body).any()
    }

    /// As [`task::each`](super::each).
    #[must_use = "the outcomes may be failures"]
    #[track_caller]
    pub fn each<'env, T: 'env, E: 'env, F>(self, body: F) -> Vec<Result<T, Error<E>>>
    where
        F: for<'scope> FnOnce(&'scope Scope<'scope, 'env, T, E>),
    {
        scope::run(self, Policy::Each, body).each()
    }
}
