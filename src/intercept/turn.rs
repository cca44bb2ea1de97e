//! Calls that can only be kept from blocking by making sure that their file is ready.
//!
//! `O_NONBLOCK` would do it, but other processes share that flag. So roaming threads take turns to
//! look and then call, and none takes what another has seen. Somebody else still can. The call
//! then blocks its carrier, as it would without interception, and its result is the same.

use std::os::fd::RawFd;

use super::Reply;
use super::descriptor::{File, readiness};
use crate::sched::netpoll::Direction;
use crate::sys::StaticLock;

/// The files on which a call is being made. There is at most one for each carrier.
static TAKEN: StaticLock<Vec<Key>> = StaticLock::new(Vec::new());

type Key = ((u64, u64), Direction);

/// Makes `call` if it will not wait, and otherwise says `EAGAIN`.
pub(super) fn if_ready(
    fd: RawFd,
    file: File,
    direction: Direction,
    call: impl FnOnce() -> Reply,
) -> Reply {
    let attempt = || if readiness(fd, direction) == 0 { Err(libc::EAGAIN) } else { call() };
    take(file, direction, attempt).unwrap_or(Err(libc::EAGAIN))
}

/// Runs `look_and_call`, which must not park, unless another thread has the turn.
pub(super) fn take<R>(
    file: File,
    direction: Direction,
    look_and_call: impl FnOnce() -> R,
) -> Option<R> {
    let key: Key = (file.identity, direction);
    let mut taken = TAKEN.lock();
    if taken.contains(&key) {
        return None;
    }
    taken.push(key);
    drop(taken);
    let result: R = look_and_call();
    TAKEN.lock().retain(|other| *other != key);
    Some(result)
}
