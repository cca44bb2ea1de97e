//! When a carrier gets a spare. The monitor decides, from whether its pulse stands still and why.
//!
//! | The pulse stands still because | A spare is sent |
//! |---|---|
//! | the carrier is blocked, or parked while pinned | at the second look |
//! | its spare is blocked too | at the second look |
//! | its thread is computing | after [`LONG_RUN`] of CPU time, unless it has a spare that can run |
//! | the kernel has preempted it | never: another OS thread would only add to the queue |

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;
use std::{fs, io};

use nix::time::ClockId;

use super::carrier::Carrier;
use super::reporter::Reporter;
use super::shared::Shared;
use super::spare::{Order, Spare};
use crate::sched::{Pulse, Runnable};
use crate::sys::Deadline;

/// The most spares that a runtime has at once. The JDK's scheduler stops at 256 OS threads too.
const MAX_SPARES: usize = 256;

const TICK: Duration = Duration::from_millis(1);

/// The tick just after a spare has been sent to a queue of threads, which may well block it too.
const QUICK_TICK: Duration = Duration::from_micros(200);
const QUICK_TICKS: u32 = 3;

/// Go preempts a goroutine after as long.
const LONG_RUN: Duration = Duration::from_millis(10);

/// Without `/proc`, an OS thread counts as blocked once it has had no CPU time for this long.
const LONG_WAIT: Duration = Duration::from_millis(10);

/// The least time between two warnings, and between two attempts to start a spare if one failed.
const WARNING_PERIOD: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(100);

/// What the rest of a runtime knows of its spares.
#[derive(Default)]
pub(crate) struct Spares {
    /// The runtime has had a roaming thread. Until then the monitor does not look.
    wanted: AtomicBool,
    started: AtomicU64,
    alive: AtomicUsize,
}

impl Spares {
    /// How many OS threads have been started as spares.
    pub(crate) fn started(&self) -> u64 {
        self.started.load(Relaxed)
    }

    /// How many of them have not retired, idle ones included.
    pub(crate) fn alive(&self) -> usize {
        self.alive.load(Relaxed)
    }
}

impl Shared {
    /// Call this for each new thread.
    #[inline]
    pub(super) fn note_kind(&self, runnable: &Runnable) {
        if runnable.control().is_roaming() && !self.spares.wanted.load(Relaxed) {
            // The monitor sees this when it is unparked.
            self.spares.wanted.store(true, Relaxed);
            self.monitor.ring();
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    /// It has switched since the last look.
    Moved,
    /// It is at its base, is preempted, or has not been still for long.
    Unclear,
    Computing,
    Blocked,
}

/// Follows one OS thread from look to look.
struct Gauge {
    pulse: Arc<Pulse>,
    switches: u64,
    /// Its CPU time when it was first seen to stand still.
    cpu_at_first: Option<Duration>,
    /// Its CPU time at the last look, and since when that has been the same.
    cpu: (Duration, Deadline),
}

impl Gauge {
    fn new(pulse: &Arc<Pulse>) -> Self {
        let switches: u64 = pulse.switches.load(Relaxed);
        let cpu = (Duration::MAX, Deadline::NEVER);
        Self { pulse: pulse.clone(), switches, cpu_at_first: None, cpu }
    }

    fn has_moved(&mut self) -> bool {
        let switches: u64 = self.pulse.switches.load(Relaxed);
        let moved: bool = std::mem::replace(&mut self.switches, switches) != switches;
        self.cpu_at_first.take_if(|_| moved);
        moved
    }

    fn read(&mut self, now: Deadline) -> Pace {
        if self.has_moved() {
            return Pace::Moved;
        }
        if self.pulse.running.load(Relaxed) == 0 {
            return Pace::Unclear;
        }
        let cpu: Duration = cpu_time(&self.pulse);
        if cpu != self.cpu.0 {
            self.cpu = (cpu, now);
        }
        let blocked = is_blocked(&self.pulse).unwrap_or(now.since(self.cpu.1) >= LONG_WAIT);
        if self.has_moved() {
            Pace::Moved
        } else if blocked {
            Pace::Blocked
        } else if cpu.saturating_sub(*self.cpu_at_first.get_or_insert(cpu)) >= LONG_RUN {
            Pace::Computing
        } else {
            Pace::Unclear
        }
    }
}

fn cpu_time(pulse: &Pulse) -> Duration {
    // The kernel's `MAKE_THREAD_CPUCLOCK(tid, CPUCLOCK_SCHED)`.
    let clock = ClockId::from_raw(!pulse.os_thread.load(Relaxed) << 3 | 6);
    clock.now().map_or(Duration::ZERO, Duration::from)
}

/// Whether the kernel has the OS thread waiting for something other than a CPU.
fn is_blocked(pulse: &Pulse) -> Option<bool> {
    let stat = fs::read(format!("/proc/self/task/{}/stat", pulse.os_thread.load(Relaxed))).ok()?;
    // The state follows the name, which is in brackets and may hold anything.
    let state: u8 = *stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2)?;
    Some(matches!(state, b'S' | b'D'))
}

struct Watch {
    carrier: Gauge,
    /// The spare that holds the carrier's post.
    holder: Option<Gauge>,
}

/// The monitor's own part.
pub(super) struct Relief<'a> {
    shared: &'a Arc<Shared>,
    watches: Vec<Watch>,
    /// The oldest are sent first, so that the rest can retire.
    crew: Vec<Spare>,
    due: Deadline,
    quick_ticks: u32,
    may_start: Deadline,
    may_warn: Deadline,
    reporter: Reporter,
}

