//! What the subtasks have returned, and what each policy makes of it.

use std::any::Any;

use super::Error;
use super::group::Cause;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Policy {
    All,
    Any,
    Each,
}

/// Subtasks are numbered in fork order. When a scope is over with no panic and no cause, each has a
/// value or an error.
pub(super) struct Outcomes<T, E> {
    /// Apart from the errors, so that a long run of `Ok(())` takes a byte each.
    pub(super) values: Vec<Option<T>>,
    /// Each is `Failed` or `Spawn`.
    pub(super) errors: Vec<(usize, Error<E>)>,
    pub(super) panics: Vec<Box<dyn Any + Send>>,
    /// What cancelled the scope. It is filled in at the end.
    pub(super) cause: Option<Cause>,
}

impl<T, E> Default for Outcomes<T, E> {
    fn default() -> Self {
        Self { values: Vec::new(), errors: Vec::new(), panics: Vec::new(), cause: None }
    }
}

const RECORDED: &str = "a subtask records its outcome before it ends";

fn cancellation<E>(cause: Cause) -> Error<E> {
    match cause {
        Cause::Expired => Error::TimedOut,
        Cause::Interrupted => Error::Interrupted,
        Cause::Asked | Cause::Decided(_) | Cause::Panicked => Error::Cancelled,
    }
}

impl<T, E> Outcomes<T, E> {
    pub(super) fn all(self) -> Result<Vec<T>, Error<E>> {
        let Self { values, errors, cause, .. } = self;
        match cause {
            None => Ok(values.into_iter().map(|value| value.expect(RECORDED)).collect()),
            Some(Cause::Decided(first)) => {
                Err(errors.into_iter().find(|(number, _)| *number == first).expect(RECORDED).1)
            }
            Some(cause) => Err(cancellation(cause)),
        }
    }

    pub(super) fn any(self) -> Result<T, Error<E>> {
        let Self { mut values, mut errors, cause, .. } = self;
        match cause {
            None => {
                errors.sort_unstable_by_key(|(number, _)| *number);
                let failures = errors.into_iter().map(|(_, error)| match error {
                    Error::Failed(failure) => Ok(failure),
                    never_ran => Err(never_ran),
                });
                Err(Error::AllFailed(failures.collect::<Result<_, _>>()?))
            }
            Some(Cause::Decided(first)) => Ok(values[first].take().expect(RECORDED)),
            Some(cause) => Err(cancellation(cause)),
        }
    }

    pub(super) fn each(self) -> Vec<Result<T, Error<E>>> {
        let Self { values, errors, cause, .. } = self;
        let missing = || cancellation(cause.unwrap_or(Cause::Asked));
        let mut each: Vec<_> = values.into_iter().map(|value| value.ok_or_else(missing)).collect();
        errors.into_iter().for_each(|(number, error)| each[number] = Err(error));
        each
    }
}
