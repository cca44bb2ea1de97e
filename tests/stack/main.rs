//! Stacks: their sizes, their guards, and what they ask of the system.

#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;
#[path = "../common/seccomp.rs"]
mod seccomp;
#[path = "../common/usage.rs"]
mod usage;

mod faults;
mod lent;
mod limits;
mod memory;
// With so many mappings, QEMU takes most of a minute over each test.
#[cfg(not(parkway_emulated))]
mod moving;
mod resting;
mod sizes;
mod threads;

use std::fs;
use std::hint::black_box;
use std::time::{Duration, Instant};

use parkway::{Continuation, Stack, Step, Yielder, remaining_stack};
use usage::{is_resident, mappings};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Ways to set up a child's kernel: as it is, without guard regions, and lying about them.
const KERNELS: [fn(); 3] = [|| (), seccomp::deny_guard_regions, seccomp::fake_guard_regions];

fn run_on<T>(stack: &mut Stack, f: impl FnOnce() -> T) -> T {
    let body = |_: &Yielder<(), ()>, ()| f();
    match Continuation::scope_with_stack(stack, body, |mut c| c.resume(())) {
        Step::Done(result) => result,
        Step::Yielded(()) => unreachable!("the body has no way to suspend"),
    }
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "never happened: {what}");
        parkway::thread::sleep(Duration::from_millis(2));
    }
}

fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The lowest usable address of the running stack.
fn limit() -> usize {
    let local = 0_u8;
    let near: usize = black_box(&raw const local).addr() - remaining_stack().unwrap();
    (near + page_size() / 2) / page_size() * page_size()
}

/// Writes to the running stack until about `floor` bytes of it are left.
fn descend_to(floor: usize) {
    let mut frame = [0xff_u8; 256];
    black_box(&mut frame);
    if remaining_stack().unwrap() > floor {
        descend_to(floor);
    }
    black_box(&mut frame);
}

fn recurse_for_ever() {
    descend_for_ever(0);
}

fn descend_for_ever(depth: u64) -> u64 {
    if black_box(true) { black_box(descend_for_ever(depth + 1)) } else { depth }
}

fn assert_guarded(stack: &mut Stack) {
    run_on(stack, assert_running_stack_is_guarded);
}

fn assert_running_stack_is_guarded() {
    let limit: usize = limit();
    assert!(seccomp::is_readable(limit));
    assert!(!seccomp::is_readable(limit - 1));
    assert!(!seccomp::is_readable(limit - 64 * KIB));
}

/// Locks pages as they are touched, in the mappings that `flags` names. Returns `false` where the
/// process may not lock gigabytes.
fn lock_memory(flags: libc::c_int) -> bool {
    // SAFETY: the calls change no contents, and the mapping is this function's own.
    unsafe {
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let trial = libc::mmap(std::ptr::null_mut(), 8 << 30, libc::PROT_NONE, kind, -1, 0);
        let allowed = libc::mlock2(trial, 8 << 30, libc::MLOCK_ONFAULT) == 0;
        libc::munmap(trial, 8 << 30);
        allowed && !child::is_emulated() && libc::mlockall(flags | libc::MCL_ONFAULT) == 0
    }
}

fn limit_address_space(bytes: usize) {
    let limit = libc::rlimit { rlim_cur: bytes as u64, rlim_max: bytes as u64 };
    // SAFETY: the call only reads the limit.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
}

/// A line of `/proc/self/status`, in bytes.
fn status(field: &str) -> usize {
    let status: String = fs::read_to_string("/proc/self/status").unwrap();
    let line: &str = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * KIB
}
