//! The monitor: the one place that notices that a carrier has stalled, as Go's `sysmon` does.
//!
//! It looks at each carrier once a tick. One that is awake and has not switched since the last look
//! is flagged as stalled, which balancing and the watchdog read too. What the kernel says of its OS
//! thread, or of the spare that already works for it, then decides whether a spare is sent.
//!
//! | That OS thread is | A spare is sent |
//! |---|---|
//! | blocked, or parked while pinned | at once |
//! | computing | after [`LONG_RUN`] of CPU time, unless the carrier has a spare that can run |
//! | preempted | never: another OS thread would only add to the kernel's queue |
//!
//! When every carrier is asleep the monitor stops ticking, until a worker rouses it. Once it runs it
//! never calls the global allocator, whose lock a stalled thread may be holding.

use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{mem, str};

use nix::time::ClockId;

use super::carrier::Progress;
use super::inbox::Lines;
use super::{Carrier, Sched, spare};
use crate::sys::Deadline;

const TICK: Duration = Duration::from_millis(1);

/// The tick while there has been no roaming thread, and so no use for a spare.
const SLOW_TICK: Duration = Duration::from_millis(4);

/// The tick just after a spare has been sent to a queue of threads, which may well block it too.
const QUICK_TICK: Duration = Duration::from_micros(200);
const QUICK_TICKS: u32 = 3;

/// How many quiet ticks come before the monitor goes dormant. Rousing it costs a system call.
const QUIET_TICKS: u32 = 8;

/// Go preempts a goroutine after as long.
const LONG_RUN: Duration = Duration::from_millis(10);

/// Without `/proc`, an OS thread counts as blocked once it has had no CPU time for this long.
const LONG_WAIT: Duration = Duration::from_millis(10);

/// Returns the body of the monitor's OS thread, which ends when the scheduler has stopped.
pub(crate) fn prepare(sched: Arc<Sched>) -> impl FnOnce() + Send {
    let mut histories = vec![[History::NEW; 2]; sched.carriers.len()];
    move || {
        let (mut quick_ticks, mut quiet_ticks) = (0_u32, 0);
        while !sched.has_stopped() {
            let now = Deadline::now();
            (quick_ticks, quiet_ticks) = (quick_ticks.saturating_sub(1), quiet_ticks + 1);
            for (index, histories) in histories.iter_mut().enumerate() {
                let carrier = &sched.carriers[index];
                let finding = look(&sched, index, histories, now);
                if finding == Finding::NeedsSpare && spare::send(&sched, index, now) {
                    histories[1] = History::NEW;
                    if carrier.has_queued(Lines::ROAMING) {
                        quick_ticks = QUICK_TICKS;
                    }
                }
                if finding != Finding::Quiet {
                    quiet_ticks = 0;
                }
            }
            let all_quiet = || sched.carriers.iter().all(|carrier| is_quiet(&sched, carrier));
            if quiet_ticks >= QUIET_TICKS && sched.monitor.go_dormant_if(all_quiet) {
                quiet_ticks = 0;
                sched.monitor.wait(Deadline::NEVER);
            } else {
                let tick = if sched.has_roaming.load(Relaxed) { TICK } else { SLOW_TICK };
                let next = Deadline::after(if quick_ticks > 0 { QUICK_TICK } else { tick });
                while sched.monitor.wait(next) && !sched.has_stopped() {}
            }
        }
        sched.spares.dismiss();
    }
}

/// Whether nothing will happen on the carrier without a worker rousing the monitor.
fn is_quiet(sched: &Sched, carrier: &Carrier) -> bool {
    carrier.is_asleep() || carrier.stall.is_set() && !sched.has_roaming.load(Relaxed)
}

#[derive(PartialEq, Eq)]
enum Finding {
    Quiet,
    Busy,
    NeedsSpare,
}

