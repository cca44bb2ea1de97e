//! Calls that can only be kept from blocking by making sure that their file is ready.
//!
//! `O_NONBLOCK` would do it, but other processes share that flag. So roaming threads take turns to
//! look and then call, and none takes what another has seen. Somebody else still can. The call
//! then blocks its carrier, as it would without interception, and its result is the same.

use std::os::fd::RawFd;

use super::Reply;
use super::descriptor::{File, readiness};
use crate::poller::Direction;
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
    let key: Key = (file.identity, direction);
    let mut taken = TAKEN.lock();
    if taken.contains(&key) {
        return Err(libc::EAGAIN);
    }
    taken.push(key);
    drop(taken);
    let reply: Reply = if readiness(fd, direction) == 0 { Err(libc::EAGAIN) } else { call() };
    TAKEN.lock().retain(|other| *other != key);
    reply
}
