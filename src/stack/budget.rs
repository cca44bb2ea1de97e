//! Shares out `vm.max_map_count` where a guard is made by `mprotect`, and so costs two mappings.
//!
//! Everything is counted in such pairs. The *budget* is what the rest of the process leaves of the
//! limit, less a sixteenth: about 30,000 on default settings.
//!
//! | Share of the budget | Goes to |
//! |---|---|
//! | the first third | fixed guards, which a switch need not think of |
//! | up to three quarters | [moving guards](super::guards), claimed or not |
//! | the rest | the program, and moving guards only while they are claimed |

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use super::limits::HEADROOM_DIVISOR;
use crate::sys::StaticLock;

/// The kernel's `DEFAULT_MAX_MAP_COUNT`, for where `/proc` cannot tell.
const DEFAULT_LIMIT: usize = 65_530;

/// The least room in which guards move. A claim cannot return an error, and nothing counts the
/// nested continuations that may make one, so with less than this a refused stack is the lesser evil.
const LEAST_TO_MOVE_IN: usize = 2048;

/// A count of the mappings stands for this many times as long as it took, up to a limit.
const COUNT_STANDS: u32 = 50;
const COUNT_STANDS_AT_MOST: Duration = Duration::from_secs(2);

/// The budget at the last count, with the [`OVERHEAD`] of that time added.
static ROOM: AtomicUsize = AtomicUsize::new(0);
static FIXED: AtomicUsize = AtomicUsize::new(0);
static MOVING: AtomicUsize = AtomicUsize::new(0);
/// How many [`Runner`]s there are, and what their own stacks take.
static RUNNERS: AtomicUsize = AtomicUsize::new(0);
static OVERHEAD: AtomicUsize = AtomicUsize::new(0);

/// The next count is due at this time, or when there are more fixed guards than this.
static COUNT_DUE: StaticLock<Option<(Instant, usize)>> = StaticLock::new(None);

/// Every switch reads it, so it has a cache line to itself.
#[repr(align(128))]
struct Flag(AtomicBool);

static GUARDS_MOVE: Flag = Flag(AtomicBool::new(false));

/// Whether any stack has had a moving guard. It is set before the first is put in a pool, so whoever
/// has been handed such a stack sees it, and it is never cleared.
#[inline(always)]
pub(crate) fn guards_move() -> bool {
    GUARDS_MOVE.0.load(Relaxed)
}

fn budget() -> usize {
    ROOM.load(Relaxed).saturating_sub(OVERHEAD.load(Relaxed))
}

/// What stacks and runners have now.
fn spent() -> usize {
    FIXED.load(Relaxed) + moving() + OVERHEAD.load(Relaxed)
}

pub(super) fn moving() -> usize {
    MOVING.load(Relaxed)
}

pub(super) fn placed_moving() {
    MOVING.fetch_add(1, Relaxed);
}

pub(super) fn removed_moving() {
    MOVING.fetch_sub(1, Relaxed);
}

/// Whether moving guards that are not claimed should go.
pub(super) fn is_overdrawn() -> bool {
    FIXED.load(Relaxed) + moving() >= budget() / 4 * 3
}

fn max_map_count() -> Option<usize> {
    fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok()
}

fn mappings() -> Option<usize> {
    let (mut maps, mut count) = (BufReader::new(File::open("/proc/self/maps").ok()?), 0);
    while maps.skip_until(b'\n').ok()? > 0 {
        count += 1;
    }
    Some(count)
}

/// Brings the budget up to date with the mappings that the rest of the process has made, unless the
/// last count still stands. It allocates, and takes milliseconds when there are many.
pub(super) fn recount() {
    let (start, fixed) = (Instant::now(), FIXED.load(Relaxed));
    if COUNT_DUE.lock().is_some_and(|(at, most_fixed)| start < at && fixed <= most_fixed) {
        return;
    }
    let limit = max_map_count().unwrap_or(DEFAULT_LIMIT);
    let others = mappings().map_or(0, |count| count.saturating_sub(2 * spent()));
    ROOM.store((limit - limit / HEADROOM_DIVISOR).saturating_sub(others) / 2, Relaxed);
    let stands = (start.elapsed() * COUNT_STANDS).min(COUNT_STANDS_AT_MOST);
    *COUNT_DUE.lock() = Some((Instant::now() + stands, 2 * fixed));
}

/// Notes that the kernel has refused a guard that the budget allowed: the count is out of date, or
/// `/proc` is missing or emulated.
pub(super) fn kernel_refused() {
    ROOM.fetch_min(spent(), Relaxed);
    *COUNT_DUE.lock() = Some((Instant::now() + COUNT_STANDS_AT_MOST, usize::MAX));
}

/// The share of the budget that some fixed guards have, until this is dropped.
#[derive(Default)]
pub(super) struct Fixed(usize);

impl Drop for Fixed {
    fn drop(&mut self) {
        if self.0 > 0 {
            FIXED.fetch_sub(self.0, Relaxed);
        }
    }
}

/// Decides how `count` more stacks are guarded: by fixed guards, or for `None` by moving ones.
pub(super) fn allot(count: usize) -> io::Result<Option<Fixed>> {
    let (budget, fixed, runners) = (budget(), FIXED.load(Relaxed), RUNNERS.load(Relaxed));
    // Once guards move, runners stop short of the budget by themselves, and may not take it from spawns.
    let claims = if guards_move() { moving().saturating_sub(runners) } else { runners };
    let can_move = fixed + claims.max(LEAST_TO_MOVE_IN) <= budget;
    let most_fixed = if can_move || guards_move() { budget / 3 } else { budget };
    if fixed + count <= most_fixed {
        FIXED.fetch_add(count, Relaxed);
        Ok(Some(Fixed(count)))
    } else if can_move {
        GUARDS_MOVE.0.store(true, Relaxed);
        Ok(None)
    } else {
        Err(no_mappings())
    }
}

/// An OS thread that runs stacks. The budget keeps a moving guard for it.
pub(super) struct Runner {
    overhead: usize,
}

impl Runner {
    /// `overhead` is how many guarded stacks the OS thread has of its own. It allocates nothing.
    pub(super) fn new(overhead: usize) -> io::Result<Self> {
        OVERHEAD.fetch_add(overhead, Relaxed);
        let (runner, others) = (Self { overhead }, RUNNERS.fetch_add(1, Relaxed));
        if guards_move() && FIXED.load(Relaxed) + others >= budget() {
            return Err(io::Error::from_raw_os_error(libc::ENOMEM));
        }
        Ok(runner)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        OVERHEAD.fetch_sub(self.overhead, Relaxed);
        RUNNERS.fetch_sub(1, Relaxed);
    }
}

pub(super) fn no_mappings() -> io::Error {
    let limit = max_map_count().map(|limit| format!(" ({limit})")).unwrap_or_default();
    let message = format!(
        "cannot guard another stack: the process is near its limit of memory mappings, \
         vm.max_map_count{limit}, and each guard takes two; raise it with sysctl, or use Linux 6.13 \
         or later, whose guard regions take none unless memory is locked"
    );
    io::Error::new(io::ErrorKind::OutOfMemory, message)
}
