//! Roaming threads: what moves with them, what works on them, and who runs them.
//!
//! `.ci/steps/release` runs these again under fat LTO, where a stale thread-local would show.

#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;
#[path = "../common/roaming.rs"]
mod roaming;
#[path = "../common/seccomp.rs"]
mod seccomp;

mod blocked;
mod computing;
mod ending;
mod isolation;
mod on_carrier;
mod scheduling;
mod spares;
mod std_calls;

use std::fs;
use std::path::PathBuf;

use roaming::{PATIENCE, block_for, gettid, hop, relayed, runtime, wait_until};

/// The folders in `/proc` of this process's OS threads that have this name.
fn os_threads(name: &str) -> Vec<PathBuf> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let named = |task: &PathBuf| {
        fs::read_to_string(task.join("comm")).is_ok_and(|comm| comm.trim_end() == name)
    };
    tasks.filter(named).collect()
}

/// How often the OS threads with these names have gone to sleep.
fn sleeps_of(names: &[&str]) -> u64 {
    let sleeps = |task: PathBuf| -> Option<u64> {
        let status: String = fs::read_to_string(task.join("status")).ok()?;
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count?.trim().parse().ok()
    };
    names.iter().flat_map(|name| os_threads(name)).filter_map(sleeps).sum()
}
