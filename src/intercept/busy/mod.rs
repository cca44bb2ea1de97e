//! Reading a busy TCP connection with one system call, as `parkway::net` does.
//!
//! A [careful](super::descriptor) read that has to wait makes four more. It finds the socket empty,
//! asks whether it blocks and for how long, and has a poller watch it. For a connection whose waits
//! have been brief, all four answers are remembered, and the next read waits straight away.
//!
//! What is remembered may be out of date. [`changes`] sees the calls of libc's that make it so, but
//! not another process's or an inline one. So it is trusted to start a wait and never to end one:
//! unless data comes within a [brief while](patience), the read starts again, carefully. At worst a
//! thread behaves as if it had waited that long for its turn. Trust also runs out by itself.

pub(super) mod changes;

use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use libc::EAGAIN;

use super::descriptor::{Begun, Kind, ask_timeout};
use crate::driver::Mmap;
use crate::io::Direction::Read;
use crate::io::call::{COST, Call, Retry, Stop, Target};
use crate::io::file::Identity;
use crate::io::modes::Timeout;
use crate::io::socket_option::is_plain_tcp;
use crate::io::source::Source;
use crate::io::table::Table;
use crate::runtime::with_poller;
use crate::sched::wait::{Blocker, OnSignal, Wait, give_way, time_limit};
use crate::sys::Deadline;
use crate::sys::kernel::Reply;

/// See [`patience`].
const LEAST_PATIENCE: Duration = Duration::from_millis(1);
const PATIENCE_FOR_EACH: Duration = Duration::from_micros(25);
const MOST_PATIENCE: Duration = Duration::from_millis(250);

/// The kernel is asked again after this many times the patience, however brief the waits have been.
const TERM: u32 = 8;

// A connection's standing. Below `PROMISING`, it is the number of brief waits in a row.
const PROMISING: u8 = 2;
const TRUSTED: u8 = 3;
/// Every read is careful, until libc is seen to close the number or change its modes.
const UNFIT: u8 = 4;

static CONNECTIONS: Table<Connection, Mmap> = Table::new();

/// What is remembered of the socket with one number. As it is all a guess, races over it do no harm.
#[derive(Default)]
struct Connection {
    /// The [`Identity`] of the socket that the number's [`Source`] watches, or zero.
    socket: AtomicU64,
    /// The count of edges before the last short read.
    drained: AtomicU64,
    /// The socket's [count of changes](changes::count) before its modes were asked.
    changes: AtomicU64,
    /// When that was.
    asked: AtomicU64,
    timeout: Timeout,
    standing: AtomicU8,
}

/// How long a wait may last and be brief: about as long as the caller would wait for its turn, if
/// all the descriptors of its carrier became ready at once.
fn patience() -> Duration {
    let sources = with_poller(|poller| poller.sources()).unwrap_or(0);
    (LEAST_PATIENCE + PATIENCE_FOR_EACH * sources).min(MOST_PATIENCE)
}

/// Reads up to `room` bytes, at least one, by `attempt`, which does not block. `carefully` does the
/// same, and notes in its argument if it begins to wait.
#[inline]
pub(super) fn read(
    fd: RawFd,
    room: usize,
    attempt: impl Fn() -> Reply,
    carefully: impl FnOnce(&mut Option<Begun>) -> Option<Reply>,
) -> Option<Reply> {
    let (mut begun, mut waits_until) = (None, Deadline::PAST);
    if let Some(target) = CONNECTIONS.get(fd).and_then(|connection| connection.trust(fd)) {
        let target = match target.read(room, attempt) {
            Ok(reply) => return Some(reply),
            Err(target) => target,
        };
        (begun, waits_until) = (Some(target.begun()), target.deadline());
        changes::forget(fd);
    }
    let reply = carefully(&mut begun);
    match (reply, begun) {
        // Its modes have changed unseen, and may go on doing so, with a delay each time.
        (Some(Err(EAGAIN)), Some(_)) if Deadline::now() < waits_until => note(fd, |_| UNFIT),
        (Some(Ok(1..)), Some(Begun { at, .. })) => {
            let is_brief = Deadline::now().since(at) < patience();
            note(fd, |brief| if is_brief { (brief + 1).min(PROMISING) } else { 0 });
        }
        _ => {}
    }
    reply
}

fn note(fd: RawFd, update: impl FnOnce(u8) -> u8) {
    if let Some(Connection { standing, .. }) = CONNECTIONS.get_or_make(fd)
        && let before @ ..TRUSTED = standing.load(Relaxed)
    {
        standing.store(update(before), Relaxed);
    }
}

