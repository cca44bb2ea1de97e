//! What a runtime's OS threads share, and how they start and stop.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread::{self as os, JoinHandle};
use std::{io, iter};

use super::blocking::Pool;
use super::carrier::{self, Carrier};
use super::census;
use super::idle::Idle;
use super::metrics::SparePulses;
use super::monitor::{self, Bell};
use super::relief::Spares;
use super::settings::Settings;
use super::worker;
use crate::sched::wait::{Blocker, Wait, WaitQueue};
use crate::sched::{self, Runnable, Thread, current};
use crate::stack::overflow;
use crate::sys::atomic::AtomicBool;
use crate::sys::{self, Deadline, fork};

#[derive(Default)]
struct Gate {
    /// Threads spawned from outside the runtime.
    admitted: u64,
    /// The runtime was closed and then had no thread. Nothing more is admitted.
    stopped: bool,
}

pub(crate) struct Shared {
    pub(super) carriers: Box<[Carrier]>,
    pub(super) idle: Idle,
    pub(super) settings: Settings,
    /// Whether two OS threads can run at the same time, so that spinning can pay.
    pub(super) is_parallel: bool,
    pub(super) pool: Pool,
    pub(super) monitor: Bell,
    pub(crate) spares: Spares,
    pub(super) spare_pulses: SparePulses,
    closed: AtomicBool,
    /// Whoever shuts the runtime down waits here.
    gate: WaitQueue<Gate>,
}

impl Shared {
    pub(super) fn new(settings: Settings, is_parallel: bool) -> io::Result<Arc<Self>> {
        let pollers = carrier::pollers(settings.carriers)?;
        Ok(Arc::new_cyclic(|weak| Self {
            carriers: pollers
                .into_iter()
                .map(|poller| Carrier::new(poller, weak.clone()))
                .collect(),
            idle: Idle::new(settings.carriers),
            is_parallel,
            pool: Pool::new(settings.max_blocking_threads),
            monitor: Bell::default(),
            spares: Spares::default(),
            spare_pulses: SparePulses::new(),
            closed: AtomicBool::new(false),
            gate: WaitQueue::new(Gate::default()),
            settings,
        }))
    }

    /// Starts the carriers and the monitor, which joins them when they stop.
    pub(super) fn start(settings: Settings) -> io::Result<(Arc<Self>, JoinHandle<()>)> {
        // Waiting for an OS thread must not unmount a caller who may hold a lock of the OS thread's.
        sched::pinned_quietly(|| {
            let (shared, carriers) = Self::start_carriers(settings)?;
            let watched: Arc<Self> = shared.clone();
            let monitor =
                start_os_thread("parkway-monitor".into(), move || monitor::run(&watched, carriers));
            let monitor: JoinHandle<()> = monitor.inspect_err(|_| shared.close())?;
            Ok((shared, monitor))
        })
    }

    pub(super) fn start_carriers(
        settings: Settings,
    ) -> io::Result<(Arc<Self>, Vec<JoinHandle<()>>)> {
        extern "C" fn in_child() {
            // The parent's other threads must not run here too.
            current::with_dispatcher(|dispatcher| dispatcher.refuel(0));
        }
        fork::check()?;
        fork::watch(in_child);

        let is_parallel: bool = os::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        let shared: Arc<Self> = Self::new(settings, is_parallel)?;
        census::enter(&shared);
        let mut handles: Vec<JoinHandle<()>> = Vec::new();
        for index in 0..shared.carriers.len() {
            let own: Arc<Self> = shared.clone();
            match start_os_thread(format!("parkway-{index}"), move || worker::run(own, index)) {
                Ok(handle) => handles.push(handle),
                Err(error) => {
                    shared.close();
                    handles.into_iter().for_each(|handle| drop(handle.join()));
                    return Err(error);
                }
            }
        }
        Ok((shared, handles))
    }

    /// Takes in a thread from outside. The carriers get them in turn.
    pub(super) fn admit(&self, runnable: Runnable) -> io::Result<()> {
        fork::check()?;
        let mut gate = self.gate.lock();
        if gate.stopped {
            drop(gate);
            return Err(io::Error::other("the thread's runtime has shut down"));
        }
        let index: usize = (gate.admitted % self.carriers.len() as u64) as usize;
        gate.admitted += 1;
        drop(gate);
        self.note_kind(&runnable);
        runnable.control().state.start();
        self.carriers[index].offer(self, iter::once(runnable));
        Ok(())
    }

