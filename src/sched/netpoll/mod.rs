//! Turns epoll events into wake-ups. There is one poller for each carrier, so a socket that becomes
//! ready for the carrier that polled it costs no further system call or hand-off.
//!
//! A poller carries no data and runs no thread's code. A [`Source`] is the other half: what is
//! known of one descriptor, and who waits for it.

#[cfg(feature = "intercept")]
pub(crate) mod annex;
#[cfg_attr(all(test, parkway_loom), path = "modelled.rs")]
mod epoll;
mod slab;
mod source;
#[cfg(all(test, not(parkway_loom)))]
mod tests;

use std::io;
use std::os::fd::{AsFd, RawFd};
use std::sync::Arc;

use crate::sys::atomic::Ordering::{Relaxed, SeqCst};
use crate::sys::atomic::{AtomicBool, AtomicU32, AtomicU64};
use crate::sys::{Deadline, Lock};
pub(crate) use epoll::explain;
use epoll::{ALARM, BELL, Control, Epoll};
use slab::{Slab, Token};
pub(crate) use source::{Direction, Edge, Source};

/// The most events that one poll takes. The rest wait in the kernel, in order.
const BATCH: usize = 256;

/// A blocking poll is in the kernel, or about to be.
const ASLEEP: u32 = 1;
/// The present blocking poll, or else the next, must return.
const WOKEN: u32 = 2;

/// An epoll instance and the sources that it watches.
pub(crate) struct Poller {
    /// `None` once closed. Each user holds a reference for the length of its system call, so a
    /// descriptor's number is never reused under it.
    epoll: Lock<Option<Arc<Epoll>>>,
    sources: Lock<Slab<Arc<Source>>>,
    has_sources: AtomicBool,
    /// [`ASLEEP`] and [`WOKEN`].
    sleep: AtomicU32,
    /// The deadline for which an alarm event is still to come.
    alarm: AtomicU64,
    #[cfg(feature = "intercept")]
    annex: std::sync::OnceLock<annex::Annex>,
}

/// Room for the events of one poll.
pub(crate) struct Events {
    raw: Box<[libc::epoll_event]>,
    ready: Vec<(Arc<Source>, u32)>,
}

impl Events {
    pub(crate) fn new() -> Self {
        let raw = vec![libc::epoll_event { events: 0, u64: 0 }; BATCH].into();
        Self { raw, ready: Vec::with_capacity(BATCH) }
    }
}

