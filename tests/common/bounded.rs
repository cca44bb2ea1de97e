//! Turns a hang into a failure. Include it with `#[path = "../common/bounded.rs"] mod bounded;`.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

const TIME_LIMIT: Duration = Duration::from_secs(90);

/// Runs `body` on an OS thread of its own, and gives up on it if it takes too long.
pub fn on_os_thread(body: impl FnOnce() + Send + 'static) {
    let (alive, ended) = mpsc::channel::<()>();
    let handle = thread::spawn(move || {
        let _alive = alive;
        body();
    });
    assert_eq!(ended.recv_timeout(TIME_LIMIT), Err(RecvTimeoutError::Disconnected), "it hung");
    handle.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
}

/// Runs `body` on a virtual thread, in a runtime of its own.
pub fn on_carriers(carriers: usize, body: impl FnOnce() + Send + 'static) {
    on_os_thread(move || parkway::Runtime::builder().carriers(carriers).build().unwrap().run(body));
}
