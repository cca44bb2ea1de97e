//! For tests that rely on threads taking turns.

use std::panic;
use std::time::Duration;

use parkway::{Runtime, thread};

/// Runs `body` as an anchored thread, on a runtime with one carrier that `build` makes.
///
/// Its children are anchored too. A spare runs only roaming threads, so no two of them run at once.
pub fn run(build: impl FnOnce() -> Runtime, body: impl FnOnce() + Send + 'static) {
    let runtime: Runtime = build();
    let anchored = || thread::Builder::new().roaming(false).spawn(body).unwrap();
    if let Err(payload) = runtime.run(anchored).join() {
        // Dropping it would wait for the threads that the failure has stranded.
        _ = runtime.shutdown_timeout(Duration::ZERO);
        panic::resume_unwind(payload);
    }
}