impl Connection {
    /// What a read may wait on without asking, if anything.
    #[inline]
    fn trust(&'static self, fd: RawFd) -> Option<BriefWait> {
        if self.standing.load(Relaxed) == PROMISING {
            self.standing.store(self.learn(fd), Relaxed);
        }
        // A task's time is up once a wait has said so, even if the read then finds data.
        if self.standing.load(Relaxed) != TRUSTED || time_limit() != Deadline::NEVER {
            return None;
        }
        let (socket, changes) = (Identity(self.socket.load(Relaxed)), self.changes.load(Relaxed));
        if changes::count(socket) != changes {
            self.standing.store(0, Relaxed);
            return None;
        }
        let (timeout, source) = (self.timeout.get(), Source::existing(fd)?);
        Some(BriefWait {
            fd,
            connection: self,
            source,
            socket,
            changes,
            timeout,
            seen: 0,
            began: None,
        })
    }

    /// Asks the kernel all that there is to remember. Returns the new standing.
    #[cold]
    fn learn(&self, fd: RawFd) -> u8 {
        let socket = Identity::of_socket(fd);
        let count = changes::watch(socket);
        let is_as_before =
            self.changes.swap(count, Relaxed) == count && self.socket.load(Relaxed) == socket.0;
        if !is_plain_tcp(fd) {
            return UNFIT;
        }
        let Ok(timeout) = ask_timeout(fd, Read, Kind::Socket) else {
            // As in `read`, for a change that was not seen.
            return if is_as_before { UNFIT } else { 0 };
        };
        self.timeout.set(timeout);
        self.asked.store(Deadline::now().0, Relaxed);
        if self.socket.swap(socket.0, Relaxed) == socket.0 {
            return TRUSTED;
        }
        self.drained.store(u64::MAX, Relaxed);
        Source::try_of(fd).map_or(UNFIT, |_| TRUSTED)
    }
}

/// The next edge of a trusted connection, for as long as patience lasts.
struct BriefWait {
    fd: RawFd,
    connection: &'static Connection,
    source: &'static Source,
    /// As the connection had them when the read began.
    socket: Identity,
    changes: u64,
    timeout: Option<Duration>,
    /// The count of edges before the last attempt.
    seen: u64,
    began: Option<Deadline>,
}

impl BriefWait {
    /// Gives itself back if the read must start again. An interrupt or a signal will still be there.
    #[inline]
    fn read(self, room: usize, attempt: impl Fn() -> Reply) -> Result<Reply, Self> {
        give_way(COST);
        let (drained, mut call) = (&self.connection.drained, Call::new(self));
        let reply = call.run(|Call { target, .. }| {
            target.seen = target.source.edge(Read);
            if drained.load(Relaxed) == target.seen && target.source.short_read_drains() {
                return Err(Retry::OnEvent);
            }
            let reply = attempt();
            if reply.is_ok_and(|count| (1..room).contains(&count)) {
                drained.store(target.seen, Relaxed);
            }
            if reply == Err(EAGAIN) { Err(Retry::OnEvent) } else { Ok(reply) }
        });
        // If another reader has given the connection up, nobody else will undo this one's wait.
        if call.target.connection.socket.load(Relaxed) == 0 {
            call.target.source.reset(call.target.fd);
        }
        reply.map_err(|_| call.target)
    }

    /// The kernel's call keeps the modes that it began with, whatever is set while it waits.
    fn begun(&self) -> Begun {
        let is_changed = changes::is_changed_since(self.socket, self.changes);
        Begun {
            at: self.began.unwrap_or_else(Deadline::now),
            timeout: is_changed.then_some(self.timeout),
        }
    }

    /// When the read times out, by what is remembered.
    #[inline]
    fn deadline(&self) -> Deadline {
        self.began.zip(self.timeout).map_or(Deadline::NEVER, |(began, timeout)| began.plus(timeout))
    }
}

impl Target for BriefWait {
    #[inline]
    fn limits(&self) -> io::Result<Wait<'static>> {
        let blocker = Blocker::Socket { fd: self.fd, direction: Read.name() };
        let on_signal = self.timeout.map_or(OnSignal::EndUnlessRestarting, |_| OnSignal::End);
        Ok(Wait::new(blocker).interruptible(true).on_signal(on_signal))
    }

    #[inline]
    fn wait(&mut self, wait: &Wait<'_>) -> Option<Result<(), Stop>> {
        let (began, patience) = (*self.began.get_or_insert_with(Deadline::now), patience());
        let Connection { asked, standing, .. } = self.connection;
        if began.since(Deadline(asked.load(Relaxed))) > TERM * patience {
            let _ = standing.compare_exchange(TRUSTED, PROMISING, Relaxed, Relaxed);
        }
        let whole = wait.until(self.deadline());
        let woken = self.source.wait(self.fd, Read, self.seen, &whole.part(began.plus(patience)));
        // Any failure ends the call.
        Some(woken.map_err(|stop| Stop::Failed(io::Error::from_raw_os_error(stop.errno()))))
    }
}
