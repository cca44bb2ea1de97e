//! A descriptor that the crate owns, with reads and writes that park as the kernel's would block.
//!
//! While only the crate can reach a socket, it knows the socket's modes and makes no system call to
//! learn them. A socket is *lent* once its descriptor has been shown to other code, or came from
//! there. Anything may then be set at any time, so each call that has to wait asks the kernel.

use std::io::{self, ErrorKind::WouldBlock};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, OnceLock};

use super::call::{COST, Call, Retry, Stop, Target};
use super::file::Identity;
use super::modes::Modes;
use super::socket_option::{self, is_unix_socket};
use super::source::{Direction, Source};
use super::turn::InTurn;
use crate::sched::wait::{Blocker, Wait, check_interrupt, give_way};
use crate::sys::{Deadline, fork};

/// A socket, a pipe or the like, of type `T`, on which threads can park.
pub(crate) struct Descriptor<T> {
    /// Declared first, so that it leaves the pollers before the descriptor closes.
    state: State,
    inner: T,
    /// Whether it is known to be a TCP socket. In any other a short read proves nothing: on a Unix
    /// stream, one also ends where descriptors or credentials were sent.
    is_tcp: bool,
}

/// The part of a [`Descriptor`] that is the same for every type.
struct State {
    fd: RawFd,
    source: &'static Source,
    /// The count of read edges before the last short read.
    drained: AtomicU64,
    /// Most sockets never change a mode and are never cloned, and so never have these.
    modes: OnceLock<Arc<Modes>>,
    /// Asked when a write first has to wait.
    is_unix_socket: OnceLock<bool>,
    /// Apart from the flag in the modes, so that lending does not allocate.
    is_lent: AtomicBool,
}

// No user's code runs while a source is locked, so a panic cannot leave one half changed.
impl UnwindSafe for State {}
impl RefUnwindSafe for State {}

impl Drop for State {
    fn drop(&mut self) {
        self.source.reset(self.fd);
    }
}

impl<T: AsFd> Descriptor<T> {
    /// Makes no system call: the descriptor is registered when a thread first waits for it.
    pub(crate) fn new(inner: T) -> Self {
        let (fd, drained) = (inner.as_fd().as_raw_fd(), AtomicU64::new(u64::MAX));
        let (modes, is_unix_socket) = (OnceLock::new(), OnceLock::new());
        let (source, is_lent) = (Source::of(fd), AtomicBool::new(false));
        let state = State { fd, source, drained, modes, is_unix_socket, is_lent };
        Self { state, inner, is_tcp: false }
    }

    pub(crate) fn tcp(inner: T) -> Self {
        Self { is_tcp: true, ..Self::new(inner) }
    }

    /// Takes over a socket that other code has had, and may have a duplicate of.
    pub(crate) fn adopt(socket: T) -> Self {
        let socket = Self::new(socket);
        socket.lend();
        socket
    }

    /// Wraps a duplicate of this descriptor, which shares its modes.
    pub(crate) fn try_clone(&self) -> io::Result<Self>
    where
        T: From<OwnedFd>,
    {
        let mut clone = Self::new(self.inner.as_fd().try_clone_to_owned()?.into());
        clone.state.modes = Arc::clone(self.modes()).into();
        // Pairs with the fence in `lend`: either that finds the modes, or this finds the flag.
        fence(SeqCst);
        if self.is_lent() {
            clone.lend();
        }
        Ok(Self { is_tcp: self.is_tcp, ..clone })
    }
}

impl<T> Descriptor<T> {
    #[inline]
    pub(crate) fn get(&self) -> &T {
        &self.inner
    }

    pub(crate) fn into_inner(self) -> T {
        self.inner
    }

    pub(crate) fn modes(&self) -> &Arc<Modes> {
        self.state.modes.get_or_init(Arc::default)
    }

    /// The socket, for code that may change anything about it.
    pub(crate) fn lend(&self) -> &T {
        if !self.state.is_lent.load(Acquire) {
            self.state.is_lent.store(true, Release);
            fence(SeqCst);
        }
        if let Some(modes) = self.state.modes.get().filter(|modes| !modes.is_lent.load(Acquire)) {
            modes.is_lent.store(true, Release);
        }
        &self.inner
    }

    pub(crate) fn is_lent(&self) -> bool {
        self.state.is_lent()
    }

    /// Gives the socket to other code, while its clones may stay.
    pub(crate) fn release(self) -> T {
        self.lend();
        self.inner
    }

    /// Repeats `attempt` until it does not say `WouldBlock`, or the modes forbid a longer wait.
    #[inline]
    pub(crate) fn call<R>(
        &self,
        direction: Direction,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.state.run(direction, Retry::OnEvent, None, |_, _| attempt(&self.inner))
    }

    /// Like [`call`](Self::call), for an attempt that says when to repeat it. With `turns`, only
    /// one of that file's waiters is woken at a time.
    pub(crate) fn retry<R>(
        &self,
        direction: Direction,
        turns: Option<Identity>,
        mut attempt: impl FnMut(&T) -> Result<io::Result<R>, Retry>,
    ) -> io::Result<R> {
        begin()?;
        let edge = NextEdge { state: &self.state, direction, deadline: None, seen: 0 };
        Call::new(InTurn::new(edge, turns)).run(|call| {
            call.target.inner.seen = self.state.source.edge(direction);
            attempt(&self.inner)
        })?
    }

    /// Like [`call`](Self::call), with `deadline` in place of the modes.
    pub(crate) fn call_until<R>(
        &self,
        direction: Direction,
        deadline: Deadline,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.state.run(direction, Retry::OnEvent, Some(deadline), |_, _| attempt(&self.inner))
    }

