//! Waiting on descriptors that the crate does not own.
//!
//! Such a descriptor may be closed and its number reused at any time, so nothing about it is
//! remembered between waits. Each wait joins the number's queue and then arms a one-shot entry with
//! its carrier's poller. The kernel files the entry under the open file as well as the number.

use std::os::fd::RawFd;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nix::errno::Errno;

use super::call::Stop;
use super::table::Table;
use crate::driver::{Event, Mmap, OneShot, Poller};
use crate::runtime::with_poller;
use crate::sched::wait::{Locked, Signal, Wait, WaitQueue, WaitSet};

/// Each number has a queue to itself, so that no wait reads an unrelated waiter's cold stack. The
/// memory is mapped, because the waiter may be an allocator that writes to a pipe.
static QUEUES: Table<Queue, Mmap> = Table::new();

struct Queue {
    waiters: WaitQueue<(), Waiter>,
    /// The flags that the waiters want between them. Written under the lock, as each one joins.
    interest: AtomicU32,
}

/// One thread's wait for one descriptor.
pub(crate) struct Waiter {
    fd: RawFd,
    interest: u32,
    /// The address of the poller that it relies on.
    poller: usize,
    /// The flags of the event that woke it.
    pub(crate) reported: i16,
}

impl Waiter {
    /// `interest` has the flags of `poll`, to which epoll gives the same numbers.
    pub(crate) fn new(fd: RawFd, interest: i16) -> Self {
        Self { fd, interest: interest.cast_unsigned().into(), poller: 0, reported: 0 }
    }
}

/// Waits for an event for any of `waiters`. `None` if the kernel will not watch one of them.
#[inline]
pub(crate) fn wait(waiters: &mut [Waiter], wait: &Wait<'_>) -> Option<Result<(), Stop>> {
    let poller = with_poller(Arc::clone).ok()?;
    let wait_with = |one_shot: &OneShot, signal: &Signal| match waiters {
        // One descriptor needs no allocation.
        [waiter] => {
            let (fd, (queue, locked)) = (waiter.fd, Queue::lock_for(waiter, &poller)?);
            let arm_and_wait = || queue.arm(one_shot, fd).map(|()| signal.wait(wait));
            locked.enqueue(0, waiter, signal, arm_and_wait).0
        }
        _ => WaitSet::with(signal, waiters.len(), |set| {
            for waiter in waiters {
                let (fd, (queue, locked)) = (waiter.fd, Queue::lock_for(waiter, &poller)?);
                set.add(locked, 0, waiter);
                queue.arm(one_shot, fd)?;
            }
            Ok(signal.wait(wait))
        }),
    };
    let woken = poller
        .with_one_shot(deliver, |one_shot| Signal::with(|signal| wait_with(one_shot, signal)));
    Some(woken.ok()?.map_err(Stop::Cancelled))
}

/// The event has spent the entry, so all who relied on that are woken, whatever they want.
fn deliver(poller: &Poller, event: Event) {
    let Some(queue) = QUEUES.get(event.u64 as RawFd) else { return };
    queue.waiters.lock().notify_where(0, usize::MAX, |waiter| {
        let relies_on_it = waiter.poller == ptr::from_ref(poller).addr();
        if relies_on_it {
            waiter.reported = event.events as i16;
        }
        relies_on_it
    });
}

impl Queue {
    /// Locks the queue that `waiter` is about to join, and adds its interest.
    fn lock_for<'a>(
        waiter: &mut Waiter,
        poller: &Poller,
    ) -> nix::Result<(&'a Self, Locked<'a, (), Waiter>)> {
        let queue = QUEUES.get_or_make(waiter.fd).ok_or(Errno::ENOMEM)?;
        waiter.poller = ptr::from_ref(poller).addr();
        let mut locked = queue.waiters.lock();
        let all = locked.messages(0).fold(waiter.interest, |all, other| all | other.interest);
        queue.interest.store(all, Relaxed);
        Ok((queue, locked))
    }

    /// No lock is held, so this call may replace that of a later waiter who wants more. The
    /// kernel's lock then orders that waiter's store before the second load, and this arms again.
    fn arm(&self, one_shot: &OneShot, fd: RawFd) -> nix::Result<()> {
        loop {
            let interest = self.interest.load(Relaxed);
            one_shot.arm(fd, interest)?;
            if self.interest.load(Relaxed) & !interest == 0 {
                return Ok(());
            }
        }
    }
}

impl Default for Queue {
    fn default() -> Self {
        Self { waiters: WaitQueue::new(()), interest: AtomicU32::new(0) }
    }
}
