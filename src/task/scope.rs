//! Opening a scope, forking in it, and running a subtask.

use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe, Location, RefUnwindSafe};
use std::sync::Arc;
use std::{fmt, mem};

use super::group::{Cause, Group};
use super::outcomes::{Outcomes, Policy};
use super::{Builder, Error};
use crate::sched::dependents::Dependency;
use crate::sched::marks::{self, Binding, Exposure, Mark};
use crate::sched::{self, Origin, Supervisor};
use crate::sync::{Mutex, MutexGuard, PoisonError};
use crate::sys::abort_on_panic;
use crate::{runtime, thread};

/// Forks subtasks, each on a virtual thread of its own. They return `Result<T, E>`, and may borrow
/// whatever outlives the scope.
///
/// For a few subtasks of different types, there is [`try_join`](super::try_join).
///
/// Subtasks cannot borrow from the body, which returns before they end:
///
/// ```compile_fail,E0373
/// parkway::task::all(|scope| {
///     let local = 1;
///     scope.fork(|| Ok::<_, ()>(local + 1));
/// });
/// ```
// Without the bounds on `T` and `E`, the compiler asks that what a subtask borrows outlives every
// lifetime in them, such as the `'static` in a `Box<dyn Error>`.
pub struct Scope<'scope, 'env: 'scope, T: 'env, E: 'env> {
    group: Arc<Group>,
    policy: Policy,
    /// Not a spin lock, since adding to them allocates.
    outcomes: Mutex<Outcomes<T, E>>,
    /// Both lifetimes are invariant, or a subtask could be given a shorter one than the scope's.
    _lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<T, E> RefUnwindSafe for Scope<'_, '_, T, E> {}

/// Calls `body`, and returns or unwinds only when every subtask has ended.
#[track_caller]
pub(super) fn run<'env, T: 'env, E: 'env, F>(
    builder: Builder,
    policy: Policy,
    body: F,
) -> Outcomes<T, E>
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env, T, E>),
{
    let (own_deadline, outside) = (builder.deadline_from_now(), Exposure::here());
    let (most, origin) = (builder.limit.unwrap_or(usize::MAX), Origin::here(builder.name));
    let group = Arc::new(Group::new(most, own_deadline.min(outside.limit), origin));
    let dependency = outside.flag.then(|| Dependency::new(group.origin().owner, group.clone()));
    if outside.flag && thread::current().is_interrupted() {
        group.cancel(Cause::Interrupted);
    }
    let outcomes = Mutex::new(Outcomes::default());
    let scope = Scope { group, policy, outcomes, _lifetimes: PhantomData };

    let ((body, abandoned), cut_short) = marks::with_limit(own_deadline, || {
        let body = panic::catch_unwind(AssertUnwindSafe(|| body(&scope)));
        let abandoned = abort_on_panic(
            "a task scope was unwound while its subtasks still borrowed from it",
            || {
                if body.is_err() {
                    scope.group.cancel(Cause::Panicked);
                }
                scope.group.wait_for_all()
            },
        );
        (body, abandoned)
    });
    drop(dependency);

    let mut outcomes = mem::take(&mut *scope.outcomes());
    let first_panic = body.err().or(outcomes.panics.drain(..).next());
    if let Some(payload) = first_panic {
        // A destructor that panicked during the unwind would abort.
        drop(outcomes);
        panic::resume_unwind(payload);
    }
    assert!(!abandoned, "a subtask was abandoned: its scheduler dropped its Runnable");
    let cause = match scope.group.cause().or(cut_short.then_some(Cause::Expired)) {
        // Subtasks may have noticed a timeout around the scope before its owner could.
        Some(Cause::Expired) if marks::out_of_time() && outside.limit < own_deadline => {
            Some(Cause::Interrupted)
        }
        cause => cause,
    };
    if cause == Some(Cause::Interrupted) {
        // As any interrupted call does, so that a retry loop cannot starve its carrier.
        sched::yield_now();
    }
    Outcomes { cause, ..outcomes }
}

