//! Making a thread: what kind it is, and where it goes.

use std::io::{self, ErrorKind};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::global;
use crate::sched::kernel_state::carried;
use crate::sched::{self, Extras, Joiner, Kind, Runnable, Sched, Scheduler, Spec, Supervisor};
use crate::sched::{Worker, current, custom, os_thread, stay};
use crate::stack::{self, Class, Reservation};
use crate::sys::{self, Critical, fork};
use crate::tcb;

/// With more threads than this waiting to start on its carrier, a spawner is charged
/// [`SPAWN_COST`] of its budget for each. It then yields often enough for the queue to shrink.
const BACKLOG: usize = 4096;
const SPAWN_COST: u32 = 32;

/// What the spawner asked for. The rest is inherited, or is the runtime's default.
#[derive(Default)]
pub(crate) struct Options {
    pub(crate) name: Option<String>,
    pub(crate) stack_size: Option<usize>,
    pub(crate) kind: Option<Kind>,
    pub(crate) scheduler: Option<Arc<dyn Scheduler>>,
    pub(crate) runtime: Option<Arc<Sched>>,
    pub(crate) supervisor: Option<Arc<dyn Supervisor>>,
    /// It is `run`'s, which stands in for its caller, and has virtual pthreads.
    pub(crate) is_main: bool,
    /// It is `pthread_create`'s.
    pub(crate) is_pthread: bool,
}

impl Options {
    /// Unmodified code has not promised to keep the contract of sharing.
    #[inline(always)]
    fn kind_or(&self, inherited: Kind) -> Kind {
        let is_unfit = inherited == Kind::Sharing && (self.is_main || self.is_pthread);
        self.kind.unwrap_or(if is_unfit { Kind::Roaming } else { inherited })
    }
}

pub(crate) enum Destination {
    /// The carrier of whoever starts the thread, who is of the right runtime.
    Here,
    /// A runtime, or the background scheduler for a thread that has a custom one.
    Sched(Arc<Sched>),
}

impl Destination {
    /// The same place, for a thread that somebody else may start.
    pub(crate) fn detach(self) -> Self {
        match self {
            Self::Here => Self::Sched(global::callers_sched().expect(ON_CARRIER)),
            elsewhere => elsewhere,
        }
    }

    /// The caller may yield. If this fails, the thread's closure has been dropped.
    #[inline]
    pub(crate) fn start(self, runnable: Runnable) -> io::Result<()> {
        match self {
            Self::Here => start_here(runnable),
            Self::Sched(sched) => start_elsewhere(&sched, runnable),
        }
    }
}

const ON_CARRIER: &str = "the spawner was on a carrier a moment ago";

fn start_here(runnable: Runnable) -> io::Result<()> {
    if let Some(parent) = current::virtual_thread().filter(|me| me.kernel.is_inherited()) {
        carried::pass_on(&runnable, &parent.sched().expect(ON_CARRIER))?;
    }
    // While a spare is at work, it starts the children. They may also be blocking their OS threads
    // on a lock that the spawner holds, and then a yield would only block more.
    let is_outrunning = current::with_worker(|worker| {
        worker.push_child(runnable) > BACKLOG && !worker.sched.spares.any_working()
    });
    if is_outrunning.expect(ON_CARRIER) {
        sched::give_way(SPAWN_COST);
    }
    Ok(())
}

fn start_elsewhere(sched: &Arc<Sched>, runnable: Runnable) -> io::Result<()> {
    carried::pass_on(&runnable, sched)?;
    match runnable.header() {
        thread if thread.scheduler().is_some() => custom::start(sched, runnable),
        thread if thread.is_virtual() => sched.admit(runnable),
        _ => os_thread::start(sched, runnable),
    }
}

/// The short way for a child on its parent's carrier, from the worker's caches. It has no extras
/// yet. If anything is amiss, the long way says what.
#[inline(always)]
fn prepare_here(options: &Options, spawned_at: &'static Location<'static>) -> Option<Spec> {
    let stays = options.runtime.is_none() && options.scheduler.is_none() && !fork::forked();
    let parent = current::virtual_thread().filter(|_| stays)?;
    let kind = options.kind_or(parent.kind);
    let (id, stack, block) = Worker::provide(options.stack_size, kind != Kind::Sharing)?;
    Some(Spec {
        id,
        kind,
        class: stack.class(),
        virtual_pthreads: parent.virtual_pthreads,
        stack: Some(stack),
        block,
        spawned_at,
        extras: None,
    })
}

/// Settles everything about a new thread, and gets all that it could fail for want of.
#[inline(never)]
pub(crate) fn prepare(
    mut options: Options,
    spawned_at: &'static Location<'static>,
) -> io::Result<(Spec, Destination)> {
    let (spec, destination) = match prepare_here(&options, spawned_at) {
        Some(spec) => (spec, Destination::Here),
        None => prepare_elsewhere(&mut options, spawned_at)?,
    };
    let extras = Extras::new(options.name.as_deref(), options.scheduler, options.supervisor);
    Ok((Spec { extras, ..spec }, destination))
}

