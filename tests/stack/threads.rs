//! The stacks of virtual threads.

use std::hint::black_box;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parkway::thread::{self, Builder, JoinHandle, State};
use parkway::{Runtime, Stack, remaining_stack};

use crate::limit::Kind;
use crate::usage::use_up_mappings;
use crate::{
    KERNELS, KIB, MIB, assert_running_stack_is_guarded, child, descend_to, eventually, is_resident,
    limit, limit_address_space, lock_memory, mappings, recurse_for_ever, run_on, seccomp, status,
};

fn runtime() -> Runtime {
    Runtime::builder().carriers(2).roaming(false).stack_size(256 * KIB).build().unwrap()
}

/// Threads that all have a stack at once.
struct Crowd<T> {
    threads: Vec<JoinHandle<T>>,
    released: Arc<AtomicBool>,
    /// The runtime's own, if none.
    stack_size: Option<usize>,
}

impl<T: Send + 'static> Crowd<T> {
    fn new() -> Self {
        Self { threads: Vec::new(), released: Arc::default(), stack_size: None }
    }

    fn sized(bytes: usize) -> Self {
        Self { stack_size: Some(bytes), ..Self::new() }
    }

    /// Adds a thread that calls `work`, and then parks.
    fn add(&mut self, work: fn() -> T) -> std::io::Result<()> {
        let released = Arc::clone(&self.released);
        let builder = self.stack_size.into_iter().fold(Builder::new(), Builder::stack_size);
        self.threads.push(builder.spawn(move || {
            let result: T = work();
            while !released.load(SeqCst) {
                thread::park();
            }
            result
        })?);
        Ok(())
    }

    fn of(count: usize, work: fn() -> T) -> Self {
        Self::new().with(count, work)
    }

    fn with(mut self, count: usize, work: fn() -> T) -> Self {
        (0..count).for_each(|_| self.add(work).unwrap());
        for member in &self.threads {
            eventually("a thread parks", || member.thread().state() == State::Parked);
        }
        self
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
        for kind in Kind::ALL {
            child::run(|| {
                kernel();
                let builder = Builder::new().name("diver".into()).stack_size(128 * KIB);
                kind.of(builder).spawn(recurse_for_ever).unwrap().join().unwrap();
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
        let huge = || _ = black_box(&mut std::mem::MaybeUninit::<[u8; MIB]>::uninit());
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
        spawn_until_out_of_mappings(|| true);
    })
    .assert_success();
    for flags in [libc::MCL_FUTURE, libc::MCL_CURRENT | libc::MCL_FUTURE] {
        child::run(|| spawn_until_out_of_mappings(|| lock_memory(flags))).assert_success();
    }
}

fn spawn_until_out_of_mappings(prepare: impl FnOnce() -> bool + Send) {
    runtime().run(|| {
        if !use_up_mappings(2000) || !prepare() {
            return;
        }
        let mut crowd = Crowd::new();
        let mut attempts = (0..5000).map(|_| crowd.add(assert_running_stack_is_guarded));
        let error = attempts.find_map(Result::err).expect("the limit is reached");
        assert!(error.to_string().contains("vm.max_map_count"), "{error}");
        assert!(crowd.join().len() > 500);
        thread::spawn(assert_running_stack_is_guarded).join().unwrap();
    });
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

#[test]
fn the_default_stack_has_2_mib() {
    let left = thread::spawn(remaining_stack).join().unwrap().unwrap();
    assert!((2 * MIB - 8 * KIB..2 * MIB + 64 * KIB).contains(&left), "{left}");
}

#[test]
fn hundreds_of_default_stacks_fit_in_1000_mib_and_the_next_spawn_names_the_limit() {
    // QEMU accepts a limit on the address space and does not apply it.
    if child::is_emulated() {
        return;
    }
    child::run(|| {
        limit_address_space(1000 * MIB);
        Kind::Roaming.runtime(2).run(|| {
            let mut crowd = Crowd::new();
            let mut attempts = (0..1000).map(|_| crowd.add(|| vec![1_u8; 20 * KIB]));
            let error = attempts.find_map(Result::err).expect("the limit is reached");
            let threads = crowd.join().len();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert!(error.to_string().contains("ulimit -v"), "{error}");
            assert!(threads >= 200, "only {threads} threads");
        });
    })
    .assert_success();
}

/// An unoptimised build's frames may spill into a second page.
#[test]
fn a_parked_thread_takes_one_page_of_stack_and_little_else() {
    const THREADS: usize = 20_000;
    // QEMU's own memory would be counted, and its pages may be larger.
    if child::is_emulated() {
        return;
    }
    // Besides that page: page tables, the control block, and any thread control block.
    let cases = [
        (Kind::Sharing, 256 * KIB, 1204),
        (Kind::Roaming, 256 * KIB, 5704),
        (Kind::Roaming, 2 * MIB, 9904),
    ];
    for (kind, size, besides) in cases {
        child::run(|| {
            kind.runtime(2).run(|| {
                let footprint = || status("VmRSS") + status("VmPTE");
                let before = footprint();
                let crowd = Crowd::sized(size).with(THREADS, || drop(black_box(Box::new(1))));
                let each = (footprint() - before) / THREADS;
                let pages = if cfg!(debug_assertions) { 2 } else { 1 };
                crowd.join();
                println!("{kind:?}, {size}: {each} bytes a thread");
                assert!(each <= pages * crate::page_size() + besides);
            });
        })
        .assert_success();
    }
}
