//! Warnings. A logger is the user's code: it may wait, panic, or want a lock that the thread in
//! question holds. So the logger is called from an OS thread that has nothing else to do.

use std::collections::VecDeque;
use std::mem;
use std::panic;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use log::LevelFilter;

use super::{Backoff, Mutex, thread, write_stderr};

/// How many warnings may wait for a slow logger. Later ones are dropped.
const BACKLOG: usize = 1024;

/// How long the warner waits for the logger, so that a program that exits next still gets the line.
const PATIENCE: Duration = Duration::from_millis(100);

/// The logger has once taken longer, perhaps for a lock of the warner's. Nobody waits for it again.
static IS_SLOW: AtomicBool = AtomicBool::new(false);

/// The warnings that wait for the reporting thread, or `None` while there is no such thread.
static PENDING: Mutex<Option<VecDeque<String>>> = Mutex::new(None);

/// Whether the program has set a logger.
pub(crate) fn has_logger() -> bool {
    log::max_level() != LevelFilter::Off
}

/// Sends `line` to the logger. It goes to stderr if there is none, or if no thread can start.
pub(crate) fn warn(line: String) {
    let mut pending = PENDING.lock();
    match &mut *pending {
        Some(lines) if lines.len() < BACKLOG => lines.push_back(line),
        Some(_) => {}
        None if has_logger() && thread::spawn_bare(c"parkway-report", report).is_ok() => {
            *pending = Some([line].into());
            drop(pending);
            let (start, mut backoff) = (Instant::now(), Backoff::default());
            while PENDING.lock().is_some() && !IS_SLOW.load(Relaxed) {
                IS_SLOW.fetch_or(start.elapsed() > PATIENCE, Relaxed);
                backoff.snooze();
            }
        }
        None => {
            drop(pending);
            write_stderr(&format!("parkway: {line}\n"));
        }
    }
}

fn report() {
    let next = || {
        let mut pending = PENDING.lock();
        pending.as_mut()?.pop_front().or_else(|| pending.take().and(None))
    };
    while let Some(line) = next() {
        // The panic hook has reported a panic, and dropping its payload could raise another.
        mem::forget(panic::catch_unwind(|| log::warn!(target: "parkway", "{line}")));
    }
}
