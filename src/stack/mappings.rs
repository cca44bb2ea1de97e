//! Keeps `mprotect` guards from using up `vm.max_map_count`, past which even `malloc` fails.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::time::{Duration, Instant};

use super::Lock;

/// The share of the limit that stacks leave to the rest of the process.
const HEADROOM_DIVISOR: usize = 16;
/// Counting takes milliseconds near the limit, so a refusal stands for this long.
const REFUSAL_STANDS: Duration = Duration::from_secs(1);

struct Budget {
    /// How many mappings may be made before the process's are counted again.
    allowance: usize,
    refused: Option<Instant>,
}

static BUDGET: Lock<Budget> = Lock::new(Budget { allowance: 0, refused: None });

fn limit() -> Option<usize> {
    fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok()
}

/// How many more mappings stacks may have, if `/proc` can tell.
fn room() -> Option<usize> {
    let limit: usize = limit()?;
    let mut maps = BufReader::new(File::open("/proc/self/maps").ok()?);
    let mut count = 0;
    while maps.skip_until(b'\n').ok()? > 0 {
        count += 1;
    }
    Some((limit - limit / HEADROOM_DIVISOR).saturating_sub(count))
}

/// Asks leave to make `count` mappings.
pub(super) fn claim(count: usize) -> io::Result<()> {
    let refused: Option<Instant> = {
        let mut budget = BUDGET.lock();
        if budget.allowance >= count {
            budget.allowance -= count;
            return Ok(());
        }
        budget.refused
    };
    if refused.is_some_and(|when| when.elapsed() < REFUSAL_STANDS) {
        return Err(exhausted());
    }
    // Without `/proc`, the kernel's own refusal is the only check.
    let Some(room) = room() else { return Ok(()) };
    let left: Option<usize> = room.checked_sub(count);
    // Only half, since the rest of the process makes mappings meanwhile.
    *BUDGET.lock() =
        Budget { allowance: left.unwrap_or(0) / 2, refused: left.is_none().then(Instant::now) };
    left.map(drop).ok_or_else(exhausted)
}

/// Notes that stacks have been unmapped, so that the next claim is not refused unseen.
pub(super) fn freed() {
    BUDGET.lock().refused = None;
}

pub(super) fn exhausted() -> io::Error {
    let limit: String = limit().map(|limit| format!(" ({limit})")).unwrap_or_default();
    let message = format!(
        "cannot guard another stack: the process is near its limit of memory mappings, \
         vm.max_map_count{limit}, and each stack takes two; raise it with sysctl, or use Linux 6.13 \
         or later, whose guard regions take none"
    );
    io::Error::new(io::ErrorKind::OutOfMemory, message)
}
