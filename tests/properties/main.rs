//! Random programs against models. `cargo test --lib --test properties properties` runs these, and
//! the one that drives the state word.
//!
//! | Files | The programs |
//! |---|---|
//! | `program`, `model`, `lockstep`, `parallel` | Threads park, unpark, yield, sleep, interrupt and join. |
//! | `sync` | Threads wait for channels, semaphores and locks. |
//! | `continuations` | Trees of continuations suspend, pin, panic and are dropped. |
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` say how many programs, and which.

#[allow(dead_code, unused_macros, reason = "it is the harness of all the tests of `sync`")]
#[path = "../sync/harness.rs"]
mod harness;
#[path = "../common/limit.rs"]
mod limit;
#[path = "../common/property.rs"]
mod property;

mod continuations;
mod lockstep;
mod model;
mod parallel;
mod program;
mod sync;

use property::check;
