//! Keeps stacks from using up the process's mappings or address space. Past either limit even
//! `malloc` fails, and then the threads that exist could not go on.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::time::{Duration, Instant};

use super::{Class, os};
use crate::sys::StaticLock;

/// The share of each limit that stacks leave to the rest of the process.
const HEADROOM_DIVISOR: usize = 16;
/// Of address space they leave no more than this, which is one of glibc's heaps.
const MAX_HEADROOM: usize = 64 << 20;
/// Counting mappings takes milliseconds near the limit, so a refusal stands for this long.
const REFUSAL_STANDS: Duration = Duration::from_secs(1);

struct Budget {
    /// How many mappings may be made before the process's are counted again.
    allowance: usize,
    refused: Option<Instant>,
}

static BUDGET: StaticLock<Budget> = StaticLock::new(Budget { allowance: 0, refused: None });

fn max_map_count() -> Option<usize> {
    fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok()
}

/// How many more mappings stacks may have, if `/proc` can tell.
fn room() -> Option<usize> {
    let limit = max_map_count()?;
    let mut maps = BufReader::new(File::open("/proc/self/maps").ok()?);
    let mut count = 0;
    while maps.skip_until(b'\n').ok()? > 0 {
        count += 1;
    }
    Some((limit - limit / HEADROOM_DIVISOR).saturating_sub(count))
}

/// Asks leave to make `count` mappings.
pub(super) fn claim_mappings(count: usize) -> io::Result<()> {
    let refused = {
        let mut budget = BUDGET.lock();
        if budget.allowance >= count {
            budget.allowance -= count;
            return Ok(());
        }
        budget.refused
    };
    if refused.is_some_and(|when| when.elapsed() < REFUSAL_STANDS) {
        return Err(no_mappings());
    }
    // Without `/proc`, the kernel's own refusal is the only check.
    let Some(room) = room() else { return Ok(()) };
    let left = room.checked_sub(count);
    // Only half, since the rest of the process makes mappings meanwhile.
    let refused = (room < 2).then(Instant::now);
    *BUDGET.lock() = Budget { allowance: left.unwrap_or(room) / 2, refused };
    left.map(drop).ok_or_else(no_mappings)
}

/// Notes that stacks have been unmapped, so that the next claim is not refused unseen.
pub(super) fn mappings_freed() {
    BUDGET.lock().refused = None;
}

/// Notes that the kernel has refused a mapping which the count allowed, as where `/proc` is missing
/// or emulated. A smaller claim would only take the last few.
pub(super) fn mapping_refused() -> io::Error {
    let refused = Some(Instant::now());
    *BUDGET.lock() = Budget { allowance: 0, refused };
    no_mappings()
}

fn no_mappings() -> io::Error {
    let limit = max_map_count().map(|limit| format!(" ({limit})")).unwrap_or_default();
    let message = format!(
        "cannot guard another stack: the process is near its limit of memory mappings, \
         vm.max_map_count{limit}, and each stack takes two; raise it with sysctl, or use Linux 6.13 \
         or later, whose guard regions take none unless memory is locked"
    );
    io::Error::new(io::ErrorKind::OutOfMemory, message)
}

/// Fails if `bytes` more would leave the process too little below `ulimit -v` or `ulimit -d`.
pub(super) fn check_address_space(bytes: usize) -> io::Result<()> {
    // With each limit, the field of `statm` that counts the pages which it applies to.
    for (resource, field) in [(libc::RLIMIT_AS, 0), (libc::RLIMIT_DATA, 5)] {
        let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call only writes `limits`.
        unsafe { libc::getrlimit(resource, &mut limits) };
        let limit = match limits.rlim_cur {
            // Linux takes a data limit of zero for none.
            0 | libc::RLIM_INFINITY => continue,
            limit => limit as usize,
        };
        let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages = statm.split(' ').nth(field).and_then(|pages| pages.parse::<usize>().ok());
        let headroom = (limit / HEADROOM_DIVISOR).min(MAX_HEADROOM);
        if pages.is_some_and(|pages| pages * os::page_size() + bytes + headroom > limit) {
            return Err(io::Error::from_raw_os_error(libc::ENOMEM));
        }
    }
    Ok(())
}

pub(super) fn no_memory(class: Class, error: io::Error) -> io::Error {
    let message = format!(
        "cannot map a stack of {} KiB: {error}; the limits that apply are the address space \
         (ulimit -v and -d), vm.overcommit_memory, vm.max_map_count and, after mlockall, ulimit -l",
        class.size() >> 10
    );
    // This is how `mmap` reports the limit on locked memory.
    let locked = error.raw_os_error() == Some(libc::EAGAIN);
    io::Error::new(if locked { io::ErrorKind::OutOfMemory } else { error.kind() }, message)
}
