//! `parkway::run`, handles, and setting up the default runtime.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::panic::{self, RefUnwindSafe, UnwindSafe};
use std::process;

use parkway::sync::mpsc;
use parkway::{Handle, Runtime, thread};

use crate::child;
use crate::limit::{limited, message, on_drop, runtime};

const _: () = {
    const fn plain<T: Clone + Send + Sync + UnwindSafe + RefUnwindSafe + std::fmt::Debug>() {}
    plain::<Handle>();
};

#[test]
fn run_borrows_nests_and_leaves_detached_threads_running() {
    limited(|| {
        let (sender, receiver) = mpsc::channel();
        let mut words = vec!["one"];
        let detached = parkway::run(|| {
            parkway::run(|| words.push("two"));
            assert!(thread::current().is_virtual());
            thread::spawn(move || receiver.recv())
        });
        sender.send(words).unwrap();
        assert_eq!(detached.join().unwrap().unwrap(), ["one", "two"]);
    });
}

#[test]
fn run_drops_its_thread_locals_before_it_returns() {
    thread_local!(static KEPT: RefCell<Option<Box<dyn Send>>> = const { RefCell::new(None) });
    limited(|| {
        let (sender, receiver) = mpsc::channel();
        parkway::run(|| KEPT.set(Some(Box::new(on_drop(move || _ = sender.send(()))))));
        assert_eq!(receiver.try_recv(), Ok(()));
    });
}

#[test]
fn a_panic_comes_out_of_run_under_the_callers_name() {
    child::run(|| {
        let caller = std::thread::Builder::new().name("the caller of run".into()).spawn(|| {
            parkway::run(|| {
                assert_eq!(thread::current().name(), std::thread::current().name());
                panic!("inside")
            })
        });
        assert_eq!(message(caller.unwrap().join().unwrap_err()), "inside");
    })
    .assert_success()
    .assert_stderr("thread 'the caller of run'");
}

#[test]
fn exit_inside_run_flushes_and_gives_its_code() {
    let outcome = child::run(|| {
        parkway::run(|| {
            print!("unfinished line");
            process::exit(7)
        })
    });
    assert!(outcome.assert_exit(7).stdout.ends_with("unfinished line"));
}

// QEMU ignores a change of this limit.
#[cfg(not(parkway_emulated))]
#[test]
fn run_has_the_main_threads_stack() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};

    child::run(|| {
        let (_, hard) = getrlimit(Resource::RLIMIT_STACK).unwrap();
        for limit in [hard.min(24 << 20), hard] {
            setrlimit(Resource::RLIMIT_STACK, limit, hard).unwrap();
            let room = parkway::run(parkway::remaining_stack).unwrap() as u64;
            assert!(room > limit.min(1 << 30) - (64 << 10), "{room} of {limit}");
        }
    })
    .assert_success();
}

#[test]
fn the_default_runtime_is_set_up_once_and_before_its_use() {
    child::run(|| {
        let build = |carriers| Runtime::builder().carriers(carriers).build_global();
        assert_eq!(build(0).unwrap_err().kind(), ErrorKind::InvalidInput);
        build(3).unwrap();
        assert_eq!(build(1).unwrap_err().kind(), ErrorKind::AlreadyExists);
        assert_eq!(thread::spawn(|| Handle::current().metrics().carriers).join().unwrap(), 3);
    })
    .assert_success();
    child::run(|| {
        assert_eq!(Handle::current().metrics().spawned, 0);
        assert_eq!(Runtime::builder().build_global().unwrap_err().kind(), ErrorKind::AlreadyExists);
    })
    .assert_success();
}

#[test]
fn a_handle_reaches_its_runtime_from_anywhere() {
    limited(|| {
        let (home, other) = (runtime(3, true), runtime(1, false));
        let handle = home.run(|| parkway::blocking(Handle::current));
        let place = || (Handle::current().metrics().carriers, thread::current().is_roaming());
        let reach = || {
            let built = thread::Builder::new().runtime(&handle).spawn(place).unwrap();
            [handle.run(place), handle.spawn(place).join().unwrap(), built.join().unwrap()]
        };
        assert_eq!([reach(), other.run(reach)], [[(3, true); 3]; 2]);
        assert_eq!(home.handle().metrics().spawned, 7);
    });
}

#[test]
fn a_handle_outlives_its_runtime_and_then_starts_nothing() {
    limited(|| {
        let handle = runtime(1, true).handle();
        let error = thread::Builder::new().runtime(&handle).spawn(|| ()).unwrap_err();
        assert!(error.to_string().contains("has shut down"), "{error}");
        assert!(
            message(panic::catch_unwind(|| handle.run(|| ())).unwrap_err()).contains("shut down")
        );
        assert_eq!(handle.metrics().alive, 0);
    });
}

#[test]
fn the_caller_of_run_leaves_the_processs_signals_to_its_thread() {
    use nix::sys::signal::{SigSet, Signal};

    let blocks = |caller: i32| {
        let status = std::fs::read_to_string(format!("/proc/self/task/{caller}/status")).unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap().trim();
        u64::from_str_radix(mask, 16).unwrap() & 1 << (libc::SIGTERM - 1) != 0
    };
    limited(move || {
        let caller = nix::unistd::gettid().as_raw();
        let own_mask = parkway::run(|| (assert!(blocks(caller)), SigSet::thread_get_mask()).1);
        assert!(!own_mask.unwrap().contains(Signal::SIGTERM) && !blocks(caller));
    });
}