    /// Like [`call`](Self::call), for a write that waits for room at a Unix socket to which this
    /// one is not connected. The kernel has no event for that.
    pub(crate) fn call_with_pauses<R>(
        &self,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.state.run(Direction::Write, Retry::AfterPause, None, |_, _| attempt(&self.inner))
    }

    /// Reads up to `room` bytes from a stream. A TCP socket is empty after a read that gives fewer,
    /// so the next read waits before it tries, and a request costs two system calls, not three.
    /// That does not hold for a lent one: with kernel TLS a read stops at the end of a record.
    #[inline]
    pub(crate) fn read_stream(
        &self,
        room: usize,
        mut attempt: impl FnMut(&T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let State { source, drained, .. } = &self.state;
        self.state.run(Direction::Read, Retry::OnEvent, None, |edge, is_last| {
            let is_drained = drained.load(Relaxed) == edge && source.short_read_drains();
            if !is_last && room > 0 && is_drained && !self.is_lent() {
                return Err(WouldBlock.into());
            }
            let count = attempt(&self.inner)?;
            if self.is_tcp && (1..room).contains(&count) {
                drained.store(edge, Relaxed);
            }
            Ok(count)
        })
    }

    /// Receives a datagram, or `None` if the socket is empty and shut down for reading. The kernel
    /// tells that only to a blocking call, and says `EAGAIN` to any other.
    pub(crate) fn read_datagram<R>(
        &self,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<Option<R>> {
        self.call(Direction::Read, |socket| {
            let closed =
                self.state.source.has_reported(libc::EPOLLRDHUP) && !self.state.is_nonblocking();
            match attempt(socket) {
                Err(error) if closed && error.kind() == WouldBlock => Ok(None),
                result => result.map(Some),
            }
        })
    }

    /// Writes `total` bytes to a stream; `attempt` is told how many have gone. Like the kernel's
    /// blocking write, it stops short only for a timeout or an error, and then reports the count.
    #[inline]
    pub(crate) fn write_stream(
        &self,
        total: usize,
        mut attempt: impl FnMut(&T, usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut done = 0;
        let result = self.state.run(Direction::Write, Retry::OnEvent, None, |_, _| {
            // The kernel reports a reset only once, and this call has to report its count instead.
            if done > 0 && self.state.source.has_reported(libc::EPOLLHUP) {
                return Ok(());
            }
            loop {
                let count = attempt(&self.inner, done)?;
                done += count;
                if done >= total || count == 0 {
                    return Ok(());
                }
            }
        });
        if done > 0 { Ok(done) } else { result.map(|()| 0) }
    }
}

/// What every call that could wait does first.
#[inline]
pub(super) fn begin() -> io::Result<()> {
    fork::check()?;
    give_way(COST);
    Ok(check_interrupt()?)
}

impl State {
    /// `attempt` is given the count of edges, and whether its failure will end the call.
    #[inline]
    fn run<R>(
        &self,
        direction: Direction,
        retry: Retry,
        deadline: Option<Deadline>,
        mut attempt: impl FnMut(u64, bool) -> io::Result<R>,
    ) -> io::Result<R> {
        begin()?;
        let mut call = Call::new(NextEdge { state: self, direction, deadline, seen: 0 });
        call.run(|call| {
            call.target.seen = self.source.edge(direction);
            let is_last = call.is_last || self.is_known_nonblocking();
            match attempt(call.target.seen, is_last) {
                Err(error) if !is_last && error.kind() == WouldBlock => Err(retry),
                result => Ok(result),
            }
        })?
    }

    #[inline]
    fn is_lent(&self) -> bool {
        // Acquire pairs with `lend`, before which a listener's flag is put right.
        self.is_lent.load(Acquire) || self.modes.get().is_some_and(|it| it.is_lent.load(Acquire))
    }

    #[inline]
    fn is_known_nonblocking(&self) -> bool {
        self.modes.get().is_some_and(|modes| modes.is_nonblocking()) && !self.is_lent()
    }

    #[inline]
    fn is_nonblocking(&self) -> bool {
        self.is_known_nonblocking()
            || self.is_lent() && Modes::heeds_flag(self.modes.get().map(Arc::as_ref), self.fd)
    }

    /// When a call that starts to wait now must give up. It fails if the call may not wait at all.
    #[inline]
    fn deadline(&self, direction: Direction) -> io::Result<Deadline> {
        if self.is_nonblocking() {
            return Err(io::Error::from_raw_os_error(libc::EAGAIN));
        }
        let timeout = match self.is_lent() {
            true => socket_option::timeout(self.fd, direction),
            false => self.modes.get().and_then(|modes| modes.timeout(direction)),
        };
        Ok(timeout.map_or(Deadline::NEVER, Deadline::after))
    }
}

/// What a call on a [`Descriptor`] waits for.
struct NextEdge<'a> {
    state: &'a State,
    direction: Direction,
    /// The call's own, if it does not go by the modes.
    deadline: Option<Deadline>,
    /// The count of edges before the last attempt.
    seen: u64,
}

impl Target for NextEdge<'_> {
    #[inline]
    fn limits(&self) -> io::Result<Wait<'static>> {
        let deadline = self.deadline.map_or_else(|| self.state.deadline(self.direction), Ok)?;
        let blocker = Blocker::Socket { fd: self.state.fd, direction: self.direction.name() };
        Ok(Wait::new(blocker).until(deadline).interruptible(true))
    }

    #[inline]
    fn wait(&mut self, wait: &Wait<'_>) -> Option<Result<(), Stop>> {
        Some(self.state.source.wait(self.state.fd, self.direction, self.seen, wait))
    }

    #[inline]
    fn is_unix_write(&self) -> bool {
        self.direction == Direction::Write
            && *self.state.is_unix_socket.get_or_init(|| is_unix_socket(self.state.fd))
    }
}
