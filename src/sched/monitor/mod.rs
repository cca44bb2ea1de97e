//! The monitor: the one place that notices that a carrier has stalled, as Go's `sysmon` does.
//!
//! It looks at each carrier once a tick. One that is awake and has not switched since the last look
//! is flagged as stalled, which balancing and the watchdog read too. What the kernel says of its OS
//! thread, or of the spare that already works for it, then decides whether a spare is sent.
//!
//! | That OS thread is | A spare is sent |
//! |---|---|
//! | blocked, or parked while pinned | at once, and more at a time if spares keep blocking |
//! | computing | after a tick if others could be waiting, and if the carrier's `crew` has room |
//! | preempted | never: another OS thread would only add to the kernel's queue |
//!
//! `history` tells these apart. When every carrier is asleep the monitor stops ticking, until a
//! worker rouses it. Once it runs it never calls the global allocator, whose lock a stalled thread
//! may be holding.

mod crew;
mod history;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::errno::Errno;

use super::inbox::Lines;
use super::spare::{self, Task};
use super::{Carrier, Sched};
use crate::sys::{self, Deadline};
use crew::Crew;
use history::{Activity, History};

const TICK: Duration = Duration::from_millis(1);

/// The tick while there has been no roaming thread, and so no use for a spare.
const SLOW_TICK: Duration = Duration::from_millis(4);

/// The tick while a stall is being told from a preemption, and just after a spare has been sent to
/// a queue of threads, which may well block it too.
const QUICK_TICK: Duration = Duration::from_micros(200);
const QUICK_TICKS: u32 = 4;

/// How many quiet ticks come before the monitor goes dormant. Rousing it costs a system call.
const QUIET_TICKS: u32 = 8;

/// After this much CPU time a worker is relieved even if nobody waits, so that the monitor can rest.
const LONG_RUN: Duration = Duration::from_millis(10);

/// Returns the body of the monitor's OS thread, which ends when the scheduler has stopped.
pub(crate) fn prepare(sched: Arc<Sched>) -> impl FnOnce() + Send {
    *sched.has_monitor.lock() = true;
    body(sched)
}

/// The background scheduler has none until an OS thread of its pool retires.
pub(super) fn start_if_missing(sched: &Arc<Sched>) -> Result<(), Errno> {
    let mut has_monitor = sched.has_monitor.lock();
    if !*has_monitor {
        sys::thread::spawn_bare(c"parkway-monitor", body(sched.clone()))?;
        *has_monitor = true;
    }
    Ok(())
}

fn body(sched: Arc<Sched>) -> impl FnOnce() + Send {
    let mut watches: Vec<_> = (0..sched.carriers.len()).map(Watch::new).collect();
    move || {
        let (mut quick_ticks, mut quiet_ticks) = (0_u32, 0);
        while !sched.has_stopped() {
            let now = Deadline::now();
            spare::serve_requests(&sched, now);
            (quick_ticks, quiet_ticks) = (quick_ticks.saturating_sub(1), quiet_ticks + 1);
            for watch in &mut watches {
                match watch.look(&sched, now) {
                    Finding::Quiet => {}
                    Finding::Busy => quiet_ticks = 0,
                    Finding::Pressing => (quick_ticks, quiet_ticks) = (QUICK_TICKS, 0),
                }
            }
            let all_quiet = || sched.carriers.iter().all(|carrier| is_quiet(&sched, carrier));
            if quiet_ticks >= QUIET_TICKS && sched.monitor.go_dormant_if(all_quiet) {
                quiet_ticks = 0;
                sched.monitor.wait(Deadline::NEVER);
            } else {
                let tick = if sched.has_roaming.load(Relaxed) { TICK } else { SLOW_TICK };
                let next = Deadline::after(if quick_ticks > 0 { QUICK_TICK } else { tick });
                // A stream of requests must not put off the next look.
                while Deadline::now() < next && sched.monitor.wait(next) && !sched.has_stopped() {
                    spare::serve_requests(&sched, Deadline::now());
                }
            }
        }
        spare::dismiss(&sched);
    }
}

