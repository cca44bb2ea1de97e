//! Making a thread, and choosing where it goes.

use std::io;
use std::panic::Location;
use std::sync::Arc;

use super::context::{self, Context};
use super::custom;
use super::settings::Settings;
use super::shared::Shared;
use super::worker::Worker;
use crate::sched::{
    self, Dispatcher, Extras, Joiner, Kind, Runnable, Scheduler, Spec, Supervisor, current,
};
use crate::stack::{Class, Reservation};
use crate::sys::fork;

/// What the spawner asked for. The rest is inherited, or is the runtime's default.
#[derive(Default)]
pub(crate) struct Options {
    pub(crate) name: Option<String>,
    pub(crate) stack_size: Option<usize>,
    pub(crate) kind: Option<Kind>,
    pub(crate) scheduler: Option<Arc<dyn Scheduler>>,
    pub(crate) runtime: Option<Arc<Shared>>,
    pub(crate) supervisor: Option<Arc<dyn Supervisor>>,
}

impl Options {
    #[inline(always)]
    fn is_plain(&self) -> bool {
        matches!(
            self,
            Self {
                name: None,
                stack_size: None,
                kind: None,
                scheduler: None,
                runtime: None,
                supervisor: None
            }
        )
    }
}

pub(crate) enum Destination {
    /// The carrier of whoever starts the thread, who is of the right runtime.
    Here,
    Runtime(Arc<Shared>),
    /// The scheduler that the thread holds.
    Custom,
}

impl Destination {
    /// The same place, for a thread that somebody else may start.
    pub(crate) fn detach(self) -> Self {
        match self {
            Self::Here => {
                Self::Runtime(Worker::with(|worker, _| worker.shared.clone()).expect(ON_CARRIER))
            }
            elsewhere => elsewhere,
        }
    }

    /// If this fails, the thread's closure has been dropped.
    #[inline]
    pub(crate) fn start(self, runnable: Runnable) -> io::Result<()> {
        match self {
            Self::Here => {
                start_here(runnable);
                Ok(())
            }
            Self::Runtime(runtime) => runtime.admit(runnable),
            Self::Custom => custom::start(runnable),
        }
    }
}

const ON_CARRIER: &str = "the spawner was on a carrier a moment ago";

fn start_here(runnable: Runnable) {
    runnable.control().state.start();
    Worker::with(|worker, _| worker.start(runnable)).expect(ON_CARRIER);
}

/// The short way for an anchored thread's child that asks for nothing: its id and its stack. If
/// anything is amiss, [`prepare`] says what.
fn prepare_plain() -> Option<(u64, Reservation)> {
    current::virtual_thread().filter(|parent| parent.kind == Kind::Sharing && !fork::forked())?;
    Worker::with(|worker, dispatcher| {
        dispatcher.provide_anchored(worker.shared.settings.stack).ok()
    })?
}

/// Settles everything about a new thread, and gets all that it could fail for want of.
pub(crate) fn prepare(
    mut options: Options,
    spawned_at: &'static Location<'static>,
) -> io::Result<(Spec, Destination)> {
    fork::check()?;
    let (default_class, inherited, destination) = choose(&mut options)?;
    let Options { name, stack_size, kind, scheduler, supervisor, .. } = options;
    let class: Class = stack_size.map_or(Ok(default_class), Class::for_size)?;
    let kind = kind.unwrap_or(inherited);
    let (id, reservation, block) = Dispatcher::provide(class, kind != Kind::Sharing)?;
    #[cfg(feature = "intercept")]
    if block.is_some() {
        crate::intercept::start()?;
    }
    let name: Option<Box<str>> = name.map(String::into_boxed_str);
    let extras: Option<Box<Extras>> =
        (name.is_some() || scheduler.is_some() || supervisor.is_some())
            .then(|| Box::new(Extras { name, scheduler, supervisor, ..Extras::default() }));
    Ok((Spec { id, kind, stack: Some(reservation), block, spawned_at, extras }, destination))
}

/// The default stack, whether the thread roams by default, and where it goes.
#[inline]
fn choose(options: &mut Options) -> io::Result<(Class, Kind, Destination)> {
    if options.runtime.is_none()
        && options.scheduler.is_none()
        && let Some(parent) = current::virtual_thread()
        && let Some(class) = Worker::with(|worker, _| worker.shared.settings.stack)
    {
        return Ok((class, parent.kind, Destination::Here));
    }
    choose_elsewhere(options)
}

#[inline(never)]
fn choose_elsewhere(options: &mut Options) -> io::Result<(Class, Kind, Destination)> {
    let inherited: Option<Context> =
        if options.runtime.is_some() { None } else { Context::current()? };
    let kind: Option<Kind> = inherited.as_ref().map(|context| context.kind);
    let (runtime, scheduler) =
        inherited.map_or((None, None), |context| (Some(context.runtime), context.scheduler));
    options.scheduler = options.scheduler.take().or(scheduler);
    let runtime: Arc<Shared> = match options.runtime.take().or(runtime) {
        _ if options.scheduler.is_some() => context::driver()?.clone(),
        Some(runtime) => runtime,
        None => context::default_runtime()?.clone(),
    };
    let Settings { stack, kind: by_default, .. } =
        *if options.scheduler.is_some() { context::custom_settings()? } else { &runtime.settings };
    let destination = if options.scheduler.is_some() {
        Destination::Custom
    } else {
        Destination::Runtime(runtime)
    };
    Ok((stack, kind.unwrap_or(by_default), destination))
}

/// Makes a thread and starts it.
///
/// # Safety
/// What `body` and its result borrow must last until the thread has ended and the joiner is gone.
#[inline(always)]
pub(crate) unsafe fn spawn<F, T>(
    options: Options,
    spawned_at: &'static Location<'static>,
    body: F,
) -> io::Result<Joiner<T>>
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    let (spec, destination) = match options.is_plain().then(prepare_plain).flatten() {
        Some((id, stack)) => (
            Spec {
                id,
                kind: Kind::Sharing,
                stack: Some(stack),
                block: None,
                spawned_at,
                extras: None,
            },
            Destination::Here,
        ),
        None => prepare(options, spawned_at)?,
    };
    // SAFETY: the caller's promise.
    let (runnable, joiner) = unsafe { sched::create(spec, body) };
    if let Some(supervisor) = runnable.control().supervisor() {
        supervisor.adopt(joiner.thread());
    }
    destination.start(runnable).map(|()| joiner)
}
