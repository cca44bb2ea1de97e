//! Spares: OS threads that stand in for a carrier that has stopped switching.
//!
//! A spare serves that carrier's timers and sockets, and runs its roaming threads. It anchors none,
//! so it is free to exit. `relief` decides when one is needed.
//!
//! Each carrier has one [`Post`]. A spare holds it for a *term*, which ends when the carrier moves
//! again, or when the spare is itself blocked and another is sent. So however many are blocked, one
//! OS thread a carrier looks for work.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{UsageWho, getrusage};

use super::carrier::Carrier;
use super::shared::{Shared, start_os_thread};
use super::worker::{Base, Worker};
use crate::sched::{Dispatcher, Pulse};
use crate::sys::{Deadline, Lock, kernel};

/// How long an idle spare waits to be needed again.
const KEEP: Duration = Duration::from_secs(1);

/// After its term, a spare goes on for as long as its threads block this often.
const OVERTIME: Duration = Duration::from_millis(1);

/// When a sleeping spare looks for work again. It does so once, for a thread that was put in the
/// ring as it fell asleep, or for ever if the process has no descriptor left for its bell.
const NAP: Duration = Duration::from_millis(1);

/// A carrier's place for a spare.
pub(super) struct Post {
    /// Written under the lock of `bell`.
    term: AtomicU64,
    /// Whether `bell` is set.
    listening: AtomicBool,
    /// Wakes the holder, while it sleeps.
    bell: Lock<Option<Arc<EventFd>>>,
}

impl Post {
    pub(super) fn new() -> Self {
        Self { term: AtomicU64::new(0), listening: AtomicBool::new(false), bell: Lock::new(None) }
    }

    #[inline]
    pub(super) fn is_listening(&self) -> bool {
        self.listening.load(Relaxed)
    }

    /// Call this after queueing a thread or setting a timer. The holder starts to listen and then
    /// takes the same locks, so it sees what the caller did, or the caller sees it listening. The
    /// ring has no lock: see [`NAP`].
    #[inline]
    pub(super) fn ring(&self) {
        if self.is_listening() {
            self.wake_holder(0);
        }
    }

    /// Ends the present term. Returns the next.
    pub(super) fn end_term(&self) -> u64 {
        self.wake_holder(1)
    }

    #[cold]
    fn wake_holder(&self, terms: u64) -> u64 {
        let mut slot = self.bell.lock();
        let term: u64 = self.term.fetch_add(terms, Relaxed) + terms;
        self.listening.store(false, Relaxed);
        let bell: Option<Arc<EventFd>> = slot.take();
        drop(slot);
        if let Some(bell) = bell {
            let one = 1_u64;
            let arguments = [bell.as_raw_fd() as usize, &raw const one as usize, 8, 0, 0, 0];
            // SAFETY: the kernel only reads the eight bytes of `one`.
            unsafe { kernel::syscall(libc::SYS_write, arguments) };
        }
        term
    }

    /// Starts or stops listening. Returns `false`, having done neither, if `term` is over.
    fn listen(&self, term: u64, bell: Option<&Arc<EventFd>>) -> bool {
        let mut slot = self.bell.lock();
        let holds: bool = self.term.load(Relaxed) == term;
        if holds {
            self.listening.store(bell.is_some(), Relaxed);
            *slot = bell.cloned();
        }
        holds
    }
}

/// What a spare is sent to do.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub(super) carrier: usize,
    pub(super) term: u64,
    /// The carrier's switches, at which it stands.
    pub(super) switches: u64,
}

impl Order {
    fn stands(&self, carrier: &Carrier) -> bool {
        carrier.post.term.load(Relaxed) == self.term
            && carrier.pulse.switches.load(Relaxed) == self.switches
    }
}

#[derive(Clone, Copy)]
enum Duty {
    Idle,
    Out(Order),
    Retired,
}

/// What a spare shares with the monitor.
struct Desk {
    duty: Mutex<Duty>,
    changed: Condvar,
    pulse: Arc<Pulse>,
}

impl Desk {
    fn duty(&self) -> MutexGuard<'_, Duty> {
        self.duty.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if no order comes in time, after which none can.
    fn await_order(&self) -> Option<Order> {
        let is_idle = |duty: &mut Duty| matches!(duty, Duty::Idle);
        let waited = self.changed.wait_timeout_while(self.duty(), KEEP, is_idle);
        let (mut duty, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if let Duty::Out(order) = *duty {
            return Some(order);
        }
        *duty = Duty::Retired;
        None
    }
}

/// The monitor's handle to a spare.
pub(super) struct Spare {
    desk: Arc<Desk>,
    thread: JoinHandle<()>,
}

impl Spare {
    pub(super) fn start(shared: &Arc<Shared>, order: Order) -> io::Result<Self> {
        let duty = Mutex::new(Duty::Out(order));
        let desk = Arc::new(Desk { duty, changed: Condvar::new(), pulse: Arc::default() });
        let (shared, own) = (shared.clone(), desk.clone());
        let thread = start_os_thread("parkway-spare".into(), move || run(&shared, &own))?;
        Ok(Self { desk, thread })
    }

