//! Where blocks come from, what they cost, and what happens when there is no room for more.

use std::sync::Arc;
use std::{fs, hint, io};

use nix::sys::resource::{Resource, setrlimit};
use parkway::sync::RwLock;
use parkway::{Runtime, thread};

use crate::{checking_mutex, child, runtime, usage, while_parked};

#[test]
fn each_block_has_a_thread_id_of_its_own() {
    let owner = || {
        let mut mutex = checking_mutex();
        let word = if cfg!(target_env = "gnu") { 2 } else { 1 };
        // SAFETY: the mutex stays in place until it is unlocked, and that `int` is its owner's id.
        unsafe {
            assert_eq!(libc::pthread_mutex_lock(&mut mutex), 0);
            let owner = (&raw const mutex).cast::<u32>().add(word).read();
            assert_eq!(libc::pthread_mutex_unlock(&mut mutex), 0);
            owner
        }
    };
    let ids = std::sync::Mutex::new(std::collections::HashSet::new());
    let note = || assert!(ids.lock().unwrap().insert(owner()));
    runtime(2).run(|| while_parked(3000, note, || ()));
    assert!(ids.into_inner().unwrap().iter().all(|id| (1 << 22..1 << 28).contains(id)));
}

/// The resident memory and page tables that a parked thread takes once it has allocated.
pub fn parked_bytes(stack_size: usize, count: usize) -> usize {
    let footprint = || usage::bytes("VmRSS") + usage::bytes("VmPTE");
    let allocate = || drop(hint::black_box(Box::new(0_u64)));
    Runtime::builder().carriers(1).stack_size(stack_size).build().unwrap().run(|| {
        let before = footprint();
        (while_parked(count, allocate, footprint) - before) / count
    })
}

#[test]
#[cfg_attr(debug_assertions, ignore = "unoptimised frames take a second page of stack")]
fn a_parked_thread_is_small() {
    // An emulator's own memory hides the program's.
    if child::is_emulated() {
        return;
    }
    for (stack_size, most) in [(256 << 10, 9_800), (2 << 20, 14_000)] {
        child::run_with_env(&[("LD_PRELOAD", "")], || {
            let bytes = parked_bytes(stack_size, 20_000);
            assert!(bytes <= most, "{bytes} bytes with a stack of {stack_size}");
        })
        .assert_success();
    }
}

#[test]
fn running_out_of_address_space_is_an_error_that_names_the_limit() {
    // An emulator does not pass the limit on.
    if child::is_emulated() {
        return;
    }
    // With the small stacks, either they or the blocks may run out first.
    for (stack_size, least) in [(2 << 20, 200), (16 << 10, 2000)] {
        child::run_with_env(&[("LD_PRELOAD", "")], || {
            setrlimit(Resource::RLIMIT_AS, 1000 << 20, 1000 << 20).unwrap();
            runtime(2).run(|| {
                let (gate, mut threads) = (Arc::new(RwLock::new(())), Vec::with_capacity(100_000));
                let closed = gate.write().unwrap();
                let error: io::Error = loop {
                    let gate = gate.clone();
                    let wait = move || drop((hint::black_box(vec![1_u8; 100]), gate.read()));
                    match thread::Builder::new().stack_size(stack_size).spawn(wait) {
                        Ok(thread) => threads.push(thread),
                        Err(error) => break error,
                    }
                    thread::yield_now();
                };
                let names = |limit| error.to_string().contains(limit);
                assert!(names("RLIMIT_AS") || names("ulimit -v"), "{error}");
                assert!(threads.len() >= least, "only {} threads fit", threads.len());
                drop(closed);
                threads.into_iter().for_each(|thread| thread.join().unwrap());
            });
        })
        .assert_success();
    }
}

#[test]
fn a_runtime_that_ends_unmaps_its_blocks() {
    child::run_with_env(&[("LD_PRELOAD", "")], || {
        let blocks = std::sync::Mutex::new(Vec::new());
        // SAFETY: the call has no precondition.
        let note = || blocks.lock().unwrap().push(unsafe { libc::pthread_self() } as usize);
        runtime(1).run(|| while_parked(3000, note, || ()));
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let blocks = blocks.into_inner().unwrap();
        for line in maps.lines() {
            let mut ends =
                line.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).unwrap());
            let mapping = ends.next().unwrap()..ends.next().unwrap();
            assert!(!blocks.iter().any(|block| mapping.contains(block)), "{line} is left");
        }
    })
    .assert_success();
}
