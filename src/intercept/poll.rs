//! `poll`, `select`, `epoll_wait` and their kin. The kernel's call, with no time to wait, gives
//! every answer. Parking only says when to ask it again.

use std::ffi::{c_int, c_long};
use std::os::fd::RawFd;
use std::time::Duration;
use std::{io, mem, ptr};

use libc::{POLLERR, POLLHUP, POLLIN, POLLOUT, POLLPRI};
use libc::{epoll_event, fd_set, nfds_t, pollfd, sigset_t, timespec, timeval};

use super::epoll::Readable;
use super::{memory, sleep};
use crate::io::call::{COST, Call, Retry, Stop, Target};
use crate::io::file::status;
use crate::io::oneshot;
use crate::io::scratch::Scratch;
use crate::sched::wait::{Blocker, Cancel, OnSignal, Wait, give_way};
use crate::sys::Deadline;
use crate::sys::kernel::{self, Reply};

const ZERO: timespec = timespec { tv_sec: 0, tv_nsec: 0 };

/// The deadline of a call that takes milliseconds. `None` leaves the call to libc.
pub(super) fn in_millis(timeout: c_int) -> Option<Deadline> {
    match u64::try_from(timeout) {
        Ok(0) => None,
        Ok(milliseconds) => Some(Deadline::after(Duration::from_millis(milliseconds))),
        Err(_) => Some(Deadline::NEVER),
    }
}

/// The same for one that takes a pointer, where null means never.
pub(super) fn in_nanos(time: *const timespec) -> Option<Deadline> {
    if time.is_null() {
        return Some(Deadline::NEVER);
    }
    // SAFETY: any bits make a time.
    sleep::deadline(&unsafe { memory::read(time) }?, false).filter(|&it| it != Deadline::PAST)
}

/// Makes `call` with the signal mask `mask`, unless that is null. A mask that unblocks a signal is
/// left to libc: the caller waits for that signal, and only an OS thread hears the process's.
pub(super) fn masked(mask: *const sigset_t, call: impl FnOnce() -> Option<Reply>) -> Option<Reply> {
    if mask.is_null() {
        return call();
    }
    // SAFETY: any bits make a set, of which the kernel has only the first word.
    unsafe {
        let (wanted, mut before) = (memory::read(mask.cast::<u64>())?, mem::zeroed::<sigset_t>());
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut before);
        let blocked = (&raw const before).cast::<u64>().read();
        if wanted == blocked {
            return call();
        } else if blocked & !wanted != 0 {
            return None;
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, mask, ptr::null_mut());
        let reply = call();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        reply
    }
}

