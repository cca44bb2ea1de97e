//! The thread-locals of libraries that are loaded while blocks exist.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread as os;
use std::time::Duration;

use parkway::sync::{Barrier, OnceLock};
use parkway::{Runtime, thread};

use crate::plugin::{self, Plugin};
use crate::{child, hop, relayed, runtime, wait_until};

const TLS_MODELS: [&str; 3] = ["global-dynamic", "initial-exec", "global-dynamic"];

/// An emulator takes twenty times as long for each.
fn rounds(native: usize) -> usize {
    if child::is_emulated() { native / 10 } else { native }
}

#[test]
fn a_loaded_librarys_thread_locals_move_and_start_afresh() {
    extern "C" fn travel() {
        hop();
    }
    child::run(|| {
        relayed(|| {
            for path in TLS_MODELS.map(Plugin::build) {
                let plugin = Arc::new(Plugin::load(&path));
                plugin.assert_fresh(travel);
                for plugin in vec![plugin; 20] {
                    thread::spawn(move || plugin.assert_fresh(travel)).join().unwrap();
                }
            }
        });
    })
    .assert_success();
}

/// Each round's runtime makes its blocks while the library is being loaded, and retires them.
#[test]
fn a_block_that_is_made_during_a_dlopen_gets_the_librarys_thread_locals() {
    const THREADS: usize = 100;

    extern "C" fn travel() {
        thread::yield_now();
    }
    child::run(|| {
        let paths = TLS_MODELS.map(Plugin::build);
        for (round, path) in paths.iter().cycle().take(rounds(60)).enumerate() {
            let (plugin, go) = (OnceLock::new(), Barrier::new(2));
            let check = || Plugin::assert_fresh(plugin.wait(), travel);
            os::scope(|outside| {
                outside.spawn(|| {
                    go.wait();
                    plugin.get_or_init(|| Plugin::load(path));
                });
                runtime(1).run(|| {
                    thread::scope(|scope| {
                        for number in 0..THREADS {
                            if number == round {
                                go.wait();
                            }
                            scope.spawn(check);
                        }
                    });
                });
            });
        }
    })
    .assert_success();
}

/// glibc walks and changes its list of threads for each of these, as blocks join and leave it.
#[test]
fn blocks_come_and_go_beside_dlopen_and_os_threads() {
    child::run(|| {
        let (path, done) = (Plugin::build("initial-exec"), AtomicBool::new(false));
        extern "C" fn stay() {}
        os::scope(|outside| {
            outside.spawn(|| {
                while !done.load(SeqCst) {
                    let plugin = Plugin::load(&path);
                    os::scope(|scope| drop(scope.spawn(|| plugin.assert_fresh(stay))));
                }
            });
            let churn = outside.spawn(|| {
                (0..rounds(30))
                    .for_each(|_| runtime(2).run(|| crate::while_parked(200, || (), || ())));
            });
            let outcome = churn.join();
            done.store(true, SeqCst);
            outcome.unwrap();
        });
    })
    .assert_success();
}

/// The first spawn checks glibc on another block, and that takes the lock which `dlopen` holds.
#[test]
fn the_first_runtime_and_spawn_may_come_from_a_librarys_constructor() {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    static RAN: AtomicBool = AtomicBool::new(false);
    extern "C" fn spawn() {
        RUNTIME.get_or_init(|| runtime(1)).spawn(|| RAN.store(true, SeqCst));
    }
    child::run(|| {
        load_with(spawn);
        wait_until("the thread ran", || RAN.load(SeqCst));
    })
    .assert_success();
}

/// Loads a library on a new OS thread, with `constructor` as its constructor.
fn load_with(constructor: extern "C" fn()) {
    let path = CString::new(plugin::compile("constructor", "-O")).unwrap();
    // SAFETY: no other thread of this process is using the environment.
    unsafe { std::env::set_var("CALL_BACK", (constructor as usize).to_string()) };
    // SAFETY: the library has no other code.
    os::spawn(move || unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW).addr() });
}

/// One check waits for the loader's lock, while the holder of that lock starts another.
#[test]
fn two_first_spawns_may_race_when_one_is_in_a_constructor() {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    static IS_LOADING: AtomicBool = AtomicBool::new(false);
    static RAN: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn spawn_later() {
        IS_LOADING.store(true, SeqCst);
        os::sleep(Duration::from_millis(200));
        RUNTIME.wait().spawn(|| RAN.fetch_add(1, SeqCst));
    }
    child::run(|| {
        let runtime = RUNTIME.get_or_init(|| runtime(1));
        load_with(spawn_later);
        wait_until("the constructor runs", || IS_LOADING.load(SeqCst));
        runtime.spawn(|| RAN.fetch_add(1, SeqCst));
        wait_until("both threads ran", || RAN.load(SeqCst) == 2);
    })
    .assert_success();
}

#[test]
fn blocks_are_made_and_wiped_while_a_constructor_runs() {
    static IS_LOADING: AtomicBool = AtomicBool::new(false);
    extern "C" fn never_return() {
        IS_LOADING.store(true, SeqCst);
        loop {
            os::sleep(Duration::from_secs(1));
        }
    }
    child::run(|| {
        // After this, a wipe has to ask which modules there are.
        let runtime = runtime(1);
        runtime.run(|| crate::while_parked(1, || (), || ()));
        let _plugin = Plugin::load(&Plugin::build("initial-exec"));
        load_with(never_return);
        wait_until("the constructor runs", || IS_LOADING.load(SeqCst));
        runtime.run(|| (0..2).for_each(|_| crate::while_parked(200, || (), || ())));
        // SAFETY: the call takes a number. `exit` would wait for the loader.
        unsafe { libc::_exit(7) }
    })
    .assert_exit(7);
}
