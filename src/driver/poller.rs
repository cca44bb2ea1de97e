//! The poller: an idle carrier blocks in it until a descriptor has an event, a deadline passes or
//! another thread wakes it. Each carrier has its own, so a socket that becomes ready for the
//! carrier that polled it costs no further system call or hand-off.

use std::io;
use std::os::fd::{AsFd, RawFd};
use std::sync::{Arc, OnceLock, Weak};

use nix::errno::Errno;

use super::epoll::Epoll;
use crate::sys::atomic::Ordering::{Relaxed, SeqCst};
use crate::sys::atomic::{AtomicU32, AtomicU64};
use crate::sys::{Deadline, Lock};

/// The tokens of the poller's own descriptors. Their low half is no descriptor's number.
pub(super) const WAKER: u64 = u64::MAX;
pub(super) const TIMER: u64 = u64::MAX - 1;
pub(super) const ONE_SHOT: u64 = u64::MAX - 2;

/// A blocking poll is in the kernel, or about to be.
const ASLEEP: u32 = 1;
/// The present blocking poll, or else the next, must return.
const WOKEN: u32 = 2;

/// The flags that the kernel reports, and in `u64` the token that the descriptor was added with.
pub(crate) type Event = libc::epoll_event;

/// Room for the events of one poll. Any more wait in the kernel, in order.
pub(crate) struct Events([Event; 256]);

impl Events {
    pub(crate) fn new() -> Self {
        Self([Event { events: 0, u64: 0 }; _])
    }
}

pub(crate) struct Poller {
    /// Keeps the descriptors open until [`close`](Self::close).
    open: Lock<Option<Arc<Epoll>>>,
    /// Upgraded for the length of each system call, so that no descriptor is closed under one. It
    /// also keeps the allocation, so the last user closes the descriptors but frees no memory.
    epoll: Weak<Epoll>,
    /// Receives the events of the descriptors that were [added](Self::add).
    handler: OnceLock<fn(&[Event])>,
    /// How many descriptors are added, and how many one-shot waits are under way.
    pub(super) sources: AtomicU32,
    /// [`ASLEEP`] and [`WOKEN`].
    sleep: AtomicU32,
    /// The deadline for which an event of the timer is still to come.
    timer: AtomicU64,
    #[cfg(feature = "intercept")]
    pub(super) one_shot: OnceLock<super::oneshot::OneShot>,
}

