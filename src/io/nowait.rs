//! Reading and writing without blocking, on a descriptor whose flags other holders share.
//!
//! The kernel has a flag for the single call on sockets, and on most pipes and eventfds. A pipe or
//! a terminal that refuses it is opened a second time, which gives flags of its own. Anything else
//! is used only once it is ready.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use libc::{O_NONBLOCK, S_IFCHR, S_IFIFO, S_IFSOCK};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use super::call::Retry;
use super::file::{self, Identity};
use super::{Direction, exclusive};
use crate::sys::{Mutex, kernel};

/// What a terminal that reports room is sure to take.
const TERMINAL_ROOM: usize = 256;

pub(super) enum Buffer<'a> {
    Read(&'a mut [u8]),
    Write(&'a [u8]),
}

#[derive(Clone, Copy)]
enum Call {
    /// `read` or `write`, of at most this many bytes.
    Plain(usize),
    WithNowait,
    WithDontwait,
}

impl Buffer<'_> {
    pub(super) fn direction(&self) -> Direction {
        if matches!(self, Self::Read(_)) { Direction::Read } else { Direction::Write }
    }

    fn call(&mut self, fd: RawFd, call: Call) -> io::Result<usize> {
        let (start, len) = match self {
            Self::Read(bytes) => (bytes.as_mut_ptr() as usize, bytes.len()),
            Self::Write(bytes) => (bytes.as_ptr() as usize, bytes.len()),
        };
        let (fd, list) = (fd as usize, libc::iovec { iov_base: start as _, iov_len: len });
        let (numbers, arguments) = match call {
            Call::WithNowait if len > 0 => (
                [libc::SYS_preadv2, libc::SYS_pwritev2],
                [fd, &raw const list as usize, 1, usize::MAX, 0, libc::RWF_NOWAIT as usize],
            ),
            Call::WithDontwait if len > 0 || matches!(self, Self::Write(_)) => (
                [libc::SYS_recvfrom, libc::SYS_sendto],
                [fd, start, len, libc::MSG_DONTWAIT as usize, 0, 0],
            ),
            Call::Plain(most) => {
                ([libc::SYS_read, libc::SYS_write], [fd, start, len.min(most), 0, 0, 0])
            }
            _ => ([libc::SYS_read, libc::SYS_write], [fd, start, 0, 0, 0, 0]),
        };
        // SAFETY: the kernel keeps within the buffer, and writes only to one that is lent for that.
        let result = unsafe { kernel::syscall(numbers[self.direction() as usize], arguments) };
        usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result as i32))
    }
}

/// The ways of keeping one descriptor's calls from blocking.
pub(super) struct NoWait {
    /// One of `S_IFMT`.
    kind: libc::mode_t,
    identity: Identity,
    /// Whether opening it again gives the same file and does nothing else. Opening a serial port
    /// raises its lines, and opening a terminal's master makes a new terminal.
    can_reopen: bool,
    refuses_flag: AtomicBool,
    second: OnceLock<Option<File>>,
    raised: Mutex<Raised>,
}

#[derive(Default)]
struct Raised {
    /// How many callers are inside [`NoWait::with_nonblock`].
    callers: usize,
    /// Whether one of them has set the flag.
    is_ours: bool,
}

/// An attempt that says `WouldBlock` is repeated at the next event.
pub(crate) fn or_wait<R>(result: io::Result<R>) -> Result<io::Result<R>, Retry> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(Retry::OnEvent),
        result => Ok(result),
    }
}

impl NoWait {
    pub(super) fn new(fd: RawFd, status: &libc::stat) -> Self {
        let kind = status.st_mode & libc::S_IFMT;
        // These are the major numbers of `/dev/pts`.
        let is_pseudo_terminal =
            kind == S_IFCHR && matches!(libc::major(status.st_rdev), 136..=143);
        Self {
            kind,
            identity: Identity::of(fd, status),
            can_reopen: kind == S_IFIFO || is_pseudo_terminal,
            refuses_flag: AtomicBool::new(false),
            second: OnceLock::new(),
            raised: Mutex::default(),
        }
    }

