//! Where blocks come from, what they cost, and what happens when there is no room for more.

use std::process::Command;
use std::sync::Arc;
use std::{env, fs, hint, io, ptr};

use nix::sys::resource::{Resource, setrlimit};
use parkway::sync::{OnceLock, RwLock};
use parkway::{Runtime, thread};

use crate::plugin::Plugin;
use crate::{child, plugin, runtime, usage, while_parked};

const THREADS: usize = 500;

/// How many OS threads start for the sake of [`THREADS`] blocks. It needs shim.c.
fn os_threads_for_blocks() -> usize {
    // SAFETY: shim.c defines the function with this type.
    let started: extern "C" fn() -> usize =
        unsafe { plugin::function(libc::RTLD_DEFAULT, c"threads_started") };
    let before = started();
    runtime(1).run(|| while_parked(THREADS, || (), || ()));
    started() - before
}

#[test]
fn making_and_retiring_blocks_starts_no_os_thread() {
    child::run_with_env(&[("LD_PRELOAD", &plugin::compile("shim", "-O"))], || {
        // The runtime has a few of its own, and the start-up checks take five.
        let count = os_threads_for_blocks();
        assert!(count < THREADS / 10, "{count} OS threads started");
    })
    .assert_success();
}

#[test]
fn donors_make_the_blocks_if_glibc_keeps_something_unknown_in_them() {
    let shim = plugin::compile("shim", "-O");
    child::run_with_env(&[("LD_PRELOAD", &shim), ("STAMP_THREADS", "1")], || {
        let count = os_threads_for_blocks();
        assert!(count >= 2 * THREADS, "only {count} OS threads started");
    })
    .assert_success();
}

#[test]
fn the_tests_of_the_other_files_pass_with_donors() {
    let runner = env::var("PARKWAY_TEST_RUNNER").unwrap_or_default();
    let mut command = Command::new("timeout");
    command.arg("600").args(runner.split_whitespace()).arg(env::current_exe().unwrap());
    command.args(["--skip", "making::"]).env("STAMP_THREADS", "1");
    // An emulator starts OS threads slowly, so there only the tests that need few blocks run.
    if child::is_emulated() {
        command.args([
            "identity::",
            "libc_calls::",
            "process::",
            "lifetime::a_reused",
            "loading::a_loaded",
        ]);
    }
    let output = command.env("LD_PRELOAD", plugin::compile("shim", "-O")).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("libc_calls::"), "{report}");
}

#[test]
fn each_block_has_a_thread_id_of_its_own() {
    let owner = || {
        let mut mutex = libc::PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
        // SAFETY: the mutex stays in place, and its third `int` is the id of its owner.
        unsafe {
            assert_eq!(libc::pthread_mutex_lock(&mut mutex), 0);
            ptr::from_ref(&mutex).cast::<u32>().add(2).read()
        }
    };
    let ids = std::sync::Mutex::new(std::collections::HashSet::new());
    let note = || assert!(ids.lock().unwrap().insert(owner()));
    runtime(2).run(|| while_parked(3000, note, || ()));
    assert!(ids.into_inner().unwrap().iter().all(|id| (1 << 22..1 << 30).contains(id)));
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
fn a_spawn_fails_while_malloc_does_and_leaves_glibcs_list_whole() {
    extern "C" fn stay() {}
    let (shim, library) = (plugin::compile("shim", "-O"), Plugin::build("initial-exec"));
    child::run_with_env(&[("LD_PRELOAD", &shim)], || {
        // SAFETY: shim.c defines the function with this type.
        let limit: extern "C" fn(i64) =
            unsafe { plugin::function(libc::RTLD_DEFAULT, c"limit_tables") };
        let plugin = OnceLock::new();
        runtime(1).run(|| {
            thread::scope(|scope| {
                let check = || Plugin::assert_fresh(plugin.wait(), stay);
                let spawn = || thread::Builder::new().spawn_scoped(scope, check).err();
                // The limit falls in the middle of a batch.
                limit(21);
                let error = (0..THREADS).find_map(|_| spawn());
                limit(-1);
                let later = (0..THREADS).find_map(|_| spawn());
                plugin.get_or_init(|| Plugin::load(&library));
                assert!(error.unwrap().to_string().contains("malloc failed; see RLIMIT_AS"));
                assert!(later.is_none());
            });
        });
    })
    .assert_success();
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
