//! What a burst of threads leaves in the pools costs neither a shutdown nor another runtime.
//!
//! The work is counted by the kernel, in sleeps and page faults, so the machine's load does not matter.

use nix::sys::resource::{Usage, UsageWho, getrusage};
use parkway::sync::Barrier;
use parkway::{Runtime, thread};

use crate::child;
use crate::limit::{Kind, ms};

/// Has `count` threads alive at once, and returns when all have ended.
fn burst(runtime: &Runtime, count: usize) {
    let all = Barrier::new(count);
    let start = || thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(|| all.wait()))));
    runtime.run(start);
}

/// How much `action` adds to one of the process's counters.
fn counted(counter: fn(&Usage) -> libc::c_long, action: impl FnOnce()) -> usize {
    let read = || counter(&getrusage(UsageWho::RUSAGE_SELF).unwrap()) as usize;
    let before: usize = read();
    action();
    read() - before
}

#[test]
fn a_shutdown_does_not_wait_once_for_each_thread_that_there_has_been() {
    let threads: usize = if child::is_emulated() { 4000 } else { 20_000 };
    child::run(|| {
        let runtime: Runtime = Kind::Roaming.runtime(2);
        burst(&runtime, threads);
        crate::limit::until(|| runtime.metrics().alive == 0);
        let shut_down = || runtime.shutdown_timeout(ms(100)).unwrap();
        let sleeps: usize = counted(Usage::voluntary_context_switches, shut_down);
        assert!(sleeps < threads / 10, "{sleeps} sleeps");
    })
    .assert_success();
}

#[test]
fn dropping_one_runtime_leaves_the_pools_warm_for_another() {
    const THREADS: usize = 1000;
    // An emulator has page faults of its own.
    if child::is_emulated() {
        return;
    }
    child::run(|| {
        let busy: Runtime = Kind::Roaming.runtime(1);
        let cold: usize = counted(Usage::minor_page_faults, || burst(&busy, THREADS));
        burst(&busy, THREADS);
        Kind::Roaming.runtime(1).run(|| ());
        let afterwards: usize = counted(Usage::minor_page_faults, || burst(&busy, THREADS));
        assert!(afterwards < cold / 4, "{afterwards} page faults, and {cold} from cold");
    })
    .assert_success();
}
