//! The stacks of virtual threads.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parkway::thread::{self, Builder, JoinHandle, State};
use parkway::{Runtime, Stack, remaining_stack};

use crate::usage::use_up_mappings;
use crate::{
    KERNELS, KIB, MIB, assert_running_stack_is_guarded, child, descend_to, is_resident, limit,
    mappings, recurse_for_ever, run_on, seccomp, status,
};

fn runtime() -> Runtime {
    Runtime::builder().carriers(2).roaming(false).stack_size(256 * KIB).build().unwrap()
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "never happened: {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Threads that all have a stack at once.
struct Crowd<T> {
    threads: Vec<JoinHandle<T>>,
    released: Arc<AtomicBool>,
}

impl<T: Send + 'static> Crowd<T> {
    fn new() -> Self {
        Self { threads: Vec::new(), released: Arc::default() }
    }

    /// Adds a thread that calls `work`, and then parks.
    fn add(&mut self, work: fn() -> T) -> std::io::Result<()> {
        let released = Arc::clone(&self.released);
        self.threads.push(Builder::new().spawn(move || {
            let result: T = work();
            while !released.load(SeqCst) {
                thread::park();
            }
            result
        })?);
        Ok(())
    }

    fn of(count: usize, work: fn() -> T) -> Self {
        let mut crowd = Self::new();
        (0..count).for_each(|_| crowd.add(work).unwrap());
        for member in &crowd.threads {
            eventually("a thread parks", || member.thread().state() == State::Parked);
        }
        crowd
    }

    fn join(self) -> Vec<T> {
        self.released.store(true, SeqCst);
        self.threads.iter().for_each(|member| member.thread().unpark());
        self.threads.into_iter().map(|member| member.join().unwrap()).collect()
    }
}

#[test]
fn an_overflow_names_the_thread_its_size_and_the_remedy() {
    for kernel in KERNELS {
        for roaming in [false, true] {
            child::run(|| {
                kernel();
                let builder = Builder::new().name("diver".into()).stack_size(128 * KIB);
                builder.roaming(roaming).spawn(recurse_for_ever).unwrap().join().unwrap();
            })
            .assert_aborted("'diver'")
            .assert_stderr("has overflowed its stack of 128 KiB")
            .assert_stderr("raise it with Builder::stack_size or PARKWAY_STACK_SIZE");
        }
    }
}

#[test]
fn an_overflow_is_reported_after_a_park_and_with_a_first_frame_larger_than_the_stack() {
    child::run(|| {
        runtime().run(|| {
            thread::spawn(|| thread::sleep(Duration::from_millis(1))).join().unwrap();
            recurse_for_ever();
        });
    })
    .assert_aborted("has overflowed its stack of 256 KiB");
    child::run(|| {
        let huge = || _ = std::hint::black_box(&mut std::mem::MaybeUninit::<[u8; MIB]>::uninit());
        runtime().spawn(huge).join().unwrap();
    })
    .assert_aborted("has overflowed its stack of 256 KiB");
}

#[test]
fn an_overflow_in_a_generator_names_the_virtual_thread() {
    child::run(|| {
        let dive = || run_on(&mut Stack::new(0).unwrap(), recurse_for_ever);
        Builder::new().name("diver".into()).spawn(dive).unwrap().join().unwrap();
    })
    .assert_aborted("a continuation on ")
    .assert_stderr("'diver'")
    .assert_stderr("has overflowed its stack of 64 KiB; raise it with Stack::new");
}

#[test]
fn a_thread_has_at_least_the_stack_it_asked_for() {
    runtime().run(|| {
        for size in [0, 1, 100_001, 256 * KIB, 3 * MIB + 1] {
            let thread = Builder::new().stack_size(size).spawn(remaining_stack).unwrap();
            assert!(thread.join().unwrap().unwrap() >= size, "{size}");
        }
        let error = Builder::new().stack_size(usize::MAX).spawn(|| ()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    });
}

#[test]
fn stacks_that_carriers_take_in_batches_are_all_guarded() {
    for kernel in KERNELS {
        child::run(|| {
            kernel();
            runtime().run(|| Crowd::of(1000, assert_running_stack_is_guarded).join());
        })
        .assert_success();
    }
}

#[test]
fn without_mappings_spawn_fails_and_every_thread_already_spawned_runs() {
    child::run(|| {
        seccomp::deny_guard_regions();
        runtime().run(|| {
            if !use_up_mappings(2000) {
                return;
            }
            let mut crowd = Crowd::new();
            let mut attempts = (0..5000).map(|_| crowd.add(assert_running_stack_is_guarded));
            let error = attempts.find_map(Result::err).expect("the limit is reached");
            assert!(error.to_string().contains("vm.max_map_count"), "{error}");
            assert!(crowd.join().len() > 500);
            thread::spawn(assert_running_stack_is_guarded).join().unwrap();
        });
    })
    .assert_success();
}

#[test]
fn memory_goes_back_after_a_burst_of_deep_threads() {
    fn go_deep() -> usize {
        descend_to(32 * KIB);
        let page: usize = limit() + 128 * KIB;
        assert!(is_resident(page));
        page
    }
    for kernel in &KERNELS[..2] {
        child::run(|| {
            kernel();
            let runtime: Runtime = runtime();
            let pages: Vec<usize> = runtime.run(|| Crowd::of(300, go_deep).join());
            eventually("memory goes back", || !pages.iter().any(|&page| is_resident(page)));
        })
        .assert_success();
    }
}

#[test]
fn a_runtime_that_is_dropped_leaves_no_stack_mapped() {
    for kernel in &KERNELS[..2] {
        child::run(|| {
            kernel();
            let before: usize = mappings();
            let limits: Vec<usize> = runtime().run(|| Crowd::of(2000, limit).join());
            assert_eq!(limits.into_iter().filter(|&limit| seccomp::is_readable(limit)).count(), 0);
            // The C library keeps the carriers' own stacks and heaps.
            assert!(mappings() < before + 40, "{before} to {}", mappings());
        })
        .assert_success();
    }
}

/// An unoptimised build's frames may spill into a second page.
#[test]
fn a_parked_thread_takes_one_page_of_stack_and_little_else() {
    const THREADS: usize = 20_000;
    // QEMU's own memory would be counted, and its pages may be larger.
    if child::is_emulated() {
        return;
    }
    child::run(|| {
        runtime().run(|| {
            let footprint = || status("VmRSS") + status("VmPTE");
            let before: usize = footprint();
            let crowd = Crowd::of(THREADS, || ());
            let each: usize = (footprint() - before) / THREADS;
            let pages: usize = if cfg!(debug_assertions) { 2 } else { 1 };
            assert!(each <= pages * crate::page_size() + 1204, "{each} bytes a thread");
            crowd.join();
        });
    })
    .assert_success();
}