    /// One attempt, which changes no flag.
    pub(super) fn transfer(
        &self,
        descriptor: BorrowedFd<'_>,
        buffer: &mut Buffer<'_>,
    ) -> Result<io::Result<usize>, Retry> {
        let (fd, whole) = (descriptor.as_raw_fd(), Call::Plain(usize::MAX));
        if self.kind == S_IFSOCK {
            return or_wait(buffer.call(fd, Call::WithDontwait));
        }
        if !self.refuses_flag.load(Relaxed) && is_flag_heeded() {
            match buffer.call(fd, Call::WithNowait) {
                Err(error) if error.raw_os_error().is_some_and(is_refusal) => {
                    self.refuses_flag.store(true, Relaxed);
                }
                result => return or_wait(result),
            }
        }
        if self.is_nonblocking_anyway(fd) || matches!(buffer, Buffer::Read([]) | Buffer::Write([]))
        {
            return or_wait(buffer.call(fd, whole));
        }
        if let Some(second) = self.second.get_or_init(|| self.reopen(fd)) {
            return or_wait(buffer.call(second.as_raw_fd(), whole));
        }
        let call = match buffer {
            Buffer::Write(_) if self.kind == S_IFIFO => Call::Plain(libc::PIPE_BUF),
            Buffer::Write(_) if descriptor.is_terminal() => Call::Plain(TERMINAL_ROOM),
            _ => whole,
        };
        or_wait(exclusive::if_ready(fd, self.identity, buffer.direction(), || {
            buffer.call(fd, call)
        })?)
    }

    fn is_nonblocking_anyway(&self, fd: RawFd) -> bool {
        let raised = self.raised.lock();
        !raised.is_ours && file::is_nonblocking(fd)
    }

    fn reopen(&self, fd: RawFd) -> Option<File> {
        let flags = file::flags(fd).filter(|_| self.can_reopen)?;
        let mut options = File::options();
        options.read(flags & libc::O_ACCMODE != libc::O_WRONLY);
        options.write(flags & libc::O_ACCMODE != libc::O_RDONLY);
        options.custom_flags(O_NONBLOCK | libc::O_NOCTTY);
        let second = options.open(format!("/proc/self/fd/{fd}")).ok()?;
        // A pipe takes `O_DIRECT`, for packets, only once it is open.
        file::set_flags(second.as_raw_fd(), O_NONBLOCK | flags & libc::O_DIRECT);
        Some(second)
    }

    /// Calls `f` with `O_NONBLOCK` set, which is the only way for a call that is not known.
    pub(super) fn with_nonblock<R>(&self, fd: RawFd, f: impl FnOnce() -> R) -> R {
        struct Lower<'a>(&'a Mutex<Raised>, RawFd);

        impl Drop for Lower<'_> {
            fn drop(&mut self) {
                let mut raised = self.0.lock();
                raised.callers -= 1;
                if raised.callers == 0 && std::mem::take(&mut raised.is_ours) {
                    file::flags(self.1)
                        .inspect(|flags| file::set_flags(self.1, flags & !O_NONBLOCK));
                }
            }
        }

        let mut raised = self.raised.lock();
        raised.callers += 1;
        if let Some(flags) = file::flags(fd).filter(|flags| flags & O_NONBLOCK == 0) {
            file::set_flags(fd, flags | O_NONBLOCK);
            raised.is_ours = true;
        }
        drop(raised);
        let _lower = Lower(&self.raised, fd);
        f()
    }
}

/// gVisor takes `RWF_NOWAIT` on any file and waits all the same. Linux refuses the flag where it
/// would not heed it, as on the files of `/proc`.
pub(crate) fn is_flag_heeded() -> bool {
    const UNKNOWN: u8 = 2;
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);

    if ANSWER.load(Relaxed) == UNKNOWN {
        match open(c"/proc/self/comm", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty()) {
            Ok(file) => {
                let result = Buffer::Read(&mut [0]).call(file.as_raw_fd(), Call::WithNowait);
                ANSWER.store(result.is_err().into(), Relaxed);
            }
            Err(Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM) => {}
            Err(_) => ANSWER.store(true.into(), Relaxed),
        }
    }
    ANSWER.load(Relaxed) != u8::from(false)
}

/// Whether a call with `RWF_NOWAIT` failed because of the flag. Terminals and named pipes do not
/// take it, nor any pipe before Linux 6.4, and a sandbox may refuse the call itself.
pub(crate) fn is_refusal(errno: c_int) -> bool {
    matches!(errno, libc::EOPNOTSUPP | libc::ENOSYS | libc::EPERM)
}