impl<'a> Relief<'a> {
    pub(super) fn new(shared: &'a Arc<Shared>) -> Self {
        let watch = |carrier: &Carrier| Watch { carrier: Gauge::new(&carrier.pulse), holder: None };
        Self {
            shared,
            watches: shared.carriers.iter().map(watch).collect(),
            crew: Vec::new(),
            due: Deadline::PAST,
            quick_ticks: 0,
            may_start: Deadline::PAST,
            may_warn: Deadline::PAST,
            reporter: Reporter::default(),
        }
    }

    /// Looks at the carriers if it is time to. Returns when to call again, unless roused sooner.
    pub(super) fn tick(&mut self, now: Deadline) -> Deadline {
        let shared: &Shared = self.shared;
        if !shared.spares.wanted.load(Relaxed) {
            return Deadline::NEVER;
        }
        self.crew.extract_if(.., |spare| spare.has_retired()).for_each(Spare::dismiss);
        shared.spares.alive.store(self.crew.len(), Relaxed);
        if now < self.due {
            return self.due;
        }
        self.quick_ticks = self.quick_ticks.saturating_sub(1);
        let moved: bool =
            (0..self.watches.len()).fold(false, |any, index| self.look(index, now) | any);
        self.due = now.plus(if self.quick_ticks > 0 { QUICK_TICK } else { TICK });
        // Whoever ends either kind of sleep rouses the monitor.
        let sleeps =
            |carrier: &Carrier| carrier.asleep.load(Relaxed) || carrier.post.is_listening();
        if !moved && shared.monitor.doze(|| shared.carriers.iter().all(sleeps)) {
            return Deadline::NEVER;
        }
        self.due
    }

    /// Returns whether anything has changed.
    fn look(&mut self, index: usize, now: Deadline) -> bool {
        let watch: &mut Watch = &mut self.watches[index];
        let pace: Pace = match &mut watch.holder {
            None => watch.carrier.read(now),
            Some(_) if watch.carrier.has_moved() => {
                watch.holder = None;
                self.shared.carriers[index].post.end_term();
                Pace::Moved
            }
            Some(holder) => holder.read(now),
        };
        let needs_spare: bool = match pace {
            Pace::Moved | Pace::Unclear => false,
            Pace::Blocked => true,
            Pace::Computing if watch.holder.is_some() => false,
            Pace::Computing => {
                watch.carrier.cpu_at_first = None;
                let mut out = self.crew.iter().filter(|spare| spare.serves(index));
                out.all(|spare| is_blocked(spare.pulse()) == Some(true))
            }
        };
        if needs_spare {
            self.send_spare(index, now);
        }
        needs_spare || pace == Pace::Moved
    }

    /// If there is none to send, the post stays empty, and the next look tries again.
    fn send_spare(&mut self, index: usize, now: Deadline) {
        let (carrier, watch) = (&self.shared.carriers[index], &mut self.watches[index]);
        watch.holder = None;
        let switches: u64 = watch.carrier.switches;
        let order = Order { carrier: index, term: carrier.post.end_term(), switches };
        let idle: Option<usize> = self.crew.iter().position(|spare| spare.send(order));
        if let Some(place) = idle.or_else(|| self.start_spare(order, now)) {
            self.watches[index].holder = Some(Gauge::new(self.crew[place].pulse()));
            if carrier.offers.stealable() {
                self.quick_ticks = QUICK_TICKS;
            }
        }
    }

    fn start_spare(&mut self, order: Order, now: Deadline) -> Option<usize> {
        let started: io::Result<Spare> = if self.crew.len() == MAX_SPARES {
            Err(io::Error::other(format!("the limit of {MAX_SPARES} spares has been reached")))
        } else if now >= self.may_start {
            Spare::start(self.shared, order).inspect_err(|_| self.may_start = now.plus(RETRY))
        } else {
            return None;
        };
        match started {
            Ok(spare) => {
                self.crew.push(spare);
                self.shared.spares.started.fetch_add(1, Relaxed);
                self.shared.spares.alive.store(self.crew.len(), Relaxed);
                return Some(self.crew.len() - 1);
            }
            Err(error) if now >= self.may_warn && self.reporter.is_free() => {
                self.may_warn = now.plus(WARNING_PERIOD);
                let line: String = format!(
                    "carrier {} is blocked and its roaming threads must wait: {error}; \
                     make blocking calls inside parkway::blocking",
                    order.carrier
                );
                self.reporter.warn(vec![line], true);
            }
            Err(_) => {}
        }
        None
    }
}

/// The runtime has stopped by now, so no spare has a thread to run.
impl Drop for Relief<'_> {
    fn drop(&mut self) {
        for carrier in &self.shared.carriers {
            carrier.post.end_term();
        }
        self.crew.drain(..).for_each(Spare::dismiss);
        self.shared.spares.alive.store(0, Relaxed);
    }
}
