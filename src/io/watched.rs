//! The one loop behind every call on a descriptor: try, and on `EAGAIN` wait and try again.

use std::io::{self, ErrorKind::WouldBlock};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::{Modes, socket_option, unix_write};
use crate::runtime::with_poller;
use crate::sched::netpoll::{Direction, Edge, Source};
use crate::sched::wait::{Blocker, Cancel, Signal, Wait, check_interrupt, give_way};
use crate::sys::{Deadline, fork};
use crate::thread::Interrupted;

/// What a call takes from its thread's budget, so that one whose socket is always ready still
/// lets others run.
const COST: u32 = 16;

/// The range of the pauses in [`Watched::call_with_pauses`].
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// A descriptor on which threads can park.
pub(crate) struct Watched<T> {
    /// Declared first, so that it leaves the pollers before the descriptor closes.
    watch: Watch,
    inner: T,
}

/// The part of a [`Watched`] that is the same for every type.
struct Watch {
    fd: RawFd,
    source: Arc<Source>,
    /// Most sockets never change a mode and are never cloned, and so never have these.
    modes: OnceLock<Arc<Modes>>,
    /// Asked when a write first has to wait.
    is_unix_socket: OnceLock<bool>,
}

// No user's code runs while a source is locked, so a panic cannot leave one half changed.
impl UnwindSafe for Watch {}
impl RefUnwindSafe for Watch {}

impl Drop for Watch {
    fn drop(&mut self) {
        self.source.deregister(self.fd);
    }
}

/// A call's deadline, which is fixed when the call first has to wait.
type Limit = Option<Deadline>;

impl<T: AsFd> Watched<T> {
    /// Makes no system call: the descriptor is registered when a thread first waits for it.
    pub(crate) fn new(inner: T) -> Self {
        let fd = inner.as_fd().as_raw_fd();
        let (modes, is_unix_socket) = (OnceLock::new(), OnceLock::new());
        Self { watch: Watch { fd, source: Source::new(), modes, is_unix_socket }, inner }
    }

    /// Wraps a duplicate of this descriptor.
    pub(crate) fn sibling(&self, duplicate: T) -> Self {
        let mut sibling = Self::new(duplicate);
        sibling.watch.modes = Arc::clone(self.modes()).into();
        sibling
    }
}

impl<T> Watched<T> {
    #[inline]
    pub(crate) fn get(&self) -> &T {
        &self.inner
    }

    pub(crate) fn into_inner(self) -> T {
        self.inner
    }

    pub(crate) fn modes(&self) -> &Arc<Modes> {
        self.watch.modes.get_or_init(Arc::default)
    }

    /// Gives up this descriptor's share of the modes, and returns them if it was the last.
    pub(crate) fn into_parts(mut self) -> (T, Option<Modes>) {
        let modes = self.watch.modes.take().map_or(Some(Modes::default()), Arc::into_inner);
        (self.inner, modes)
    }

    /// Repeats `attempt` until it does not say `WouldBlock`, or the modes forbid a longer wait.
    #[inline]
    pub(crate) fn call<R>(
        &self,
        direction: Direction,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.watch.drive(direction, None, |_, _| attempt(&self.inner))
    }

    /// Like [`call`](Self::call), with `deadline` in place of the modes.
    pub(crate) fn call_until<R>(
        &self,
        direction: Direction,
        deadline: Deadline,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.watch.drive(direction, Some(deadline), |_, _| attempt(&self.inner))
    }

