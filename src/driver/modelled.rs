//! What loom has in place of `epoll.rs`: a waker and a timer, and no descriptors.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::time::Duration;

use loom::sync::{Condvar, Mutex};

use super::poller::{Event, TIMER, WAKER};
use crate::sys::{self, Deadline};

/// The clock jumps to a timer that is this near. A later one never expires, so that it cannot hide
/// a lost wake-up.
const NEAR: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Pending {
    wake: bool,
    timer: Option<Deadline>,
}

#[derive(Default)]
pub(super) struct Epoll {
    pending: Mutex<Pending>,
    woken: Condvar,
}

impl Epoll {
    pub(super) fn new() -> nix::Result<Self> {
        Ok(Self::default())
    }

    pub(super) fn control(&self, _: i32, _: RawFd, _: Event) -> nix::Result<()> {
        Err(nix::Error::EPERM)
    }

    pub(super) fn wait(&self, events: &mut [Event], block: bool) -> usize {
        let mut pending = self.pending.lock().unwrap();
        let is_near = |timer: &mut Deadline| timer.since(Deadline::now()) < NEAR;
        events[0].u64 = loop {
            if std::mem::take(&mut pending.wake) {
                break WAKER;
            } else if !block {
                return 0;
            } else if let Some(timer) = pending.timer.take_if(is_near) {
                sys::advance_clock(timer);
                break TIMER;
            }
            pending = self.woken.wait(pending).unwrap();
        };
        1
    }

    pub(super) fn wake(&self) {
        self.pending.lock().unwrap().wake = true;
        self.woken.notify_one();
    }

    pub(super) fn set_timer(&self, deadline: Deadline) {
        self.pending.lock().unwrap().timer = Some(deadline);
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        unreachable!("a model has no descriptors")
    }
}
