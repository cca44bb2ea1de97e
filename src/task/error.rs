//! Why a scope, or one of its subtasks, has no value.

use std::{error, fmt, io};

use super::TimedOut;
use crate::thread::Interrupted;

/// Why a scope, or one of its subtasks, has no value.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error<E> {
    /// A subtask returned this error.
    Failed(E),
    /// No subtask of [`any`](super::any) succeeded. These are their errors, in fork order.
    AllFailed(Vec<E>),
    /// The scope's own deadline passed.
    TimedOut,
    /// The owner was interrupted, or a [`timeout`](super::timeout()) around the scope ran out.
    Interrupted,
    /// [`Scope::cancel`](super::Scope::cancel) was called.
    Cancelled,
    /// A subtask's thread could not be made.
    Spawn(io::Error),
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            Self::AllFailed(errors) => match &errors[..] {
                [] => f.write_str("no subtask was forked"),
                [first, ..] => write!(f, "every subtask failed, the first with: {first}"),
            },
            Self::TimedOut => f.write_str("the scope's deadline passed"),
            Self::Interrupted => f.write_str("the scope's owner was interrupted"),
            Self::Cancelled => f.write_str("the scope was cancelled"),
            Self::Spawn(error) => write!(f, "failed to spawn a subtask: {error}"),
        }
    }
}

impl<E: error::Error> error::Error for Error<E> {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        // The message already has the inner error's own.
        match self {
            Self::Failed(error) => error.source(),
            Self::AllFailed(errors) => errors.first()?.source(),
            Self::Spawn(error) => error.source(),
            Self::TimedOut | Self::Interrupted | Self::Cancelled => None,
        }
    }
}

/// A subtask's error comes out as it is, and of several the first.
impl From<Error<io::Error>> for io::Error {
    fn from(error: Error<io::Error>) -> Self {
        match error {
            Error::Failed(error) | Error::Spawn(error) => error,
            Error::AllFailed(mut errors) if !errors.is_empty() => errors.swap_remove(0),
            Error::TimedOut => TimedOut.into(),
            Error::Interrupted => Interrupted::new().into(),
            Error::AllFailed(_) | Error::Cancelled => Self::other(error),
        }
    }
}
