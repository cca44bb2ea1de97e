//! Waiting on descriptors that the runtime does not own.
//!
//! Such a descriptor may be closed and its number reused at any time, so nothing about it is
//! remembered here. Each wait arms a one-shot entry, which the kernel files under the open file as
//! well as the number. The entries are in an epoll instance of their own, inside the poller's, so
//! that one left behind never collides with a [`Source`](super::Source)'s.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nix::sys::epoll::{Epoll, EpollCreateFlags};

use crate::sched::wait::{Locked, WaitQueue};
use crate::sys::{Critical, kernel};

/// Lines are made this many at a time, in at most this many pages. Below the square of it each
/// descriptor has a line to itself, so that no wait reads a stranger's cold stack.
const PAGE: usize = 1024;

type Page = Box<[WaitQueue<(), Guest>]>;

/// What a waiter lends to its line.
pub(crate) struct Guest {
    pub(crate) fd: RawFd,
    pub(crate) interest: u32,
    /// The flags of the event that woke it.
    pub(crate) reported: u32,
}

pub(crate) struct Annex {
    epoll: Epoll,
    pages: Box<[OnceLock<Page>]>,
    visits: AtomicUsize,
}

impl Annex {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            pages: (0..PAGE).map(|_| OnceLock::new()).collect(),
            visits: AtomicUsize::new(0),
        })
    }

    pub(super) fn fd(&self) -> RawFd {
        self.epoll.0.as_raw_fd()
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.visits.load(Relaxed) != 0
    }

    /// Calls `wait`, which must not unwind. A busy carrier keeps polling meanwhile.
    #[inline]
    pub(crate) fn visit<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.visits.fetch_add(1, Relaxed);
        let result: R = wait();
        self.visits.fetch_sub(1, Relaxed);
        result
    }

    /// Asks for one event when the descriptor is ready, as it may be already. Returns the line for
    /// `guest` to join, or `None` if the kernel will not watch it.
    pub(crate) fn arm(&self, guest: &Guest) -> Option<Locked<'_, (), Guest>> {
        let mut line = self.line(guest.fd);
        let others = line.messages(0).filter(|other| other.fd == guest.fd);
        let events = others.fold(guest.interest, |events, other| events | other.interest);
        let event =
            libc::epoll_event { events: events | libc::EPOLLONESHOT as u32, u64: guest.fd as u64 };
        let control = |operation: i32| {
            let (epoll, event) = (self.fd() as usize, &raw const event as usize);
            let arguments = [epoll, operation as usize, guest.fd as usize, event, 0, 0];
            // SAFETY: the kernel only reads `event`.
            unsafe { kernel::syscall(libc::SYS_epoll_ctl, arguments) == 0 }
        };
        (control(libc::EPOLL_CTL_MOD) || control(libc::EPOLL_CTL_ADD)).then_some(line)
    }

    /// Takes every pending event. Each has spent its entry, so all who shared that are woken.
    pub(super) fn drain(&self, room: &mut [libc::epoll_event]) {
        loop {
            let arguments = [self.fd() as usize, room.as_mut_ptr() as usize, room.len(), 0, 0, 0];
            // SAFETY: the kernel writes at most `room.len()` events, and there is no signal mask.
            let count = unsafe { kernel::syscall(libc::SYS_epoll_pwait, arguments) };
            let count = usize::try_from(count).unwrap_or(0);
            for event in &room[..count] {
                let fd = event.u64 as RawFd;
                self.line(fd).notify_where(0, usize::MAX, |guest| {
                    if guest.fd == fd {
                        guest.reported = event.events;
                    }
                    guest.fd == fd
                });
            }
            if count < room.len() {
                return;
            }
        }
    }

    fn line(&self, fd: RawFd) -> Locked<'_, (), Guest> {
        let make = || (0..PAGE).map(|_| WaitQueue::new(())).collect();
        let page = Critical::during(|| self.pages[fd as usize / PAGE % PAGE].get_or_init(make));
        page[fd as usize % PAGE].lock()
    }
}
