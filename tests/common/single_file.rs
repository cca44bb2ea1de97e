//! For tests that rely on threads taking turns.

use std::panic;
use std::time::{Duration, Instant};

use parkway::Runtime;

/// Runs `body` on a runtime with one carrier, which `build` makes.
///
/// A carrier that the kernel holds up may be sent a spare, which runs roaming threads beside it.
/// A failure in such a run shows nothing, so it is made again. One run must pass.
pub fn run(build: impl Fn() -> Runtime, body: impl FnOnce() + Copy + Send + 'static) {
    for tries_left in (0..20).rev() {
        let runtime: Runtime = build();
        let Err(payload) = runtime.spawn(body).join() else { return };
        let is_void: bool = had_a_spare(&runtime);
        // Dropping it would wait for the threads that the failure has stranded.
        _ = runtime.shutdown_timeout(Duration::ZERO);
        if !is_void || tries_left == 0 {
            panic::resume_unwind(payload);
        }
    }
}

/// A spare is counted only after it has started.
fn had_a_spare(runtime: &Runtime) -> bool {
    let start = Instant::now();
    while runtime.metrics().spares_started == 0 {
        if start.elapsed() > Duration::from_secs(2) {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}
