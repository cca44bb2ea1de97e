//! Reading a busy TCP connection with one system call, as `parkway::net` does.
//!
//! A [careful](super::descriptor) read that has to wait makes four more. It finds the socket empty,
//! asks whether it blocks and for how long, and has a poller watch it. For a connection whose waits
//! have been brief, all four answers are remembered, and the next read waits straight away.
//!
//! What is remembered may be out of date. [`changes`] sees the calls of libc's that make it so, but
//! not another process's or an inline one. So it is trusted to start a wait and never to end one:
//! after a [brief while](patience) the read starts again, carefully. At worst a thread behaves as if
//! it had waited that long for its turn.

pub(super) mod changes;

use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use libc::EAGAIN;

use super::descriptor::{Blocking, Kind};
use crate::driver::Mmap;
use crate::io::Direction::Read;
use crate::io::call::{COST, Call, Retry, Stop, Target};
use crate::io::file::Identity;
use crate::io::socket_option::is_plain_tcp;
use crate::io::source::Source;
use crate::io::table::Table;
use crate::runtime::with_poller;
use crate::sched::wait::{Blocker, Cancel, OnSignal, Wait, give_way};
use crate::sys::Deadline;
use crate::sys::kernel::Reply;

/// See [`patience`].
const LEAST_PATIENCE: Duration = Duration::from_millis(1);
const PATIENCE_FOR_EACH: Duration = Duration::from_micros(25);
const MOST_PATIENCE: Duration = Duration::from_millis(250);

// A connection's standing. Below `PROMISING`, it is the number of brief waits in a row.
const PROMISING: u8 = 2;
const TRUSTED: u8 = 3;
/// The same, and it has a timeout, which is beyond all patience.
const TRUSTED_WITH_TIMEOUT: u8 = 4;
/// Until the number is closed, every read is careful.
const UNFIT: u8 = 5;

static CONNECTIONS: Table<Connection, Mmap> = Table::new();

/// What is remembered of the socket with one number. As it is all a guess, races over it do no harm.
#[derive(Default)]
struct Connection {
    /// The [`Identity`] of the socket that the number's [`Source`] watches, or zero.
    socket: AtomicU64,
    /// The count of edges before the last short read.
    drained: AtomicU64,
    /// The socket's [count of changes](changes::count) before its modes were asked.
    changes: AtomicU32,
    standing: AtomicU8,
}

/// How long a wait may last and be brief: about as long as the caller would wait for its turn, if
/// all the descriptors of its carrier became ready at once.
fn patience() -> Duration {
    let sources = with_poller(|poller| poller.sources()).unwrap_or(0);
    (LEAST_PATIENCE + PATIENCE_FOR_EACH * sources).min(MOST_PATIENCE)
}

/// Reads up to `room` bytes, at least one, by `attempt`, which does not block. `carefully` does the
/// same, and keeps in its argument when the read first had to wait.
#[inline]
pub(super) fn read(
    fd: RawFd,
    room: usize,
    attempt: impl Fn() -> Reply,
    carefully: impl FnOnce(&mut Option<Deadline>) -> Option<Reply>,
) -> Option<Reply> {
    let mut began = None;
    let trusted = CONNECTIONS.get(fd).and_then(|it| Some((it, it.trust(fd)?)));
    if let Some((connection, target)) = trusted {
        match connection.read(target, room, attempt) {
            Ok(reply) => return Some(reply),
            Err(since) => began = since,
        }
    }
    let (was_trusted, reply) = (began.is_some(), carefully(&mut began));
    match (reply, began) {
        // Its modes may be changing unseen, and each time would cost a delay.
        (Some(Err(EAGAIN)), _) if was_trusted => note(fd, |_| UNFIT),
        (Some(Ok(1..)), Some(began)) => {
            let is_brief = Deadline::now().since(began) < patience();
            note(fd, |brief| if is_brief { (brief + 1).min(PROMISING) } else { 0 });
        }
        _ => {}
    }
    reply
}

fn note(fd: RawFd, update: impl FnOnce(u8) -> u8) {
    if let Some(Connection { standing, .. }) = CONNECTIONS.get_or_make(fd)
        && let before @ ..UNFIT = standing.load(Relaxed)
    {
        standing.store(update(before), Relaxed);
    }
}