impl Poller {
    /// Takes three descriptors.
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        let epoll = Arc::new(Epoll::new().map_err(|e| explain("cannot create a poller", e))?);
        Ok(Arc::new(Self {
            epoll: Arc::downgrade(&epoll),
            open: Lock::new(Some(epoll)),
            handler: OnceLock::new(),
            sources: AtomicU32::new(0),
            sleep: AtomicU32::new(0),
            timer: AtomicU64::new(Deadline::NEVER.0),
            #[cfg(feature = "intercept")]
            one_shot: OnceLock::new(),
        }))
    }

    /// Waits for an event, a [`wake`](Self::wake) or `until`, and passes the events to their
    /// handler on the calling OS thread. Returns whether there were any. It may return early.
    ///
    /// Any OS thread may block here, but only one at a time. Meanwhile others may poll with
    /// [`Deadline::PAST`], which neither blocks nor uses up a wake.
    pub(crate) fn poll(&self, Events(events): &mut Events, until: Deadline) -> bool {
        let Some(epoll) = self.epoll.upgrade() else { return false };
        let count = match until {
            Deadline::PAST => epoll.wait(events, false),
            _ => self.sleep(&epoll, events, until),
        };
        let (mut ready, mut ends_sleep, mut has_one_shots) = (0, false, false);
        for index in 0..count {
            match events[index].u64 {
                WAKER => ends_sleep = true,
                TIMER => {
                    self.timer.store(Deadline::NEVER.0, SeqCst);
                    ends_sleep = true;
                }
                ONE_SHOT => has_one_shots = true,
                _ => (events[ready], ready) = (events[index], ready + 1),
            }
        }
        // If another OS thread is asleep here, this one has taken an event that was meant for it.
        // Pairs with `sleep`: either the sleeper sees that the timer is spent, or this sees it.
        if ends_sleep && self.sleep.load(SeqCst) & ASLEEP != 0 {
            epoll.wake();
        }
        if let Some(handler) = self.handler.get().filter(|_| ready > 0) {
            handler(&events[..ready]);
        }
        #[cfg(feature = "intercept")]
        if has_one_shots {
            self.deliver_one_shots(events);
        }
        ready > 0 || has_one_shots
    }

    fn sleep(&self, epoll: &Epoll, events: &mut [Event], until: Deadline) -> usize {
        let block = self.sleep.compare_exchange(0, ASLEEP, SeqCst, SeqCst).is_ok();
        // An earlier expiry is left alone. Timeouts mostly move later, and one early return costs
        // less than setting the timer for each of them.
        if block && until.0 < self.timer.load(SeqCst) {
            self.timer.store(until.0, SeqCst);
            epoll.set_timer(until);
        }
        let count = epoll.wait(events, block);
        self.sleep.swap(0, SeqCst);
        count
    }

    /// Makes the present blocking poll return, or else the next. Only the former costs a system
    /// call.
    pub(crate) fn wake(&self) {
        // Pairs with the swap that ends a blocking poll, which then sees what the caller wrote.
        if self.sleep.fetch_or(WOKEN, SeqCst) == ASLEEP
            && let Some(epoll) = self.epoll.upgrade()
        {
            epoll.wake();
        }
    }

    /// Whether a poll could find an event for anybody.
    #[inline]
    pub(crate) fn has_sources(&self) -> bool {
        self.sources() != 0
    }

    /// How many descriptors it watches.
    #[inline]
    pub(crate) fn sources(&self) -> u32 {
        self.sources.load(Relaxed)
    }

    /// A descriptor that is readable while events are pending, or `None` once closed.
    pub(crate) fn as_fd(&self) -> Option<impl AsFd + use<>> {
        self.epoll.upgrade()
    }

    /// Closes the three descriptors. No thread may still be waiting for an event from here.
    pub(crate) fn close(&self) {
        // Taken first, so that they close after the lock is released.
        let epoll = self.open.lock().take();
        drop(epoll);
    }

    /// Starts to report the edges of `fd` to `handler`, which must be the same at every call. If
    /// the descriptor is ready already, that counts as an edge.
    pub(crate) fn add(&self, fd: RawFd, wanted: Event, handler: fn(&[Event])) -> nix::Result<()> {
        self.handler.get_or_init(|| handler);
        self.control(libc::EPOLL_CTL_ADD, fd, wanted)?;
        self.sources.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Changes what [`add`](Self::add) asked for. This too reports what is ready already.
    pub(crate) fn modify(&self, fd: RawFd, wanted: Event) -> nix::Result<()> {
        self.control(libc::EPOLL_CTL_MOD, fd, wanted)
    }

    /// Undoes [`add`](Self::add). An event that a poll has just taken may still be delivered.
    pub(crate) fn remove(&self, fd: RawFd) {
        // This fails only if the poller or the descriptor is closed, which has the same effect.
        let _ = self.control(libc::EPOLL_CTL_DEL, fd, Event { events: 0, u64: 0 });
        self.sources.fetch_sub(1, Relaxed);
    }

    pub(super) fn control(&self, op: i32, fd: RawFd, wanted: Event) -> nix::Result<()> {
        self.epoll.upgrade().ok_or(Errno::ESHUTDOWN)?.control(op, fd, wanted)
    }
}

/// An error of epoll's that tells the user what to do about it.
pub(crate) fn explain(what: &str, errno: Errno) -> io::Error {
    let hint = match errno {
        Errno::EMFILE => "; raise the descriptor limit (RLIMIT_NOFILE, `ulimit -n`)",
        Errno::ENFILE => "; raise the system's descriptor limit (fs.file-max)",
        Errno::ENOSPC => "; raise fs.epoll.max_user_watches",
        Errno::EPERM => "; epoll does not support it, so use it inside `parkway::blocking`",
        Errno::ESHUTDOWN => "; the runtime has shut down",
        _ => "",
    };
    let cause = io::Error::from(errno);
    io::Error::new(cause.kind(), format!("{what}: {cause}{hint}"))
}

#[cfg(all(test, parkway_loom))]
mod loom_tests {
    use super::*;
    use crate::sys::{model, os_thread};

    /// A lost wake leaves the sleeper blocked, which loom reports as a deadlock.
    #[test]
    fn a_poll_that_does_not_block_never_swallows_a_wake() {
        model(|| {
            let poller = Poller::new().unwrap();
            let polls = [Deadline::NEVER, Deadline::PAST].map(|until| {
                let poller = poller.clone();
                os_thread(move || poller.poll(&mut Events::new(), until))
            });
            poller.wake();
            polls.into_iter().for_each(|poll| assert!(!poll.join().unwrap()));
        });
    }
}
