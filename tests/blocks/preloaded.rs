//! How blocks are made, as a preloaded library sees it and upsets it.

use std::env;
use std::process::Command;

use parkway::sync::OnceLock;
use parkway::thread;

use crate::plugin::{self, Plugin};
use crate::{child, runtime, while_parked};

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
    command.args(["--skip", "making::", "--skip", "preloaded::"]).env("STAMP_THREADS", "1");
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