    pub(super) fn pulse(&self) -> &Arc<Pulse> {
        &self.desk.pulse
    }

    /// Gives it `order`, if it is idle.
    pub(super) fn send(&self, order: Order) -> bool {
        let mut duty = self.desk.duty();
        let idle: bool = matches!(*duty, Duty::Idle);
        if idle {
            *duty = Duty::Out(order);
            drop(duty);
            self.desk.changed.notify_one();
        }
        idle
    }

    /// Whether it is out for this carrier, within its term or beyond it.
    pub(super) fn serves(&self, carrier: usize) -> bool {
        matches!(*self.desk.duty(), Duty::Out(order) if order.carrier == carrier)
    }

    pub(super) fn has_retired(&self) -> bool {
        matches!(*self.desk.duty(), Duty::Retired)
    }

    /// Waits for it to exit. Its term must be over, and it must have no thread left to run.
    pub(super) fn dismiss(self) {
        *self.desk.duty() = Duty::Retired;
        self.desk.changed.notify_one();
        self.thread.join().expect("a panic there ends the process");
    }
}

/// The whole life of a spare.
fn run(shared: &Arc<Shared>, desk: &Desk) {
    shared.spare_pulses.add(&desk.pulse);
    while let Some(order) = desk.await_order() {
        let carrier: &Carrier = &shared.carriers[order.carrier];
        let worker = Box::new(Worker::new(shared.clone(), order.carrier, true));
        let dispatcher =
            Dispatcher::new(order.carrier, worker, desk.pulse.clone(), carrier.offers.clone());
        dispatcher.install(|| {
            let mut base = Base::new(dispatcher.feed().expect("it was given above"), &dispatcher);
            stand_in(&mut base, order);
            work_overtime(&mut base);
        });
        // Only now, or a dispatcher with nothing else to run would be handed the thread again.
        dispatcher.demote_first();
        drop(dispatcher);
        // The runtime's last thread may have ended here, and only a carrier looks for that.
        carrier.poller.wake();
        if let duty @ Duty::Out(_) = &mut *desk.duty() {
            *duty = Duty::Idle;
        }
    }
    shared.spare_pulses.retire(&desk.pulse);
    // The monitor joins it.
    shared.monitor.ring();
}

fn stand_in(base: &mut Base<'_>, order: Order) {
    let carrier: &Carrier = base.worker.carrier();
    let mut bell: Option<Arc<EventFd>> = None;
    let mut now = Deadline::now();
    while order.stands(carrier) {
        now = base.round(now).unwrap_or_else(|| {
            if bell.is_none() {
                let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
                bell = EventFd::from_flags(flags).ok().map(Arc::new);
            }
            sleep(base, order, bell.as_ref());
            Deadline::now()
        });
    }
}

/// Waits for a thread, a timer, a socket or the end of the term.
///
/// Only its owner may block in a poller, so this waits for the poller's descriptor instead.
fn sleep(base: &mut Base<'_>, order: Order, bell: Option<&Arc<EventFd>>) {
    let (shared, carrier) = (&*base.worker.shared, base.worker.carrier());
    let Some(epoll) = carrier.poller.as_fd() else { return };
    if !carrier.post.listen(order.term, bell) {
        return;
    }
    let mut watched = [epoll.as_fd(), bell.map_or(epoll.as_fd(), |bell| bell.as_fd())]
        .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    let no_threads: bool = carrier.lock().roaming.is_empty();
    if no_threads && order.stands(carrier) {
        let latest: Deadline = bell.map_or_else(|| Deadline::after(NAP), |_| Deadline::NEVER);
        let until: Deadline = carrier.timers.earliest().min(latest);
        for until in [until.min(Deadline::after(NAP)), until] {
            let timeout = (until != Deadline::NEVER).then(|| until.since(Deadline::now()).into());
            // After a signal, as after anything else, the caller looks again.
            if !carrier.offers.ring.is_empty() || ppoll(&mut watched, timeout, None) != Ok(0) {
                break;
            }
        }
    }
    carrier.post.listen(order.term, None);
    shared.monitor.rouse();

    let [has_events, has_rung] = watched.map(|fd| fd.any().unwrap_or(true));
    if let Some(bell) = bell.filter(|_| has_rung) {
        // This only resets the bell, and fails if there is no need to.
        let _ = bell.read();
    }
    if has_events {
        carrier.poller.poll(&mut base.events, Deadline::PAST);
        base.polled = Deadline::now();
    }
}

/// Keeps taking threads while they keep blocking. Otherwise each blocking call would cost its
/// carrier the time that the monitor takes to notice.
fn work_overtime(base: &mut Base<'_>) {
    let blocks =
        || getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |used| used.voluntary_context_switches());
    let mut now = Deadline::now();
    let (mut counted, mut review) = (blocks(), now.plus(OVERTIME));
    while let Some(end) = base.round(now) {
        now = end;
        if now >= review {
            let count = blocks();
            if count == counted {
                return;
            }
            (counted, review) = (count, now.plus(OVERTIME));
        }
    }
}
