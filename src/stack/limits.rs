//! Keeps stacks from using up the process's address space. Past that limit even `malloc` fails, and
//! then the threads that exist could not go on.

use std::{fs, io};

use super::{Class, os};

/// The share of each limit that stacks leave to the rest of the process.
pub(super) const HEADROOM_DIVISOR: usize = 16;
/// Of address space they leave no more than this, which is one of glibc's heaps.
const MAX_HEADROOM: usize = 64 << 20;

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