/// Whether nothing will happen on the carrier without a worker rousing the monitor.
fn is_quiet(sched: &Sched, carrier: &Carrier) -> bool {
    let is_stuck = carrier.stall.is_set() && !sched.has_roaming.load(Relaxed);
    (carrier.is_asleep() || is_stuck) && !carrier.is_vacant.load(Relaxed)
}

enum Finding {
    Quiet,
    Busy,
    /// The next looks should come soon.
    Pressing,
}

/// What the monitor remembers of one carrier.
struct Watch {
    index: usize,
    /// Of the carrier's own OS thread.
    own: History,
    crew: Crew,
    /// How many spares go if the present one blocks. It doubles for as long as they do.
    batch: usize,
}

impl Watch {
    fn new(index: usize) -> Self {
        Self { index, own: History::NEW, crew: Crew::new(index), batch: 1 }
    }

    fn look(&mut self, sched: &Arc<Sched>, now: Deadline) -> Finding {
        let carrier = &sched.carriers[self.index];
        if self.own.has_moved(&carrier.progress, now) {
            self.batch = 1;
            return Finding::Busy;
        }
        let named = carrier.stall.spare();
        let rivals = self.crew.computing();
        let stand_in = named.and_then(|number| self.crew.member(&sched.spares, number));
        if carrier.is_asleep() {
            self.batch = 1;
            // The carrier may have fallen asleep just as it was flagged, and a spare just as a thread
            // was put in the ring.
            if carrier.stall.is_set() && (named.is_none() || !carrier.ring.is_empty()) {
                carrier.poller.wake();
                return Finding::Busy;
            }
            let moved = stand_in.is_some_and(|(history, spare)| history.has_moved(spare, now));
            return if moved { Finding::Busy } else { Finding::Quiet };
        }
        carrier.stall.set();
        let (history, progress) = stand_in.unwrap_or((&mut self.own, &carrier.progress));
        let activity = history.activity(progress, rivals, now);
        if !sched.has_roaming.load(Relaxed) {
            return Finding::Quiet;
        }
        match activity {
            Activity::Blocked => self.rescue(sched, named, now),
            Activity::Computing(time) if time >= LONG_RUN || may_keep_waiting(sched, carrier) => {
                self.batch = 1;
                if self.crew.has_room(&sched.spares, named, now) {
                    self.send(sched, Task::Relieve, now);
                }
                Finding::Busy
            }
            Activity::Computing(_) | Activity::Unclear => Finding::Busy,
            Activity::Suspect => Finding::Pressing,
        }
    }

    /// Replaces a blocked worker, which is the spare `named` or else the carrier's own OS thread.
    fn rescue(&mut self, sched: &Arc<Sched>, named: Option<usize>, now: Deadline) -> Finding {
        let carrier = &sched.carriers[self.index];
        let queued = carrier.roaming_load() + sched.injected();
        let wanted = self.crew.room_for(&sched.spares, named, queued, now).min(self.batch);
        if !self.send(sched, Task::Rescue, now) {
            return Finding::Busy;
        }
        named.inspect(|&number| self.crew.remove(number));
        let _sent = (1..wanted).all(|_| self.send(sched, Task::Help, now));
        self.batch = (2 * self.batch).min(Crew::SIZE);
        if queued > 0 { Finding::Pressing } else { Finding::Busy }
    }

    fn send(&mut self, sched: &Arc<Sched>, task: Task, now: Deadline) -> bool {
        self.crew.add(now, || spare::send(sched, self.index, task, now))
    }
}

/// Whether a thread is ready on the carrier, or could be made so by a timer or a socket there.
fn may_keep_waiting(sched: &Sched, carrier: &Carrier) -> bool {
    carrier.has_queued(Lines::ROAMING)
        || sched.has_injected()
        || carrier.timers.may_be_due(Deadline::after(LONG_RUN))
        || carrier.poller.has_sources()
}
