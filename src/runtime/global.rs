//! The two schedulers that nobody builds, and which scheduler the caller belongs to.

use std::io;
use std::sync::{Arc, OnceLock};

use super::settings::Settings;
use super::{RuntimeBuilder, housekeeper, startup};
use crate::driver::Poller;
use crate::sched::{Config, Sched, current};
use crate::sys::{self, Mutex, fork};

static DEFAULT: OnceLock<Arc<Sched>> = OnceLock::new();

/// The runtime of threads that are spawned outside any other. It never stops.
pub(super) fn default_runtime() -> io::Result<&'static Arc<Sched>> {
    started(&DEFAULT, || start_for_good(&RuntimeBuilder::default()))
}

/// Starts the default runtime, unless something else has.
pub(super) fn set_up_default(builder: &RuntimeBuilder) -> io::Result<()> {
    let mut is_first = false;
    started(&DEFAULT, || start_for_good(builder).inspect(|_| is_first = true))?;
    let message =
        "the default runtime has started already; call `build_global` before its first use";
    if is_first { Ok(()) } else { Err(io::Error::new(io::ErrorKind::AlreadyExists, message)) }
}

fn start_for_good(builder: &RuntimeBuilder) -> io::Result<Arc<Sched>> {
    Ok(startup::start(Settings::resolve(builder)?)?.0)
}

/// One carrier that runs no threads. It watches the sockets and deadlines of those who have no
/// carrier to do that: OS threads, pinned threads, and the threads of custom schedulers.
pub(super) fn background() -> io::Result<&'static Arc<Sched>> {
    static BACKGROUND: OnceLock<Arc<Sched>> = OnceLock::new();
    started(&BACKGROUND, || {
        // It makes no thread, so a variable that makes no sense is not its concern.
        let builder = RuntimeBuilder::default().carriers(1).stack_size(0).roaming(false);
        Ok(startup::start_carriers(Settings::resolve(&builder.watchdog(None))?.config)?.0)
    })
}

/// What the environment says of the threads of custom schedulers, which have no runtime to ask.
/// The first call gives the background scheduler a housekeeper, to trim those threads' memory.
pub(super) fn custom_config(background: &'static Arc<Sched>) -> io::Result<&'static Config> {
    static CONFIG: OnceLock<Config> = OnceLock::new();
    started(&CONFIG, || {
        let settings = Settings::resolve(&RuntimeBuilder::default().carriers(1).watchdog(None))?;
        sys::thread::spawn("parkway-upkeep", || housekeeper::run(background, None, Vec::new()))?;
        Ok(settings.config)
    })
}

/// A start that fails is tried again by the next caller.
#[inline]
fn started<T>(
    cell: &'static OnceLock<T>,
    start: impl FnOnce() -> io::Result<T>,
) -> io::Result<&'static T> {
    static STARTING: Mutex<()> = Mutex::new(());
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    fork::check()?;
    let _alone = STARTING.lock();
    match cell.get() {
        Some(value) => Ok(value),
        None => start().map(|value| cell.get_or_init(|| value)),
    }
}

/// The runtime whose thread or worker is calling.
pub(super) fn callers_sched() -> Option<Arc<Sched>> {
    let of_thread = current::known_thread().filter(|me| me.scheduler().is_none());
    of_thread.and_then(|me| me.sched()).or_else(|| current::with_worker(|worker| worker.runtime())?)
}

/// The caller's runtime, or else the default one if that has started.
pub(super) fn nearest_runtime() -> Option<Arc<Sched>> {
    callers_sched().or_else(|| DEFAULT.get().cloned())
}

/// Calls `f`, which must not park, with a poller that keeps running while the caller waits.
#[inline]
pub(crate) fn with_poller<R>(f: impl FnOnce(&Arc<Poller>) -> R) -> io::Result<R> {
    fork::check()?;
    if current::virtual_thread().is_some_and(|me| me.can_unmount()) {
        let result = current::with_worker(|worker| f(worker.poller()));
        return Ok(result.expect("a thread that can unmount is on a worker"));
    }
    Ok(f(&background()?.carriers[0].poller))
}