    /// How many threads have come from outside.
    pub(super) fn admitted(&self) -> u64 {
        self.gate.lock().admitted
    }

    pub(super) fn has_movable(&self) -> bool {
        self.carriers.iter().any(|carrier| carrier.offers.stealable())
    }

    /// A carrier's lanes are no longer empty.
    #[inline]
    pub(super) fn movable_appeared(&self) {
        if self.carriers.len() > 1 {
            self.wake(self.idle.work_appeared());
        }
    }

    #[inline]
    pub(super) fn wake(&self, carrier: Option<usize>) {
        if let Some(index) = carrier {
            self.carriers[index].poller.wake();
        }
    }

    /// From now on, the runtime stops as soon as it has no threads.
    pub(super) fn close(&self) {
        // Pairs with the load in `stops`: a carrier that missed this is woken to look again.
        self.closed.store(true, SeqCst);
        self.carriers.iter().for_each(|carrier| carrier.poller.wake());
    }

    /// Whether the runtime has stopped. A carrier asks each time it runs out of threads, so the one
    /// that ended the last thread finds out, and tells the rest.
    pub(super) fn stops(&self) -> bool {
        if !self.closed.load(SeqCst) {
            return false;
        }
        let mut gate = self.gate.lock();
        if !gate.stopped {
            if self.alive(&gate) != 0 {
                return false;
            }
            gate.stopped = true;
            gate.notify_all(0);
            drop(gate);
            self.close();
            self.monitor.ring();
        }
        true
    }

    /// No fewer than were alive at one moment: a thread is counted as spawned before it can end,
    /// and the ends are read first.
    fn alive(&self, gate: &Gate) -> u64 {
        let ended: u64 = self.carriers.iter().map(|carrier| carrier.lock().ended).sum();
        let spawned: u64 = self.carriers.iter().map(|carrier| carrier.lock().spawned).sum();
        spawned + gate.admitted - ended
    }

    pub(super) fn has_one_thread(&self) -> bool {
        self.alive(&self.gate.lock()) == 1
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.gate.lock().stopped
    }

    /// Returns `false` if the deadline came first.
    pub(super) fn wait_until_stopped(&self, deadline: Deadline) -> bool {
        let gate = self.gate.lock();
        let wait = Wait::new(Blocker::Other("a runtime to shut down")).until(deadline);
        gate.stopped || gate.wait(0, &mut (), &wait).is_ok()
    }

    /// The threads that have been started and have not ended, by id. One that is moving from one
    /// carrier's queue to another's before its first mount may be missed.
    pub(crate) fn threads(&self) -> Vec<Thread> {
        let mut threads: Vec<Thread> = Vec::new();
        for carrier in &self.carriers {
            let mut queues = carrier.lock();
            threads.extend(queues.roster.threads());
            threads.extend(queues.fresh.threads());
            threads.extend(queues.roaming.threads());
        }
        threads.sort_by_cached_key(|thread| thread.control().id);
        threads.dedup_by_key(|thread| thread.id());
        threads
    }
}

/// Starts one of the runtime's own OS threads, ready to have threads mounted on it. A panic in
/// `body` ends the process, since threads may be anchored there.
pub(super) fn start_os_thread(
    name: String,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let (report, outcome) = mpsc::sync_channel::<io::Result<()>>(1);
    let started = os::Builder::new().name(name).spawn(move || {
        let protected: io::Result<()> = overflow::protect_this_thread();
        let go: bool = protected.is_ok();
        if report.send(protected).is_ok()
            && go
            && panic::catch_unwind(AssertUnwindSafe(body)).is_err()
        {
            sys::fatal(format_args!("one of the runtime's own threads panicked"));
        }
    });
    let handle: JoinHandle<()> = started.map_err(|cause| {
        let limits = "check the limits on threads (RLIMIT_NPROC, pids.max) and on memory";
        io::Error::new(
            cause.kind(),
            format!("cannot start an OS thread for the runtime: {cause}; {limits}"),
        )
    })?;
    outcome.recv().map_err(io::Error::other)?.map(|()| handle)
}
