//! Structured concurrency: subtasks that cannot outlive the call that forked them, timeouts, and
//! scoped values.
//!
//! | Call | Waits for | Returns |
//! |---|---|---|
//! | [`all`] | every subtask, or the first failure | the values, in fork order |
//! | [`any`] | the first success, or every failure | that value |
//! | [`each`] | every subtask | every outcome, in fork order |
//! | [`try_join`] | as `all`, for a tuple of closures | a tuple of values, of any types |
//!
//! Once the outcome is settled, the scope is *cancelled*: no more subtasks start, and those that
//! are running are [interrupted](crate::thread::Thread::interrupt). So it is when a subtask or the
//! body panics, the [deadline](Builder::timeout) passes, or the thread that opened the scope, its
//! *owner*, is interrupted. In every case the call returns only after all subtasks have ended.
//!
//! ```
//! use parkway::{task, thread};
//! use std::time::Duration;
//!
//! let outcome = task::all(|scope| {
//!     scope.fork(|| thread::sleep_interruptibly(Duration::MAX).map_err(|_| "interrupted"));
//!     scope.fork(|| Err("no such user"));
//! });
//! assert!(matches!(outcome, Err(task::Error::Failed("no such user"))));
//! ```

mod builder;
mod error;
mod group;
mod join;
mod outcomes;
mod scope;
mod scoped_value;
mod timeout;

pub use builder::Builder;
pub use error::Error;
pub use join::{TryJoin, try_join};
pub use scope::Scope;
pub use scoped_value::ScopedValue;
pub use timeout::{TimedOut, timeout, timeout_at};

/// Runs the subtasks that `body` forks, and returns their values in fork order. The first to fail
/// cancels the rest.
///
/// # Errors
/// That failure, or whatever else cancelled the scope first.
///
/// # Panics
/// If `body` or a subtask does, with its payload, once all subtasks have ended.
///
/// ```
/// let fields = ["4", "8", "15"];
/// let numbers = parkway::task::all(|scope| {
///     for field in &fields {
///         scope.fork(|| field.parse::<u8>());
///     }
/// })?;
/// assert_eq!(numbers, [4, 8, 15]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[track_caller]
pub fn all<'env, T: 'env, E: 'env, F>(body: F) -> Result<Vec<T>, Error<E>>
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env, T, E>),
{
    Builder::new().all(body)
}

/// Runs the subtasks that `body` forks, and returns the value of the first to succeed. That
/// cancels the rest.
///
/// # Errors
/// [`Error::AllFailed`] if none succeeds, or whatever cancelled the scope before one did.
///
/// # Panics
/// As [`all`] does.
///
/// ```
/// let port = parkway::task::any(|scope| {
///     scope.fork(|| "http".parse::<u16>());
///     scope.fork(|| "80".parse());
/// })?;
/// assert_eq!(port, 80);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[track_caller]
pub fn any<'env, T: 'env, E: 'env, F>(body: F) -> Result<T, Error<E>>
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env, T, E>),
{
    Builder::new().any(body)
}

/// Runs the subtasks that `body` forks, and returns one outcome for each, in fork order. A failure
/// cancels nothing.
///
/// If the scope is cancelled, every value is still returned. A subtask that then fails, or never
/// starts, has the reason for the cancellation as its error.
///
/// # Panics
/// As [`all`] does.
///
/// ```
/// use parkway::task::{self, Error};
///
/// let outcomes = task::each(|scope| {
///     scope.fork(|| "http".parse::<u16>());
///     scope.fork(|| "80".parse());
/// });
/// assert!(matches!(outcomes[..], [Err(Error::Failed(_)), Ok(80)]));
/// ```
#[must_use = "the outcomes may be failures"]
#[track_caller]
pub fn each<'env, T: 'env, E: 'env, F>(body: F) -> Vec<Result<T, Error<E>>>
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env, T, E>),
{
    Builder::new().each(body)
}
