//! `poll`. The kernel's gives every answer; the wait only says when to ask it again.

use std::ffi::c_int;
use std::time::Duration;
use std::{io, slice};

use libc::{nfds_t, pollfd};

use super::Reply;
use super::descriptor::{File, poll_now};
use crate::io::call::{COST, Call, Retry, Stop, Target};
use crate::io::oneshot::{self, Waiter};
use crate::sched::wait::{Blocker, Wait, give_way};
use crate::sys::Deadline;

/// # Safety
/// The arguments are valid for `poll`.
pub(super) unsafe fn poll(entries: *mut pollfd, count: nfds_t, timeout: c_int) -> Option<Reply> {
    let deadline = match u64::try_from(timeout) {
        Ok(0) => return None,
        Ok(milliseconds) => Deadline::after(Duration::from_millis(milliseconds)),
        Err(_) => Deadline::NEVER,
    };
    give_way(COST);
    let wait = Wait::new(Blocker::Other("poll")).until(deadline);
    let reply = Call::new(AnyOf(&[], wait)).run(|call| {
        call.target.0 = &[];
        // SAFETY: the caller's promise.
        match unsafe { poll_now(entries, count as usize) } {
            Ok(0) if count == 0 => {}
            // SAFETY: the kernel has just read them all, and the next attempt lets go of them.
            Ok(0) => call.target.0 = unsafe { slice::from_raw_parts(entries, count as usize) },
            reply => return Ok(reply),
        }
        Err(Retry::OnEvent)
    });
    // Only the deadline can stop the call.
    Some(reply.unwrap_or(Ok(0)))
}

/// A wait for an event that one of the entries asks for, and the limits of that wait.
pub(super) struct AnyOf<'a>(pub(super) &'a [pollfd], pub(super) Wait<'static>);

impl Target for AnyOf<'_> {
    fn limits(&self) -> io::Result<Wait<'static>> {
        Ok(self.1)
    }

    fn wait(&mut self, wait: &Wait<'_>) -> Option<Result<(), Stop>> {
        let entries = || self.0.iter().filter(|entry| entry.fd >= 0);
        // Such files as `/proc/mounts` report a change once, and epoll's own look would use that up.
        if entries().any(|it| it.events & libc::POLLPRI != 0 && File::of(it.fd).is_none()) {
            return None;
        }
        let waiters = entries().map(|entry| Waiter::new(entry.fd, entry.events));
        oneshot::wait(&mut waiters.collect::<Vec<_>>(), wait)
    }
}
