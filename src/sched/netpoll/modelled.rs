//! What loom has in place of `epoll.rs`: a bell and an alarm, and no descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::time::Duration;

use loom::sync::{Condvar, Mutex};
use nix::errno::Errno;

use crate::sys::{self, Deadline};

pub(super) const BELL: u64 = u64::MAX;
pub(super) const ALARM: u64 = u64::MAX - 1;

/// The clock jumps to an alarm that is this near. A later one never rings, so that it cannot hide
/// a lost wake-up.
const NEAR: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(super) enum Control {
    Add,
    Modify,
    Delete,
}

#[derive(Default)]
struct Pending {
    bell: bool,
    alarm: Option<Deadline>,
}

#[derive(Default)]
pub(super) struct Epoll {
    pending: Mutex<Pending>,
    rung: Condvar,
}

impl Epoll {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self::default())
    }

    pub(super) fn control(&self, _: Control, _: RawFd, _: u32, _: u64) -> io::Result<()> {
        Err(explain("a model has no descriptors", Errno::EPERM))
    }

    pub(super) fn wait(&self, events: &mut [libc::epoll_event], block: bool) -> usize {
        let mut pending = self.pending.lock().unwrap();
        let is_near = |alarm: &mut Deadline| alarm.since(Deadline::now()) < NEAR;
        events[0].u64 = loop {
            if std::mem::take(&mut pending.bell) {
                break BELL;
            } else if !block {
                return 0;
            } else if let Some(alarm) = pending.alarm.take_if(is_near) {
                sys::advance_clock(alarm);
                break ALARM;
            }
            pending = self.rung.wait(pending).unwrap();
        };
        1
    }

    pub(super) fn ring(&self) {
        self.pending.lock().unwrap().bell = true;
        self.rung.notify_one();
    }

    pub(super) fn set_alarm(&self, deadline: Deadline) {
        self.pending.lock().unwrap().alarm = Some(deadline);
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        unreachable!("only a spare asks, and a model has none")
    }
}

pub(crate) fn explain(what: &str, errno: Errno) -> io::Error {
    io::Error::other(format!("{what}: {errno}"))
}
