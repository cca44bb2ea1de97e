//! Building, using and shutting down a `Runtime`.

#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;
#[path = "../common/seccomp.rs"]
mod seccomp;
#[path = "../common/seeded.rs"]
mod seeded;
#[path = "../common/usage.rs"]
mod usage;

mod bursts;
mod entry;
mod exhaustion;
mod leaks;
mod running;
mod settings;
mod shutdown;
// QEMU has no seccomp.
#[cfg(not(parkway_emulated))]
mod system_calls;
