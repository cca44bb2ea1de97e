//! Which calls of `pthread_create` start a virtual thread.

use std::thread;

use parkway::{Handle, Runtime};

use crate::limit::{Kind, limited};
use crate::{beneath_run, child, is_virtual, spawns_virtual, usage};

const VARIABLE: &str = "PARKWAY_VIRTUAL_PTHREADS";

#[test]
fn they_are_on_beneath_run_through_every_way_to_spawn() {
    beneath_run(|| {
        assert!(spawns_virtual());
        assert!(thread::spawn(spawns_virtual).join().unwrap());
        assert!(parkway::thread::spawn(spawns_virtual).join().unwrap());
        assert!(Handle::current().run(spawns_virtual));
        let named = parkway::thread::Builder::new().name("named".into()).stack_size(5 << 20);
        assert!(named.spawn(spawns_virtual).unwrap().join().unwrap());
    });
}

#[test]
fn they_are_off_elsewhere() {
    limited(|| {
        parkway::run(|| ());
        assert!(!spawns_virtual());
        assert!(!parkway::thread::spawn(spawns_virtual).join().unwrap());
        assert!(!parkway::run(|| Kind::Roaming.runtime(1).run(spawns_virtual)));
    });
}

#[test]
fn pinned_and_blocking_give_an_os_thread() {
    beneath_run(|| {
        let children = [
            parkway::pinned(|| thread::spawn(|| (is_virtual(), spawns_virtual()))),
            parkway::blocking(|| thread::spawn(|| (is_virtual(), spawns_virtual()))),
        ];
        assert_eq!(children.map(|child| child.join().unwrap()), [(false, false); 2]);
    });
}

#[test]
fn a_runtime_that_has_them_counts_them_and_waits_for_them() {
    limited(|| {
        let runtime = Runtime::builder().carriers(1).virtual_pthreads(true).build().unwrap();
        let (sender, receiver) = std::sync::mpsc::channel();
        let late = move || (thread::sleep(crate::limit::ms(20)), sender.send(is_virtual()));
        runtime.run(|| drop(thread::spawn(late)));
        assert_eq!(runtime.metrics().spawned, 2);
        drop(runtime);
        assert_eq!(receiver.try_recv(), Ok(true));
    });
}

#[test]
fn they_never_share_thread_locals() {
    thread_local!(static MARK: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    child::run(|| {
        let builder = Runtime::builder().carriers(1).virtual_pthreads(true);
        // SAFETY: the one thread that shares does not switch.
        unsafe { builder.share_thread_locals() }.build_global().unwrap();
        let child = parkway::thread::spawn(|| {
            MARK.set(true);
            thread::spawn(|| (is_virtual(), MARK.get())).join().unwrap()
        });
        assert_eq!(child.join().unwrap(), (true, false));
        assert!(!parkway::run(|| MARK.get()));
    })
    .assert_success();
}

#[test]
fn the_variable_makes_all_virtual_but_the_runtimes_own() {
    child::run_with_env(&[(VARIABLE, " On "), ("PARKWAY_CARRIERS", "1")], || {
        let before = usage::os_threads();
        assert!(spawns_virtual());
        // Two carriers, a monitor and a housekeeper.
        let runtime = Kind::Roaming.runtime(2);
        assert!(usage::os_threads() >= before + 4);
        assert!(runtime.run(spawns_virtual));
        let outsider = parkway::pinned(|| {
            thread::spawn(|| {
                let inside = [parkway::pinned(spawns_virtual), parkway::blocking(spawns_virtual)];
                (is_virtual(), spawns_virtual(), inside)
            })
        });
        assert_eq!(outsider.join().unwrap(), (false, true, [false; 2]));
    })
    .assert_success();
}

#[test]
fn the_variable_makes_none_virtual() {
    child::run_with_env(&[(VARIABLE, "0")], || {
        assert_eq!(parkway::run(|| (is_virtual(), spawns_virtual())), (true, false));
        assert!(!Runtime::builder().virtual_pthreads(true).build().unwrap().run(spawns_virtual));
    })
    .assert_success();
}

#[test]
fn a_value_that_makes_no_sense_is_named() {
    child::run_with_env(&[(VARIABLE, "sometimes")], || _ = spawns_virtual())
        .assert_aborted("PARKWAY_VIRTUAL_PTHREADS=\"sometimes\": expected true or false");
}

#[test]
fn a_runtime_that_cannot_start_fails_the_call_with_its_cause() {
    child::run_with_env(&[(VARIABLE, "1"), ("PARKWAY_CARRIERS", "none")], || {
        assert_eq!(
            thread::Builder::new().spawn(|| ()).unwrap_err().raw_os_error(),
            Some(libc::EAGAIN)
        );
    })
    .assert_success()
    .assert_stderr("cannot start a virtual thread: PARKWAY_CARRIERS=\"none\"");
}
