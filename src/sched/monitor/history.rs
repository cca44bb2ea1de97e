//! Telling whether a worker that stands still is blocked, computing or only preempted.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use super::TICK;
use crate::sched::carrier::Progress;
use crate::sys::{self, Deadline};

/// The CPU time that shows a worker to be computing, once it has stood still for a tick.
const SHORT_RUN: Duration = Duration::from_micros(150);

/// Without `/proc`, an OS thread counts as blocked once it has had no CPU time for this long, and as
/// long again for each other that it may be taking turns with.
const LONG_WAIT: Duration = Duration::from_millis(10);

#[derive(PartialEq, Eq)]
pub(super) enum Activity {
    /// It has switched, is preempted, or has not been still for long.
    Unclear,
    /// It has been still for a tick, and another look will tell why.
    Suspect,
    /// For at least this much CPU time.
    Computing(Duration),
    Blocked,
}

/// What earlier looks have shown of one worker.
pub(super) struct History {
    /// How often it has switched, and since when that has been the same.
    switches: (Option<u64>, Deadline),
    /// Its CPU time when it was first seen to stand still.
    cpu_at_first: Option<Duration>,
    /// Its CPU time at the last look, and since when that has been the same.
    cpu: (Duration, Deadline),
}

impl History {
    pub(super) const NEW: Self = Self {
        switches: (None, Deadline::NEVER),
        cpu_at_first: None,
        cpu: (Duration::MAX, Deadline::NEVER),
    };

    pub(super) fn has_moved(&mut self, progress: &Progress, now: Deadline) -> bool {
        let switches = Some(progress.switches.load(Relaxed));
        let moved = switches != self.switches.0;
        if moved {
            *self = Self { switches: (switches, now), ..Self::NEW };
        }
        moved
    }

    /// Whether it has been seen to compute since it last switched.
    pub(super) fn has_computed(&self) -> bool {
        self.cpu_at_first.is_some_and(|first| self.cpu.0.saturating_sub(first) >= SHORT_RUN)
    }

    /// Also recalls a worker that stands still. `rivals` is how many others are known to compute.
    pub(super) fn activity(&mut self, progress: &Progress, rivals: u32, now: Deadline) -> Activity {
        let os_thread = progress.os_thread.load(Relaxed);
        if self.has_moved(progress, now) || os_thread == 0 {
            return Activity::Unclear;
        }
        let cpu = sys::thread::cpu_time_of(os_thread);
        let is_first = self.cpu_at_first.is_none();
        if is_first {
            progress.cpu_when_still.store(cpu.as_nanos() as u64, Relaxed);
        }
        progress.recalled.store(true, Release);
        let run = cpu.saturating_sub(*self.cpu_at_first.get_or_insert(cpu));
        let has_run = cpu != self.cpu.0;
        if has_run {
            self.cpu = (cpu, now);
        }
        // At its base a worker also waits for the kernel, over page tables say, which no spare helps.
        let has_waited_long = now.since(self.cpu.1) >= LONG_WAIT * (1 + rivals);
        let is_mounted = progress.running().is_some();
        let blocked = !has_run
            && (is_mounted || has_waited_long)
            && is_blocked(os_thread).unwrap_or(has_waited_long);
        if self.has_moved(progress, now) {
            Activity::Unclear
        } else if blocked {
            Activity::Blocked
        } else if !is_mounted || now.since(self.switches.1) < TICK {
            Activity::Unclear
        } else if self.has_computed() {
            Activity::Computing(run)
        } else if is_first {
            Activity::Suspect
        } else {
            Activity::Unclear
        }
    }
}

/// Whether the kernel has an OS thread waiting for something other than a CPU. `None` without
/// `/proc`, or without a descriptor to read it through.
fn is_blocked(os_thread: i32) -> Option<bool> {
    let (mut path, mut stat) = ([0; 40], [0; 64]);
    write!(&mut path[..], "/proc/self/task/{os_thread}/stat").ok()?;
    let length = path.iter().position(|&byte| byte == 0)?;
    let mut file = File::open(str::from_utf8(&path[..length]).ok()?).ok()?;
    let length = file.read(&mut stat).ok()?;
    // The state follows the name, which is in brackets and may hold anything.
    let name_end = stat[..length].iter().rposition(|&byte| byte == b')')?;
    Some(matches!(stat.get(name_end + 2)?, b'S' | b'D'))
}