impl Poller {
    /// Takes three descriptors.
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            epoll: Lock::new(Some(Arc::new(Epoll::new()?))),
            sources: Lock::new(Slab::new()),
            has_sources: AtomicBool::new(false),
            sleep: AtomicU32::new(0),
            alarm: AtomicU64::new(Deadline::NEVER.0),
            #[cfg(feature = "intercept")]
            annex: std::sync::OnceLock::new(),
        }))
    }

    /// Makes the present blocking poll return, or else the next. Only the former costs a system
    /// call.
    pub(crate) fn wake(&self) {
        // Pairs with the swap that ends a blocking poll, which then sees what the caller wrote.
        if self.sleep.fetch_or(WOKEN, SeqCst) == ASLEEP
            && let Some(epoll) = self.epoll()
        {
            epoll.ring();
        }
    }

    #[inline]
    pub(crate) fn has_sources(&self) -> bool {
        #[cfg(feature = "intercept")]
        if self.annex.get().is_some_and(annex::Annex::is_in_use) {
            return true;
        }
        self.has_sources.load(Relaxed)
    }

    /// Takes one more descriptor at the first call.
    #[cfg(feature = "intercept")]
    #[inline]
    pub(crate) fn annex(&self) -> io::Result<&annex::Annex> {
        if let Some(annex) = self.annex.get() {
            return Ok(annex);
        }
        // The loser of a race closes its own, which takes that out of this instance again.
        let annex = annex::Annex::new()?;
        self.control(Control::Add, annex.fd(), libc::EPOLLIN as u32, Token(epoll::ANNEX))?;
        Ok(crate::sys::Critical::during(|| self.annex.get_or_init(|| annex)))
    }

    /// A descriptor that is readable while events are pending, or `None` once closed.
    pub(crate) fn as_fd(&self) -> Option<impl AsFd + use<>> {
        self.epoll()
    }

    /// Waits for an event, a [`wake`](Self::wake) or `until`, and wakes the waiters of each event.
    /// Returns whether any source had one. It may return early.
    ///
    /// Only one OS thread, the owner, may block here. Others may poll with [`Deadline::PAST`].
    pub(crate) fn poll(&self, events: &mut Events, until: Deadline) -> bool {
        let Some(epoll) = self.epoll() else { return false };
        let count = if until == Deadline::PAST {
            epoll.wait(&mut events.raw, false)
        } else {
            self.sleep(&epoll, &mut events.raw, until)
        };
        if count == 0 {
            return false;
        }

        let mut roused = false;
        let sources = self.sources.lock();
        // With many sockets little is in the cache, and the atomics below would make each miss wait
        // for the one before.
        events.raw[..count]
            .iter()
            .filter_map(|event| sources.get(Token(event.u64)))
            .for_each(Source::warm);
        for event in &events.raw[..count] {
            match event.u64 {
                BELL => roused = true,
                ALARM => {
                    self.alarm.store(Deadline::NEVER.0, SeqCst);
                    roused = true;
                }
                token => {
                    if let Some(source) = sources.get(Token(token)) {
                        source.warm_waiter();
                        events.ready.push((Arc::clone(source), event.events));
                    }
                }
            }
        }
        // Waking a thread can call a user's scheduler, so no lock may be held.
        drop(sources);

        // If the owner is asleep then this is another thread, and it has taken an event that was
        // meant to rouse the owner. Pairs with `sleep`: either the owner sees that the alarm is
        // spent, or this sees it asleep.
        if roused && self.sleep.load(SeqCst) & ASLEEP != 0 {
            epoll.ring();
        }

        let any = !events.ready.is_empty();
        events.ready.drain(..).for_each(|(source, flags)| source.notify(flags));
        #[cfg(feature = "intercept")]
        if events.raw[..count].iter().any(|event| event.u64 == epoll::ANNEX)
            && let Some(annex) = self.annex.get()
        {
            annex.drain(&mut events.raw);
            return true;
        }
        any
    }

    fn sleep(&self, epoll: &Epoll, events: &mut [libc::epoll_event], until: Deadline) -> usize {
        let block = self.sleep.compare_exchange(0, ASLEEP, SeqCst, SeqCst).is_ok();
        // An earlier alarm is left alone. Timeouts mostly move later, and one early return costs
        // less than setting the timer for each of them.
        if block && until.0 < self.alarm.load(SeqCst) {
            self.alarm.store(until.0, SeqCst);
            epoll.set_alarm(until);
        }
        let count = epoll.wait(events, block);
        self.sleep.swap(0, SeqCst);
        count
    }

    /// Closes the descriptors. Sources that were watched here wake their waiters, which then
    /// register wherever they now run.
    pub(crate) fn close(&self) {
        let epoll = self.epoll.lock().take();
        drop(epoll);
        let sources = self.sources.lock().take_all();
        self.has_sources.store(false, Relaxed);
        sources.iter().for_each(|source| source.evict(self));
    }

    fn epoll(&self) -> Option<Arc<Epoll>> {
        self.epoll.lock().clone()
    }

    /// Starts to watch `fd`. If it is ready already, that is reported as an event.
    fn add(&self, source: &Arc<Source>, fd: RawFd, interest: u32) -> io::Result<Token> {
        let token = {
            let mut sources = self.sources.lock();
            self.has_sources.store(true, Relaxed);
            sources.insert(Arc::clone(source))
        };
        // The slot comes first: a `close` that this call does not notice will find it.
        self.control(Control::Add, fd, interest, token).inspect_err(|_| self.release(token))?;
        Ok(token)
    }

    /// Stops watching `fd`. Events that are in flight no longer match the token, and are dropped.
    fn remove(&self, fd: RawFd, token: Token) {
        // This fails only if the poller or the descriptor is closed, which has the same effect.
        let _ = self.control(Control::Delete, fd, 0, token);
        self.release(token);
    }

    fn control(&self, control: Control, fd: RawFd, interest: u32, token: Token) -> io::Result<()> {
        let epoll = self.epoll().ok_or_else(|| io::Error::other("the runtime has shut down"))?;
        epoll.control(control, fd, interest, token.0)
    }

    fn release(&self, token: Token) {
        let mut sources = self.sources.lock();
        sources.remove(token);
        self.has_sources.store(!sources.is_empty(), Relaxed);
    }
}
