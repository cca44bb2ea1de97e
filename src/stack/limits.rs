//! Keeps stacks from using up the process's address space. Past that limit even `malloc` fails, and
//! then the threads that exist could not go on.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, io};

use super::{Class, os};

/// The share of each limit that stacks leave to the rest of the process.
pub(super) const HEADROOM_DIVISOR: usize = 16;
/// What glibc reserves for each heap that it gives an OS thread. Stacks leave no more than one.
const HEAP_SIZE: usize = 64 << 20;
/// With less room than this, a few carriers' caches could hold all of it.
const AMPLE: usize = 512 << 20;

static SCARCE: AtomicBool = AtomicBool::new(false);
static LIMITED: AtomicBool = AtomicBool::new(false);

/// Whether the pools have ever seen a limit. Carriers then cache little.
pub(super) fn is_limited() -> bool {
    LIMITED.load(Relaxed)
}

/// Whether the pools were near a limit when one last tried to grow. Carriers then cache nothing, so
/// that what one thread gives back is there for the next spawn, wherever that is.
#[inline]
pub(super) fn is_scarce() -> bool {
    SCARCE.load(Relaxed)
}

pub(super) fn set_scarce(scarce: bool) {
    if is_scarce() != scarce {
        SCARCE.store(scarce, Relaxed);
        LIMITED.store(true, Relaxed);
    }
}

/// The limit on the address space or on data, if there is one.
fn limit_on(resource: c_int) -> Option<usize> {
    let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call only writes `limits`.
    unsafe { libc::getrlimit(resource as _, &mut limits) };
    // Linux takes a data limit of zero for none.
    (![0, libc::RLIM_INFINITY].contains(&limits.rlim_cur)).then_some(limits.rlim_cur as usize)
}

/// Fails if `bytes` more would leave the process too little below `ulimit -v` or `ulimit -d`.
/// Otherwise it says whether there would be ample room still.
pub(super) fn check_address_space(bytes: usize) -> io::Result<bool> {
    let mut is_ample = true;
    // With each limit, the field of `statm` that counts the pages which it applies to.
    for (resource, field) in [(libc::RLIMIT_AS, 0), (libc::RLIMIT_DATA, 5)] {
        let Some(limit) = limit_on(resource as _) else { continue };
        LIMITED.store(true, Relaxed);
        let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages = statm.split(' ').nth(field).and_then(|pages| pages.parse::<usize>().ok());
        let headroom = (limit / HEADROOM_DIVISOR).min(HEAP_SIZE);
        let needed = pages.unwrap_or(0) * os::page_size() + bytes + headroom;
        let room = limit.checked_sub(needed).ok_or(io::Error::from_raw_os_error(libc::ENOMEM))?;
        is_ample &= room >= AMPLE;
    }
    Ok(is_ample)
}

/// Keeps glibc's heaps to a quarter of `ulimit -v`, unless the user has set their number. Call it
/// before starting OS threads: each would reserve a heap, and four fill a limit of 300 MiB.
pub(crate) fn bound_heaps() {
    #[cfg(target_env = "gnu")]
    if let Some(limit) = limit_on(libc::RLIMIT_AS as _) {
        use std::env::{var, var_os};
        let is_set = var_os("MALLOC_ARENA_MAX").is_some()
            || var("GLIBC_TUNABLES").is_ok_and(|tunables| tunables.contains("arena_max"));
        // The first heap reserves nothing.
        let heaps = 1 + limit / 4 / HEAP_SIZE;
        // SAFETY: neither call has a precondition. glibc's own bound is eight heaps a processor.
        unsafe {
            if !is_set && heaps < 8 * libc::sysconf(libc::_SC_NPROCESSORS_ONLN).max(1) as usize {
                libc::mallopt(libc::M_ARENA_MAX, heaps as c_int);
            }
        }
    }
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
