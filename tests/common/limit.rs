//! Turns a hang into a failure, and runs a test on each kind of thread.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::panic;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parkway::Runtime;
use parkway::thread::{self, State, Thread};

/// Far longer than anything should take, even on a loaded machine or under an emulator.
pub const LIMIT: Duration = Duration::from_secs(60);

/// A timeout that never passes in a test that succeeds.
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Runs `body` on an OS thread of its own, and panics if it is not done within [`LIMIT`].
#[track_caller]
pub fn limited<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> T {
    let (alive, ended) = mpsc::channel::<()>();
    let runner = std::thread::spawn(move || {
        let _alive = alive;
        body()
    });
    assert_eq!(ended.recv_timeout(LIMIT), Err(RecvTimeoutError::Disconnected), "the test hung");
    runner.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// The kinds of virtual thread.
///
/// A test that runs on [`Kind::Sharing`] keeps the contract of `share_thread_locals`: it does not
/// switch while it relies on a thread-local, or while it unwinds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// The default.
    Roaming,
    /// It has its own thread-locals, and stays on one carrier.
    Anchored,
    /// It stays on one carrier, and uses that carrier's thread-locals.
    Sharing,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Roaming, Self::Anchored, Self::Sharing];
    /// Those that have thread-locals of their own.
    pub const WITH_BLOCKS: [Self; 2] = [Self::Roaming, Self::Anchored];
    /// Those that no spare runs.
    pub const STAYING: [Self; 2] = [Self::Anchored, Self::Sharing];

    /// A runtime whose threads are of this kind.
    pub fn runtime(self, carriers: usize) -> Runtime {
        let builder = Runtime::builder().carriers(carriers);
        let builder = match self {
            Self::Roaming | Self::Anchored => builder.roaming(self == Self::Roaming),
            // SAFETY: a test that asks for this kind keeps the contract.
            Self::Sharing => unsafe { builder.share_thread_locals() },
        };
        builder.build().unwrap()
    }

    /// Makes the thread that `builder` describes one of this kind.
    pub fn of(self, builder: thread::Builder) -> thread::Builder {
        match self {
            Self::Roaming | Self::Anchored => builder.roaming(self == Self::Roaming),
            // SAFETY: a test that asks for this kind keeps the contract.
            Self::Sharing => unsafe { builder.share_thread_locals() },
        }
    }

    pub fn builder(self) -> thread::Builder {
        self.of(thread::Builder::new())
    }
}

/// A runtime of roaming threads, or of anchored ones.
pub fn runtime(carriers: usize, roaming: bool) -> Runtime {
    if roaming { Kind::Roaming } else { Kind::Anchored }.runtime(carriers)
}

/// Calls `body` with a runtime for each kind of thread.
#[track_caller]
pub fn with_runtimes(carriers: usize, body: fn(Runtime)) {
    for kind in Kind::ALL {
        eprintln!("carriers: {carriers}, kind: {kind:?}");
        limited(move || body(kind.runtime(carriers)));
    }
}

/// Runs `body` as a thread of each of these kinds, in a runtime of its own.
#[track_caller]
pub fn on_kinds(kinds: &[Kind], carriers: usize, body: fn()) {
    for &kind in kinds {
        eprintln!("carriers: {carriers}, kind: {kind:?}");
        limited(move || {
            let runtime: Runtime = kind.runtime(carriers);
            if let Err(payload) = runtime.spawn(body).join() {
                // Dropping it would wait for the threads that the failure has stranded.
                _ = runtime.shutdown_timeout(Duration::ZERO);
                panic::resume_unwind(payload);
            }
        });
    }
}

/// Runs `body` as each kind of thread.
#[track_caller]
pub fn on_carriers(carriers: usize, body: fn()) {
    on_kinds(&Kind::ALL, carriers, body);
}

/// For a `body` that relies on threads taking turns on one carrier. Roaming threads are left out,
/// since a spare may run one beside the carrier whenever the kernel holds that up.
#[track_caller]
pub fn in_single_file(body: fn()) {
    on_kinds(&Kind::STAYING, 1, body);
}

/// Runs `body` on an OS thread, and on each kind of virtual thread with one carrier and with two.
#[track_caller]
pub fn everywhere(body: fn()) {
    limited(body);
    on_carriers(1, body);
    on_carriers(2, body);
}

/// As [`everywhere`], but only on threads that have thread-locals of their own.
#[track_caller]
pub fn with_own_thread_locals(body: fn()) {
    limited(body);
    on_kinds(&Kind::WITH_BLOCKS, 1, body);
    on_kinds(&Kind::WITH_BLOCKS, 2, body);
}

/// Sleeps until `condition` holds.
#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < LIMIT / 2, "the condition never held");
        thread::sleep(Duration::from_micros(200));
    }
}

/// Sleeps until `thread` is waiting, whichever kind it is.
#[track_caller]
pub fn until_waiting(thread: &Thread) {
    until(|| matches!(thread.state(), State::Parked | State::Pinned));
}

/// Keeps the carrier until `condition` holds. It gives the core away, since tests share those.
#[track_caller]
pub fn hog_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < LIMIT / 2, "the condition never held");
        // SAFETY: the call has no arguments. With `intercept`, libc's `sched_yield` would unmount.
        unsafe { libc::syscall(libc::SYS_sched_yield) };
    }
}

/// The text of a panic.
pub fn message(payload: Box<dyn std::any::Any + Send>) -> String {
    match payload.downcast::<String>() {
        Ok(text) => *text,
        Err(payload) => payload.downcast_ref::<&str>().expect("the payload is text").to_string(),
    }
}

/// Calls its closure when it is dropped.
pub struct OnDrop<F: FnOnce()>(Option<F>);

pub fn on_drop<F: FnOnce()>(f: F) -> OnDrop<F> {
    OnDrop(Some(f))
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().expect("it is dropped once")();
    }
}
