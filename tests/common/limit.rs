//! Turns a hang into a failure, and runs a test on each kind of thread.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::panic;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parkway::Runtime;
use parkway::thread::{self, State, Thread};

#[path = "single_file.rs"]
mod single_file;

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

pub fn runtime(carriers: usize, roaming: bool) -> Runtime {
    Runtime::builder().carriers(carriers).roaming(roaming).build().unwrap()
}

/// Calls `body` with a runtime of anchored threads, and then with one of roaming threads.
#[track_caller]
pub fn with_runtimes(carriers: usize, body: fn(Runtime)) {
    for roaming in [false, true] {
        eprintln!("carriers: {carriers}, roaming: {roaming}");
        limited(move || body(runtime(carriers, roaming)));
    }
}

/// Runs `body` as an anchored thread, and then as a roaming one.
#[track_caller]
pub fn on_carriers(carriers: usize, body: fn()) {
    for roaming in [false, true] {
        eprintln!("carriers: {carriers}, roaming: {roaming}");
        limited(move || runtime(carriers, roaming).run(body));
    }
}

/// As [`on_carriers`] with one carrier, for a `body` that relies on threads taking turns.
#[track_caller]
pub fn in_single_file(body: fn()) {
    for roaming in [false, true] {
        eprintln!("roaming: {roaming}");
        limited(move || single_file::run(|| runtime(1, roaming), body));
    }
}

/// Runs `body` on an OS thread, and on both kinds of virtual thread with one carrier and with two.
#[track_caller]
pub fn everywhere(body: fn()) {
    limited(body);
    on_carriers(1, body);
    on_carriers(2, body);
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
        // SAFETY: the call has no arguments.
        unsafe { libc::sched_yield() };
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
