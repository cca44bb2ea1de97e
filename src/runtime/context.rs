//! Which runtime the caller belongs to, and the two that nobody builds.

use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::RuntimeBuilder;
use super::blocking::Pool;
use super::settings::Settings;
use super::shared::Shared;
use super::worker::Worker;
use crate::sched::netpoll::Poller;
use crate::sched::{self, Scheduler, current};
use crate::sys::fork;

/// What a virtual thread's children inherit from it.
#[derive(Clone)]
pub(crate) struct Context {
    /// The driver, for a thread that has a scheduler of its own.
    pub(super) runtime: Arc<Shared>,
    pub(super) scheduler: Option<Arc<dyn Scheduler>>,
    pub(super) kind: sched::Kind,
}

thread_local! {
    static ENTERED: RefCell<Option<Context>> = const { RefCell::new(None) };
}

impl Context {
    /// That of the calling virtual thread, or the one that this OS thread has entered.
    pub(crate) fn current() -> io::Result<Option<Self>> {
        let Some(me) = current::virtual_thread() else { return Ok(entered()) };
        fork::check()?;
        let runtime: Arc<Shared> = match Worker::with(|worker, _| worker.shared.clone()) {
            Some(runtime) => runtime,
            None => driver()?.clone(),
        };
        Ok(Some(Self { runtime, scheduler: me.scheduler().cloned(), kind: me.kind }))
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.runtime.pool
    }

    /// Makes this the context of the calling OS thread during `f`.
    pub(crate) fn enter<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Restore(Option<Context>);

        impl Drop for Restore {
            fn drop(&mut self) {
                ENTERED.replace(self.0.take());
            }
        }

        let _restore = Restore(ENTERED.replace(Some(self.clone())));
        f()
    }
}

fn entered() -> Option<Context> {
    ENTERED.try_with(|entered| entered.borrow().clone()).ok().flatten()
}

/// Whether `runtime` cannot stop until the caller has gone on.
pub(super) fn is_inside(runtime: &Arc<Shared>) -> bool {
    Worker::with(|worker, _| Arc::ptr_eq(&worker.shared, runtime))
        .unwrap_or_else(|| entered().is_some_and(|context| Arc::ptr_eq(&context.runtime, runtime)))
}

/// Calls `f`, which must not park, with a poller that keeps running while the caller waits.
#[inline]
pub(crate) fn with_poller<R>(f: impl FnOnce(&Arc<Poller>) -> R) -> io::Result<R> {
    fork::check()?;
    let mut f = Some(f);
    let mut call = |poller: &Arc<Poller>| f.take().expect("it is called once")(poller);
    if current::virtual_thread().is_some_and(|me| me.can_unmount())
        && let Some(result) = Worker::with(|worker, _| call(&worker.carrier().poller))
    {
        return Ok(result);
    }
    Ok(call(&driver()?.carriers[0].poller))
}

static DEFAULT: OnceLock<Arc<Shared>> = OnceLock::new();

/// The caller's runtime, or else the default one if that has started.
pub(super) fn nearest_runtime() -> Option<Arc<Shared>> {
    Worker::with(|worker, _| worker.shared.clone())
        .or_else(|| Some(entered().filter(|context| context.scheduler.is_none())?.runtime))
        .or_else(|| DEFAULT.get().cloned())
}

/// The runtime of threads that are spawned outside any other. It never stops.
pub(super) fn default_runtime() -> io::Result<&'static Arc<Shared>> {
    started(&DEFAULT, || Ok(Shared::start(Settings::resolve(&RuntimeBuilder::default())?)?.0))
}

/// One carrier that runs no threads. It watches the sockets and deadlines of those who have no
/// carrier to do that: OS threads, pinned threads, and the threads of custom schedulers.
pub(super) fn driver() -> io::Result<&'static Arc<Shared>> {
    static DRIVER: OnceLock<Arc<Shared>> = OnceLock::new();
    started(&DRIVER, || {
        // It makes no thread, so a variable that makes no sense is not its concern.
        let builder = RuntimeBuilder::default().carriers(1).stack_size(0).roaming(false);
        Ok(Shared::start_carriers(Settings::resolve(&builder.watchdog(None))?)?.0)
    })
}

/// What the environment says of the threads of custom schedulers, which have no runtime to ask.
pub(super) fn custom_settings() -> io::Result<&'static Settings> {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    started(&SETTINGS, || Settings::resolve(&RuntimeBuilder::default().carriers(1).watchdog(None)))
}

/// A start that fails is tried again by the next caller.
#[inline]
fn started<T>(cell: &'static OnceLock<T>, start: fn() -> io::Result<T>) -> io::Result<&'static T> {
    static STARTING: Mutex<()> = Mutex::new(());
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    fork::check()?;
    sched::pinned_quietly(|| {
        let _alone = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        match cell.get() {
            Some(value) => Ok(value),
            None => start().map(|value| cell.get_or_init(|| value)),
        }
    })
}