impl<'scope, T: Send + 'scope, E: Send + 'scope> Scope<'scope, '_, T, E> {
    /// Starts a subtask, or drops `f` if the scope is cancelled before it can begin. The subtask
    /// inherits the caller's [scoped values](super::ScopedValue) and the scope's deadline.
    ///
    /// At the scope's [limit](Builder::limit) this waits for a subtask to end, and an interrupt of
    /// that wait cancels the scope. Subtasks may fork too, but will wait for ever if they all do
    /// so at the limit. If the thread cannot be made, the subtask fails with [`Error::Spawn`].
    #[track_caller]
    pub fn fork<F>(&'scope self, f: F)
    where
        F: FnOnce() -> Result<T, E> + Send + 'scope,
    {
        self.fork_with(thread::Builder::new(), f);
    }

    /// As [`fork`](Self::fork), on a thread that `builder` names or configures.
    #[track_caller]
    pub fn fork_with<F>(&'scope self, builder: thread::Builder, f: F)
    where
        F: FnOnce() -> Result<T, E> + Send + 'scope,
    {
        sched::give_way(1);
        let mut outcomes = self.outcomes();
        let number = outcomes.values.len();
        outcomes.values.push(None);
        drop(outcomes);
        let Some(admission) = self.group.admit() else {
            // A loop that forks until it is told to stop must let the others end.
            return sched::give_way(REFUSAL_COST);
        };
        let inherited = marks::bindings();
        let subtask = move || self.run_subtask(number, inherited, f);
        let mut options = builder.options;
        options.supervisor = Some(self.group.clone());
        let started =
            runtime::prepare(options, Location::caller()).and_then(|(spec, destination)| {
                // SAFETY: `run` does not return until the group has been told that the thread has ended.
                let (runnable, joiner) = unsafe { sched::create(spec, subtask) };
                admission.pass_to_thread();
                self.group.adopt(joiner.thread());
                destination.start(runnable)
            });
        if let Err(error) = started {
            self.record(number, Err(Error::Spawn(error)));
        }
    }

    /// All that a subtask's thread does.
    fn run_subtask(
        &self,
        number: usize,
        inherited: Vec<Binding>,
        f: impl FnOnce() -> Result<T, E>,
    ) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(move || {
            if self.group.is_cancelled() {
                return;
            }
            let inherited = inherited;
            let (result, cut_short) = marks::with_limit(self.group.limit(), || {
                if inherited.is_empty() { f() } else { Mark::Values(inherited).around(f) }
            });
            if cut_short {
                self.group.cancel(Cause::Expired);
            }
            self.record(number, result.map_err(Error::Failed));
        }));
        if let Err(payload) = outcome {
            self.outcomes().panics.push(payload);
            self.group.cancel(Cause::Panicked);
        }
    }

    fn record(&self, number: usize, outcome: Result<T, Error<E>>) {
        let decides = match self.policy {
            Policy::All => outcome.is_err(),
            Policy::Any => outcome.is_ok(),
            Policy::Each => false,
        };
        match outcome {
            Ok(value) => self.outcomes().values[number] = Some(value),
            // It is most likely the cancellation's own doing.
            Err(_) if self.group.cause().is_some() => return,
            Err(error) => self.outcomes().errors.push((number, error)),
        }
        if decides {
            self.group.cancel(Cause::Decided(number));
        }
    }
}

/// What a fork that starts nothing is charged, out of a thread's budget.
const REFUSAL_COST: u32 = 16;

impl<T, E> Scope<'_, '_, T, E> {
    fn outcomes(&self) -> MutexGuard<'_, Outcomes<T, E>> {
        self.outcomes.lock_without_yield().unwrap_or_else(PoisonError::into_inner)
    }

    /// Cancels the scope with [`Error::Cancelled`], unless something else already has.
    pub fn cancel(&self) {
        self.group.cancel(Cause::Asked);
    }

    /// Whether further forks would do nothing. Cancelling interrupts the subtasks but not the body,
    /// so a body that forks in a long loop should ask.
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        self.group.is_cancelled()
    }
}

impl<T, E> fmt::Debug for Scope<'_, '_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("name", &self.group.origin().name)
            .field("cancelled", &self.group.cause().is_some())
            .finish_non_exhaustive()
    }
}