/// `own` is the history of the carrier's OS thread, and `spare` that of its spare.
fn look(sched: &Sched, index: usize, [own, spare]: &mut [History; 2], now: Deadline) -> Finding {
    let carrier = &sched.carriers[index];
    if own.has_moved(&carrier.progress) {
        return Finding::Busy;
    }
    let stand_in = carrier.stall.spare().map(|number| &sched.spares.slots[number].progress);
    if carrier.is_asleep() {
        // The carrier may have fallen asleep just as it was flagged, and a spare just as a thread was
        // put in the ring.
        if carrier.stall.is_set() && (stand_in.is_none() || !carrier.ring.is_empty()) {
            carrier.poller.wake();
            return Finding::Busy;
        }
        let has_moved = stand_in.is_some_and(|progress| spare.has_moved(progress));
        return if has_moved { Finding::Busy } else { Finding::Quiet };
    }
    carrier.stall.set();
    carrier.progress.recalled.store(true, Relaxed);
    if !sched.has_roaming.load(Relaxed) {
        return Finding::Quiet;
    }
    let needs_spare = match stand_in {
        Some(progress) => spare.activity(progress, now) == Activity::Blocked,
        None => match own.activity(&carrier.progress, now) {
            Activity::Blocked => true,
            Activity::Computing => {
                sched.spares.working_for(index).all(|spare| is_blocked(spare) == Some(true))
            }
            Activity::Unclear => false,
        },
    };
    if needs_spare { Finding::NeedsSpare } else { Finding::Busy }
}

#[derive(PartialEq, Eq)]
enum Activity {
    /// It has switched, is preempted, or has not been still for long.
    Unclear,
    Computing,
    Blocked,
}

/// What earlier looks have shown of one worker.
#[derive(Clone, Copy)]
struct History {
    switches: Option<u64>,
    /// Its CPU time when it was first seen to stand still.
    cpu_at_first: Option<Duration>,
    /// Its CPU time at the last look, and since when that has been the same.
    cpu: (Duration, Deadline),
}

impl History {
    const NEW: Self =
        Self { switches: None, cpu_at_first: None, cpu: (Duration::MAX, Deadline::NEVER) };

    fn has_moved(&mut self, progress: &Progress) -> bool {
        let switches = Some(progress.switches.load(Relaxed));
        let moved = mem::replace(&mut self.switches, switches) != switches;
        self.cpu_at_first.take_if(|_| moved);
        moved
    }

    fn activity(&mut self, progress: &Progress, now: Deadline) -> Activity {
        let os_thread = progress.os_thread.load(Relaxed);
        if self.has_moved(progress) || os_thread == 0 {
            return Activity::Unclear;
        }
        progress.recalled.store(true, Relaxed);
        // The kernel's `MAKE_THREAD_CPUCLOCK(tid, CPUCLOCK_SCHED)`.
        let cpu =
            ClockId::from_raw(!os_thread << 3 | 6).now().map_or(Duration::ZERO, Duration::from);
        if cpu != self.cpu.0 {
            self.cpu = (cpu, now);
        }
        // At its base a worker also waits for the kernel, over page tables say, which no spare helps.
        let has_waited_long = now.since(self.cpu.1) >= LONG_WAIT;
        let is_mounted = progress.running().is_some();
        let blocked = is_blocked(progress)
            .map_or(has_waited_long, |is| is && (is_mounted || has_waited_long));
        if self.has_moved(progress) {
            Activity::Unclear
        } else if blocked {
            Activity::Blocked
        } else if is_mounted
            && cpu.saturating_sub(*self.cpu_at_first.get_or_insert(cpu)) >= LONG_RUN
        {
            Activity::Computing
        } else {
            Activity::Unclear
        }
    }
}

/// Whether the kernel has the worker's OS thread waiting for something other than a CPU.
fn is_blocked(progress: &Progress) -> Option<bool> {
    let (mut path, mut stat) = (Cursor::new([0; 40]), [0; 64]);
    write!(path, "/proc/self/task/{}/stat", progress.os_thread.load(Relaxed)).ok()?;
    let path = str::from_utf8(&path.get_ref()[..path.position() as usize]).ok()?;
    let length = File::open(path).ok()?.read(&mut stat).ok()?;
    // The state follows the name, which is in brackets and may hold anything.
    let name_end = stat[..length].iter().rposition(|&byte| byte == b')')?;
    Some(matches!(stat.get(name_end + 2)?, b'S' | b'D'))
}