fn prepare_elsewhere(
    options: &mut Options,
    spawned_at: &'static Location<'static>,
) -> io::Result<(Spec, Destination)> {
    fork::check()?;
    let has_parent = options.runtime.is_none();
    let parent = current::known_thread().filter(|_| has_parent);
    let inherited = parent.as_ref().and_then(|parent| Some((parent.sched()?, parent.kind)));
    options.scheduler = options.scheduler.take().or_else(|| parent?.scheduler().cloned());
    let (sched, config) = if options.scheduler.is_some() {
        let background = global::background()?;
        (background.clone(), *global::custom_config(background)?)
    } else {
        let chosen = options.runtime.take().or(inherited.as_ref().map(|(sched, _)| sched.clone()));
        let sched = chosen.map_or_else(|| global::default_runtime().cloned(), Ok)?;
        let config = sched.config;
        (sched, config)
    };
    let class = options.stack_size.map_or(Ok(config.stack), Class::for_size)?;
    let kind = options.kind_or(inherited.map_or(config.kind, |(_, kind)| kind));
    // A handle to the parent's own runtime does not lead out from beneath `run`.
    let passes_on = |me: current::Me| {
        me.virtual_pthreads
            && (options.scheduler.is_some()
                || me.sched().is_some_and(|own| Arc::ptr_eq(&own, &sched)))
    };
    let virtual_pthreads = options.is_main
        || config.virtual_pthreads
        || current::known_thread().is_some_and(passes_on);
    let inherits = (has_parent || options.is_main)
        && options.scheduler.is_none()
        && stay::needs_os_thread_for_child(&sched);
    let kind = if inherits { heir() } else { possible_kind(kind, options.scheduler.is_some())? };
    let (stack, block) = Critical::during(|| -> io::Result<_> {
        let reserve = || with_room_from(tcb::trim_all, || Reservation::new(class));
        let stack = (kind != Kind::Os).then(reserve).transpose()?;
        let has_block = matches!(kind, Kind::Roaming | Kind::Anchored);
        Ok((
            stack,
            has_block
                .then(|| with_room_from(stack::trim_all, tcb::Reservation::new))
                .transpose()?,
        ))
    })?;
    let (id, extras) = (current::new_ids(1), None);
    Ok((
        Spec { id, kind, class, virtual_pthreads, stack, block, spawned_at, extras },
        Destination::Sched(sched),
    ))
}

/// Stacks and blocks share the address space, so the pool of one gives way when the other runs out.
fn with_room_from<T>(trim: fn(), get: impl Fn() -> io::Result<T>) -> io::Result<T> {
    get().or_else(|_| {
        trim();
        get()
    })
}

/// The kind of a child that is to have what its parent has changed in the kernel.
#[cold]
fn heir() -> Kind {
    static TOLD: AtomicBool = AtomicBool::new(false);
    if sys::has_logger() && !TOLD.swap(true, Relaxed) {
        let cause = "its priority, affinity or confinement is not that of the runtime's carriers";
        sys::warn(format!("a thread's children are OS threads, which is slower: {cause}"));
    }
    Kind::Os
}

/// Where no block can be made, a thread that would roam is an OS thread, and so are its children.
fn possible_kind(wanted: Kind, is_custom: bool) -> io::Result<Kind> {
    static WARNED: AtomicBool = AtomicBool::new(false);
    if wanted == Kind::Sharing {
        return Ok(wanted);
    }
    match Critical::during(tcb::support) {
        Err(cause)
            if cause.kind() == ErrorKind::Unsupported && wanted != Kind::Anchored && !is_custom =>
        {
            if !WARNED.swap(true, Relaxed) {
                sys::warn(format!("each thread is an OS thread here, which is slower: {cause}"));
            }
            Ok(Kind::Os)
        }
        outcome => outcome.map(|()| wanted),
    }
}

/// As [`spawn`], with no options. A path of its own keeps the commonest thread's fields in registers
/// until they are stored.
#[inline(always)]
pub(crate) fn spawn_plain<F, T>(
    spawned_at: &'static Location<'static>,
    body: F,
) -> io::Result<Joiner<T>>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    // SAFETY: nothing is borrowed.
    unsafe {
        let Some(spec) = prepare_here(&Options::default(), spawned_at) else {
            sys::rarely();
            return spawn(Options::default(), spawned_at, body);
        };
        let (runnable, joiner) = sched::create(spec, body);
        start_here(runnable).map(|()| joiner)
    }
}

/// Makes a thread and starts it.
///
/// # Safety
/// What `body` and its result borrow must last until the thread has ended and the joiner is gone.
#[inline]
pub(crate) unsafe fn spawn<F, T>(
    options: Options,
    spawned_at: &'static Location<'static>,
    body: F,
) -> io::Result<Joiner<T>>
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    let (spec, destination) = prepare(options, spawned_at)?;
    // SAFETY: the caller's promise.
    let (runnable, joiner) = unsafe { sched::create(spec, body) };
    if let Some(supervisor) = runnable.header().supervisor() {
        supervisor.adopt(joiner.thread());
    }
    destination.start(runnable).map(|()| joiner)
}