    /// Reads from a stream that is known to be empty once a read gives fewer than `room` bytes.
    /// The next would almost always fail, so it waits first, and a request costs two system calls
    /// instead of three. A `room` of zero turns that off.
    #[inline]
    pub(crate) fn read_stream(
        &self,
        room: usize,
        mut attempt: impl FnMut(&T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let source = &self.watch.source;
        self.watch.drive(Direction::Read, None, |edge, is_last| {
            if !is_last && room > 0 && source.is_drained(edge) {
                return Err(WouldBlock.into());
            }
            let count = attempt(&self.inner)?;
            if (1..room).contains(&count) {
                source.note_short_read(edge);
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
            let closed = self.watch.source.is_read_closed() && !self.watch.is_nonblocking();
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
        let result = self.watch.drive(Direction::Write, None, |_, _| {
            // The kernel reports a reset only once, and this call has to report its count instead.
            if done > 0 && self.watch.source.is_hung_up() {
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

    /// Like [`call`](Self::call), for a write that waits for room at a Unix socket to which this
    /// one is not connected. The kernel has no event for that.
    pub(crate) fn call_with_pauses<R>(
        &self,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        begin()?;
        let (mut limit, mut pause) = (None, SHORTEST_PAUSE);
        loop {
            match attempt(&self.inner) {
                Err(error) if error.kind() == WouldBlock => {
                    let deadline = self.watch.deadline(Direction::Write, &mut limit);
                    let now = Deadline::now();
                    if now >= deadline {
                        return Err(error);
                    }
                    let wait = self.watch.wait_for(Direction::Write, deadline.min(now.plus(pause)));
                    if let Err(Cancel::Interrupted) = Signal::with(|signal| signal.wait(&wait)) {
                        return Err(Interrupted::new().into());
                    }
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                result => return result,
            }
        }
    }
}

/// What every call that could wait does first.
#[inline]
pub(super) fn begin() -> io::Result<()> {
    fork::check()?;
    give_way(COST);
    Ok(check_interrupt()?)
}

impl Watch {
    /// `attempt` is given the present edge, and whether its failure will end the call. There is
    /// always such an attempt, so a call never times out on data that its poller has yet to see.
    #[inline]
    fn drive<R>(
        &self,
        direction: Direction,
        mut limit: Limit,
        mut attempt: impl FnMut(Edge, bool) -> io::Result<R>,
    ) -> io::Result<R> {
        begin()?;
        let mut is_last = self.is_nonblocking();
        loop {
            let edge = self.source.edge(direction);
            match attempt(edge, is_last) {
                Err(error) if !is_last && error.kind() == WouldBlock => {}
                result => return result,
            }
            is_last = !self.wait(direction, edge, &mut limit)?;
        }
    }

    /// Waits for an event after `seen`. Returns whether there is time for another wait.
    fn wait(&self, direction: Direction, seen: Edge, limit: &mut Limit) -> io::Result<bool> {
        // A stream of events that other threads use up must not keep the call from timing out.
        if limit.is_some_and(|limit| limit != Deadline::NEVER && limit <= Deadline::now()) {
            return Ok(false);
        }
        let deadline: Deadline = self.deadline(direction, limit);
        let wait = self.wait_for(direction, deadline);
        let armed = with_poller(|poller| self.source.arm(poller, self.fd, direction, seen))??;
        let Some(armed) = armed else { return Ok(true) };
        let rechecks: bool = direction == Direction::Write
            && *self.is_unix_socket.get_or_init(|| socket_option::is_unix_socket(self.fd));
        match if rechecks { armed.wait(&unix_write::stint(&wait)) } else { armed.wait(&wait) } {
            Ok(()) => Ok(true),
            Err(Cancel::TimedOut) => Ok(rechecks && Deadline::now() < deadline),
            Err(Cancel::Interrupted) => Err(Interrupted::new().into()),
        }
    }

    #[inline]
    fn is_nonblocking(&self) -> bool {
        self.modes.get().is_some_and(|modes| modes.is_nonblocking())
    }

    #[inline]
    fn deadline(&self, direction: Direction, limit: &mut Limit) -> Deadline {
        let modes = self.modes.get();
        *limit.get_or_insert_with(|| modes.map_or(Deadline::NEVER, |m| m.deadline(direction)))
    }

    #[inline]
    fn wait_for(&self, direction: Direction, deadline: Deadline) -> Wait<'static> {
        let blocker = Blocker::Socket { fd: self.fd, direction: direction.name() };
        Wait::new(blocker).until(deadline).interruptible(true)
    }
}
