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
use super::scratch::Scratch;
use super::table::Table;
use crate::driver::{Event, Mmap, OneShot, Poller};
use crate::runtime::with_poller;
use crate::sched::wait::{Cancel, Locked, Signal, Wait, WaitQueue, WaitSet};

/// Each number has a queue to itself, so that no wait reads an unrelated waiter's cold stack. The
/// memory is mapped, because the waiter may be an allocator that writes to a pipe.
static QUEUES: Table<Queue, Mmap> = Table::new();

struct Queue {
    waiters: WaitQueue<(), Waiter>,
    /// The flags that the waiters want between them. Written under the lock, as each one joins.
    interest: AtomicU32,
}

/// One thread's wait for one descriptor.
struct Waiter {
    fd: RawFd,
    interest: u32,
    /// The address of the poller that it relies on.
    poller: usize,
    /// The flags of the event that woke it.
    reported: i16,
}

impl Waiter {
    /// `interest` has the flags of `poll`, to which epoll gives the same numbers.
    fn new(fd: RawFd, interest: i16) -> Self {
        Self { fd, interest: interest.cast_unsigned().into(), poller: 0, reported: 0 }
    }
}

/// Waits until `fd` has one of the flags of `poll` in `interest`, and puts those of the event in
/// `reported`. `None` if the kernel will not watch it.
#[inline]
pub(crate) fn wait(
    fd: RawFd,
    interest: i16,
    wait: &Wait<'_>,
    reported: &mut i16,
) -> Option<Result<(), Stop>> {
    let mut waiter = Waiter::new(fd, interest);
    let woken = with_one_shot(|poller, one_shot, signal| {
        let (queue, locked) = Queue::lock_for(&mut waiter, poller)?;
        let arm_and_wait = || queue.arm(one_shot, fd).map(|()| signal.wait(wait));
        locked.enqueue(0, &mut waiter, signal, arm_and_wait).0
    });
    *reported = waiter.reported;
    woken
}

/// The same for any of several descriptors, each with its interest.
pub(crate) fn wait_for_any(
    wanted: impl Iterator<Item = (RawFd, i16)> + Clone,
    wait: &Wait<'_>,
    reported: &mut i16,
) -> Option<Result<(), Stop>> {
    let (for_waiters, for_places) = (Scratch::new(), Scratch::new());
    let mut waiters = for_waiters.collect(wanted.map(|(fd, flags)| Waiter::new(fd, flags)))?;
    let woken = with_one_shot(|poller, one_shot, signal| {
        let woken = WaitSet::with_in(signal, waiters.len(), &for_places, |set| {
            for waiter in &mut waiters {
                let (fd, (queue, locked)) = (waiter.fd, Queue::lock_for(waiter, poller)?);
                set.add(locked, 0, waiter);
                queue.arm(one_shot, fd)?;
            }
            Ok(signal.wait(wait))
        });
        woken.unwrap_or(Err(Errno::ENOMEM))
    });
    *reported = waiters.iter().fold(0, |all, waiter| all | waiter.reported);
    woken
}

#[inline]
fn with_one_shot(
    wait: impl FnOnce(&Poller, &OneShot, &Signal) -> nix::Result<Result<(), Cancel>>,
) -> Option<Result<(), Stop>> {
    let poller = with_poller(Arc::clone).ok()?;
    let woken = poller
        .with_one_shot(deliver, |one_shot| Signal::with(|signal| wait(&poller, one_shot, signal)));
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
