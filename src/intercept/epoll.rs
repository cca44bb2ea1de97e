//! Waiting for the program's own epoll instances, through *sentries*: OS threads that `poll` them.
//!
//! A carrier's poller could watch such an instance, but the kernel allows one file in only a hundred
//! instances that are nested so deep. Every tokio runtime watches the same signal pipe, so the
//! limit would be reached, and the program's own `epoll_ctl` could then fail. `poll` has no such
//! limit, but takes time for each descriptor, so each sentry has a range of numbers.

use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use libc::{POLLIN, pollfd};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::io::call::{Stop, Target};
use crate::sched::wait::{Signal, Wait, WaitQueue};
use crate::sys::{self, Mutex, fatal, kernel};

/// How many numbers one sentry has.
const RANGE: usize = 2048;

/// Enough for the kernel's default ceiling on descriptors. A wait on a higher number pauses instead.
static SENTRIES: [Sentry; 512] = [const { Sentry::new() }; _];

/// By descriptor. A waiter that is woken for another's only looks again.
static WAITERS: [WaitQueue<(), usize>; 4096] = [const { WaitQueue::new(()) }; _];

/// A wait until a descriptor is readable, and the limits of that wait.
pub(super) struct Readable(pub(super) RawFd, pub(super) Wait<'static>);

impl Target for Readable {
    fn limits(&self) -> io::Result<Wait<'static>> {
        Ok(self.1)
    }

    fn wait(&mut self, wait: &Wait<'_>) -> Option<Result<(), Stop>> {
        let fd = self.0 as usize;
        let sentry = SENTRIES.get(fd / RANGE)?;
        let bell = sentry.bell.get().copied().or_else(|| sentry.start(fd - fd % RANGE))?;
        let line = &WAITERS[fd % WAITERS.len()];
        let woken = Signal::with(|signal| {
            let ask_and_wait = || {
                sentry.watch(fd % RANGE, bell);
                signal.wait(wait)
            };
            line.lock().enqueue(0, &mut { fd }, signal, ask_and_wait).0
        });
        // `poll` keeps a file open, and the next to have this number may be a socket or a pipe
        // whose peer waits for it to close. Under the lock, so that a later waiter's bit stays.
        let mut waiters = line.lock();
        let is_left_over = !waiters.any(0, |&other| other == fd) && sentry.forget(fd % RANGE);
        drop(waiters);
        if is_left_over {
            sentry.ring(bell);
        }
        Some(woken.map_err(Stop::Cancelled))
    }
}

struct Sentry {
    /// A bit for each number. A waiter sets it once it is in line, and the sentry clears it before
    /// it wakes the line. If there has been no event, the last waiter to leave clears it.
    wanted: [AtomicU64; RANGE / 64],
    /// An eventfd that ends the sentry's wait. It is here once the thread has been started.
    bell: OnceLock<RawFd>,
    /// Whether the sentry is sure to read the bits again.
    is_rung: AtomicBool,
}

impl Sentry {
    const fn new() -> Self {
        let wanted = [const { AtomicU64::new(0) }; _];
        Self { wanted, bell: OnceLock::new(), is_rung: AtomicBool::new(false) }
    }

    /// Starts the thread, which never stops, and returns its bell.
    #[cold]
    fn start(&'static self, first: usize) -> Option<RawFd> {
        static STARTING: Mutex<()> = Mutex::new(());
        let _alone = STARTING.lock();
        if self.bell.get().is_none() {
            let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).ok()?;
            let number = bell.as_raw_fd();
            sys::thread::spawn_bare(c"parkway-epoll", move || self.run(first, number)).ok()?;
            self.bell.set(OwnedFd::from(bell).into_raw_fd()).ok()?;
        }
        self.bell.get().copied()
    }

    /// This rings even if the bit was set, because the number may have had another file then.
    fn watch(&self, index: usize, bell: RawFd) {
        self.wanted[index / 64].fetch_or(1 << (index % 64), SeqCst);
        self.ring(bell);
    }

    /// Returns whether the bit was set.
    fn forget(&self, index: usize) -> bool {
        let bit = 1 << (index % 64);
        self.wanted[index / 64].fetch_and(!bit, SeqCst) & bit != 0
    }

    fn ring(&self, bell: RawFd) {
        // Pairs with the store in `run`: either the sentry sees the new bits, or this rings.
        if !self.is_rung.swap(true, SeqCst) {
            ring_or_silence(libc::SYS_write, bell);
        }
    }

    fn run(&self, first: usize, bell: RawFd) {
        let mut entries = [pollfd { fd: bell, events: POLLIN, revents: 0 }; 1 + RANGE];
        loop {
            self.is_rung.store(false, SeqCst);
            let mut count = 1;
            for (word, bits) in self.wanted.iter().enumerate() {
                let mut bits = bits.load(SeqCst);
                while bits != 0 {
                    entries[count].fd =
                        (first + word * 64) as RawFd + bits.trailing_zeros() as RawFd;
                    (count, bits) = (count + 1, bits & (bits - 1));
                }
            }
            // SAFETY: there are that many entries, and there is no timeout and no signal mask.
            let has_failed = match unsafe {
                kernel::call(libc::SYS_ppoll, [entries.as_mut_ptr() as usize, count])
            } {
                Err(libc::EINTR) => continue,
                reply => reply.is_err(),
            };
            if has_failed {
                // Memory or the limit on descriptors is too low, so the waiters look for themselves.
                std::thread::sleep(Duration::from_millis(20));
            }
            if entries[0].revents != 0 {
                ring_or_silence(libc::SYS_read, bell);
            }
            for entry in entries[1..count].iter().filter(|entry| has_failed || entry.revents != 0) {
                let fd = entry.fd as usize;
                self.forget(fd % RANGE);
                WAITERS[fd % WAITERS.len()].lock().notify_all(0);
            }
        }
    }
}

/// `number` is that of `write` or `read`.
fn ring_or_silence(number: libc::c_long, bell: RawFd) {
    let mut count = 1_u64;
    // SAFETY: the kernel reads or writes the eight bytes of `count`.
    if unsafe { kernel::call(number, [bell as usize, &raw mut count as usize, 8]) }
        == Err(libc::EBADF)
    {
        fatal(format_args!("a descriptor of `intercept` has gone; did other code close it?"));
    }
}
