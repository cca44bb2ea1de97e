//! `poll`. The kernel's gives every answer; the wait only says when to ask it again.

use std::ffi::c_int;
use std::slice;
use std::time::Duration;

use libc::{nfds_t, pollfd};

use super::Reply;
use super::descriptor::{COST, File, poll_now, with_annex};
use super::sleep::Pauses;
use crate::sched::netpoll::annex::{Annex, Guest};
use crate::sched::wait::{Blocker, Cancel, Roster, Signal, Wait, give_way};
use crate::sys::Deadline;

/// # Safety
/// The arguments are valid for `poll`.
pub(super) unsafe fn poll(entries: *mut pollfd, count: nfds_t, timeout: c_int) -> Option<Reply> {
    let deadline: Deadline = match u64::try_from(timeout) {
        Ok(0) => return None,
        Ok(milliseconds) => Deadline::after(Duration::from_millis(milliseconds)),
        Err(_) => Deadline::NEVER,
    };
    let (wait, mut pauses) = (Wait::new(Blocker::Other("poll")).until(deadline), Pauses::new());
    give_way(COST);
    loop {
        // SAFETY: the caller's promise.
        match unsafe { poll_now(entries, count as usize) } {
            Ok(0) if Deadline::now() < deadline => {}
            reply => return Some(reply),
        }
        let entries: &[pollfd] = match count {
            0 => &[],
            // SAFETY: the kernel has just read them all.
            _ => unsafe { slice::from_raw_parts(entries, count as usize) },
        };
        // The next round finds out whether the time is up.
        let _ = with_annex(|annex| wait_for_any(annex, entries, &wait))
            .unwrap_or_else(|| pauses.take(&wait));
    }
}

fn is_other_file(fd: c_int) -> bool {
    fd >= 0 && File::of(fd).is_none()
}

/// `None` if one of them cannot be watched.
fn wait_for_any(annex: &Annex, entries: &[pollfd], wait: &Wait<'_>) -> Option<Result<(), Cancel>> {
    // Such files as `/proc/mounts` report a change once, and epoll's own look would use that up.
    if entries.iter().any(|entry| entry.events & libc::POLLPRI != 0 && is_other_file(entry.fd)) {
        return None;
    }
    let guest = |entry: &pollfd| Guest {
        fd: entry.fd,
        // epoll gives each flag the number that `poll` does.
        interest: entry.events.cast_unsigned().into(),
        reported: 0,
    };
    let mut guests: Vec<Guest> = entries.iter().filter(|entry| entry.fd >= 0).map(guest).collect();
    Signal::with(|signal| {
        Roster::with(signal, guests.len(), |roster| {
            for guest in &mut guests {
                roster.add(annex.arm(guest)?, 0, guest);
            }
            Some(signal.wait(wait))
        })
    })
}