impl Connection {
    /// What a read may wait on without asking, if anything.
    #[inline]
    fn trust(&self, fd: RawFd) -> Option<BriefWait> {
        let is_unchanged =
            || changes::count(Identity(self.socket.load(Relaxed))) == self.changes.load(Relaxed);
        let standing = match self.standing.load(Relaxed) {
            PROMISING => self.learn(fd),
            TRUSTED | TRUSTED_WITH_TIMEOUT if !is_unchanged() => {
                self.standing.store(0, Relaxed);
                return None;
            }
            standing => standing,
        };
        let on_signal = match standing {
            TRUSTED => OnSignal::EndUnlessRestarting,
            TRUSTED_WITH_TIMEOUT => OnSignal::End,
            _ => return None,
        };
        let source = Source::existing(fd)?;
        Some(BriefWait { fd, source, on_signal, seen: 0, began: None, is_over: false })
    }

    /// Asks the kernel all that there is to remember. Returns the new standing.
    #[cold]
    fn learn(&self, fd: RawFd) -> u8 {
        let socket = Identity::of_socket(fd);
        self.changes.store(changes::watch(socket), Relaxed);
        self.drained.store(u64::MAX, Relaxed);
        let is_watched =
            || self.socket.swap(socket.0, Relaxed) == socket.0 || Source::try_of(fd).is_some();
        let standing = if is_plain_tcp(fd) && is_watched() {
            match Blocking::new(fd, Read, Kind::Socket).limits().map(|wait| wait.deadline) {
                Ok(Deadline::NEVER) => TRUSTED,
                Ok(deadline) if deadline > Deadline::after(MOST_PATIENCE) => TRUSTED_WITH_TIMEOUT,
                Ok(_) => UNFIT,
                Err(_) => 0,
            }
        } else {
            UNFIT
        };
        self.standing.store(standing, Relaxed);
        standing
    }

    /// Fails, with the time at which it began to wait, if the read must start again.
    #[inline]
    fn read(
        &self,
        target: BriefWait,
        room: usize,
        attempt: impl Fn() -> Reply,
    ) -> Result<Reply, Option<Deadline>> {
        give_way(COST);
        let mut call = Call::new(target);
        let reply = call.run(|Call { target, .. }| {
            target.seen = target.source.edge(Read);
            if target.is_over {
                return Ok(None);
            } else if self.drained.load(Relaxed) == target.seen && target.source.short_read_drains()
            {
                return Err(Retry::OnEvent);
            }
            let reply = attempt();
            if reply.is_ok_and(|count| (1..room).contains(&count)) {
                self.drained.store(target.seen, Relaxed);
            }
            if reply == Err(EAGAIN) { Err(Retry::OnEvent) } else { Ok(Some(reply)) }
        });
        // An interrupt or a signal ends only a read that has to wait, and this one may not have looked.
        let cut_short = |stop: Stop| match attempt() {
            Err(EAGAIN) => Some(Err(stop.errno())),
            reply => Some(reply),
        };
        reply.unwrap_or_else(cut_short).ok_or_else(|| {
            self.standing.store(0, Relaxed);
            call.target.began
        })
    }
}

/// The next edge of a trusted connection, for as long as patience lasts.
struct BriefWait {
    fd: RawFd,
    source: &'static Source,
    on_signal: OnSignal,
    /// The count of edges before the last attempt.
    seen: u64,
    began: Option<Deadline>,
    is_over: bool,
}

impl Target for BriefWait {
    #[inline]
    fn limits(&self) -> io::Result<Wait<'static>> {
        let blocker = Blocker::Socket { fd: self.fd, direction: Read.name() };
        Ok(Wait::new(blocker).interruptible(true).on_signal(self.on_signal))
    }

    #[inline]
    fn wait(&mut self, wait: &Wait<'_>) -> Option<Result<(), Stop>> {
        let end = self.began.get_or_insert_with(Deadline::now).plus(patience());
        Some(match self.source.wait(self.fd, Read, self.seen, &wait.part(end)) {
            Err(Stop::Cancelled(Cancel::TimedOut) | Stop::Failed(_)) => {
                self.is_over = true;
                Ok(())
            }
            woken => woken,
        })
    }
}