/// The kernel restarts none of these calls after a handler.
fn limits(call: &'static str, end: Deadline) -> Wait<'static> {
    Wait::new(Blocker::Other(call)).until(end).on_signal(OnSignal::End)
}

/// Repeats `look` until it says something other than zero, or the time is up.
fn until_found<T: Target>(target: T, mut look: impl FnMut() -> Reply) -> Reply {
    give_way(COST);
    let reply = Call::new(target).run(|_| match look() {
        // The signal may have been meant for any thread, so it counts as having come before the call.
        Ok(0) | Err(libc::EINTR) => Err(Retry::OnEvent),
        reply => Ok(reply),
    });
    reply.unwrap_or_else(|stop| match stop {
        Stop::Cancelled(Cancel::TimedOut) => Ok(0),
        stop => Err(stop.errno()),
    })
}

/// # Safety
/// The arguments are valid for `poll`.
pub(super) unsafe fn poll(entries: *mut pollfd, count: nfds_t, end: Deadline) -> Option<Reply> {
    let count = count as usize;
    // SAFETY: this is used only after the kernel has read them all, and found no fault.
    let entry = move |index| unsafe { entries.add(index).read_unaligned() };
    let wanted = (0..count).map(entry).map(|entry| (entry.fd, entry.events));
    Some(until_found(AnyOf::new(wanted, limits("poll", end)), || {
        let mut zero = ZERO;
        // SAFETY: the caller's promise, and there is no signal mask.
        unsafe { kernel::call(libc::SYS_ppoll, [entries as usize, count, &raw mut zero as usize]) }
    }))
}

/// The kernel empties the sets that it finds nothing in, so it is given copies.
///
/// # Safety
/// The arguments are valid for `pselect`.
pub(super) unsafe fn pselect(count: c_int, sets: [*mut fd_set; 3], end: Deadline) -> Option<Reply> {
    let (count, sets) = (usize::try_from(count).ok()?, sets.map(<*mut fd_set>::cast::<u64>));
    let words = count.div_ceil(64);
    // SAFETY: any bits make a word. The slices are last used before the sets are written to.
    let given =
        sets.map(|set| unsafe { memory::slice(set, if set.is_null() { 0 } else { words }) });
    let given = [given[0]?, given[1]?, given[2]?];
    let word = |set: usize, index: usize| given[set].get(index).copied().unwrap_or(0);
    let scratch = Scratch::new();
    // The sets as they were given, and then as the kernel leaves them.
    let mut all = scratch.collect((0..6 * words).map(|at| word(at / words % 3, at % words)))?;
    let (asked, found) = all.split_at_mut(3 * words);
    let asked = &*asked;

    let wanted = (0..count).filter_map(|fd| {
        let has = |set: usize, flag| flag * (asked[set * words + fd / 64] >> (fd % 64) & 1) as i16;
        Some((fd as RawFd, has(0, POLLIN) | has(1, POLLOUT) | has(2, POLLPRI)))
            .filter(|it| it.1 != 0)
    });
    let reply = until_found(AnyOf::new(wanted, limits("select", end)), || {
        found.copy_from_slice(asked);
        let (start, mut zero) = (found.as_mut_ptr() as usize, ZERO);
        let [read, write, except] = [0, 1, 2].map(|set| start + set * words * size_of::<u64>());
        // SAFETY: each set has room for `count` descriptors, and there is no signal mask.
        unsafe {
            kernel::call(libc::SYS_pselect6, [count, read, write, except, &raw mut zero as usize])
        }
    });
    // A set may be shorter than `count` says, if the process has no such descriptors.
    for at in (0..3 * words).filter(|&at| reply.is_ok() && found[at] != asked[at]) {
        // SAFETY: the word had a bit set, so its set is not null, and the kernel would write it.
        unsafe { *sets[at / words].add(at % words) = found[at] };
    }
    Some(reply)
}

/// # Safety
/// The arguments are valid for `select`.
pub(super) unsafe fn select(
    count: c_int,
    sets: [*mut fd_set; 3],
    time: *mut timeval,
) -> Option<Reply> {
    // SAFETY: the caller's promise, and any bits make a time.
    unsafe {
        if time.is_null() {
            return pselect(count, sets, Deadline::NEVER);
        }
        let timeval { tv_sec, tv_usec } = memory::read(time)?;
        let end = in_nanos(&timespec { tv_sec, tv_nsec: tv_usec.checked_mul(1000)? })?;
        let reply = pselect(count, sets, end)?;
        if end != Deadline::NEVER {
            let left = end.since(Deadline::now());
            *time = timeval { tv_sec: left.as_secs() as _, tv_usec: left.subsec_micros().into() };
        }
        Some(reply)
    }
}

/// # Safety
/// `number` is that of `epoll_pwait` or `epoll_pwait2`, and the other arguments are valid for it.
pub(super) unsafe fn epoll_wait(
    number: c_long,
    epoll: RawFd,
    events: *mut epoll_event,
    room: c_int,
    end: Deadline,
) -> Option<Reply> {
    let zero = ZERO;
    let no_time = if number == libc::SYS_epoll_pwait { 0 } else { &raw const zero as usize };
    Some(until_found(Readable(epoll, limits("epoll_wait", end)), || {
        // SAFETY: the caller's promise, and there is no signal mask.
        unsafe { kernel::call(number, [epoll as usize, events as usize, room as usize, no_time]) }
    }))
}

/// A wait for any of some descriptors, each with the flags of `poll` that it is to have.
struct AnyOf<I> {
    wanted: I,
    limits: Wait<'static>,
    /// The flags of the events that ended the last wait.
    reported: i16,
}

impl<I> AnyOf<I> {
    fn new(wanted: I, limits: Wait<'static>) -> Self {
        Self { wanted, limits, reported: 0 }
    }
}

impl<I: Iterator<Item = (RawFd, i16)> + Clone> Target for AnyOf<I> {
    fn limits(&self) -> io::Result<Wait<'static>> {
        Ok(self.limits)
    }

    fn wait(&mut self, wait: &Wait<'_>) -> Option<Result<(), Stop>> {
        let wanted = self.wanted.clone().filter(|&(fd, _)| fd >= 0);
        // Such files as `/proc/mounts` report a change once, and epoll's own look would use that up.
        let is_file = |fd| status(fd).is_some_and(|it| it.st_mode & libc::S_IFMT == libc::S_IFREG);
        // epoll always reports an error or a hang-up, and `select` may have no use for them.
        if mem::take(&mut self.reported) & (POLLERR | POLLHUP) != 0
            || wanted.clone().any(|(fd, flags)| flags & POLLPRI != 0 && is_file(fd))
        {
            return None;
        }
        oneshot::wait_for_any(wanted, wait, &mut self.reported)
    }
}
