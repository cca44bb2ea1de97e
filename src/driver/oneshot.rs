//! One-shot entries, for descriptors that may be closed without the poller being told.
//!
//! They are in a second epoll instance, nested in the poller's, so that an entry which is left
//! behind never collides with one that [`Poller::add`] makes for the same descriptor.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLLIN, EPOLLONESHOT};
use nix::sys::epoll::{Epoll, EpollCreateFlags};

use super::epoll::{control, wait};
use super::poller::{Event, ONE_SHOT, Poller};
use crate::sys::Critical;

/// Receives an event whose token is the descriptor's number.
type Handler = fn(&Poller, Event);

pub(crate) struct OneShot {
    epoll: Epoll,
    handler: Handler,
}

impl OneShot {
    /// Asks for one event when `fd` is ready, as it may be already, in place of any earlier request.
    pub(crate) fn arm(&self, fd: RawFd, interest: u32) -> nix::Result<()> {
        let wanted = Event { events: interest | EPOLLONESHOT as u32, u64: fd as u64 };
        control(&self.epoll, EPOLL_CTL_MOD, fd, wanted)
            .or_else(|_| control(&self.epoll, EPOLL_CTL_ADD, fd, wanted))
    }
}

impl Poller {
    /// Calls `wait`, which must not unwind, and counts it as a source meanwhile. The first call
    /// takes one more descriptor, and `handler` must be the same at every call.
    #[inline]
    pub(crate) fn with_one_shot<R>(
        &self,
        handler: Handler,
        wait: impl FnOnce(&OneShot) -> nix::Result<R>,
    ) -> nix::Result<R> {
        let one_shot = self.one_shot.get().map_or_else(|| self.nest(handler), Ok)?;
        self.sources.fetch_add(1, Relaxed);
        let result = wait(one_shot);
        self.sources.fetch_sub(1, Relaxed);
        result
    }

    #[cold]
    fn nest(&self, handler: Handler) -> nix::Result<&OneShot> {
        // The loser of a race closes its instance, which takes that out of the poller's again.
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let wanted = Event { events: EPOLLIN as u32, u64: ONE_SHOT };
        self.control(EPOLL_CTL_ADD, epoll.0.as_raw_fd(), wanted)?;
        Ok(Critical::during(|| self.one_shot.get_or_init(|| OneShot { epoll, handler })))
    }

    /// Takes every pending event, because the outer instance reports only new ones.
    pub(super) fn deliver_one_shots(&self, room: &mut [Event]) {
        let Some(OneShot { epoll, handler }) = self.one_shot.get() else { return };
        let mut count = room.len();
        while count == room.len() {
            count = wait(epoll, room, false);
            room[..count].iter().for_each(|&event| handler(self, event));
        }
    }
}
