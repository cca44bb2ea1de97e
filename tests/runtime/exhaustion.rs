//! With no descriptors, memory or mappings left: an error that names the cause, and the threads
//! that are running go on.

use std::io::{self, ErrorKind};
use std::time::Duration;

use parkway::{Runtime, thread};

use crate::limit::{Kind, ms, runtime, until};
use crate::{child, seccomp, usage};

#[cfg(target_env = "gnu")]
type Resource = libc::__rlimit_resource_t;
#[cfg(not(target_env = "gnu"))]
type Resource = libc::c_int;

/// Sets a soft limit, and returns the one before.
fn set_limit(resource: Resource, value: usize) -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the calls touch only `limit`.
    unsafe {
        assert_eq!(libc::getrlimit(resource, &mut limit), 0);
        let before = std::mem::replace(&mut limit.rlim_cur, value as _);
        assert_eq!(libc::setrlimit(resource, &limit), 0);
        before as usize
    }
}

/// Spawns until that fails. Then every thread must still sleep, wake and end, and make room.
fn spawn_until_refused(builder: fn() -> thread::Builder) -> io::Error {
    let mut handles = Vec::with_capacity(50_000);
    let error: io::Error = loop {
        assert!(handles.len() < handles.capacity(), "no limit was reached");
        match builder().spawn(|| (thread::park(), thread::sleep(Duration::from_micros(1)))) {
            Ok(handle) => handles.push(handle),
            Err(error) => break error,
        }
    };
    assert!(handles.len() > 10, "only {} threads: {error}", handles.len());
    handles.iter().for_each(|handle| handle.thread().unpark());
    handles.into_iter().for_each(|handle| _ = handle.join().unwrap());
    builder().spawn(|| ()).expect("the threads that ended have made room").join().unwrap();
    error
}

#[test]
fn without_descriptors() {
    child::run(|| {
        let running = runtime(1, true);
        let (descriptors, os_threads) = (usage::descriptors(), usage::os_threads());
        let before: usize = set_limit(libc::RLIMIT_NOFILE, descriptors + 1);
        let built = Runtime::builder().carriers(2).build().unwrap_err();
        for error in [built, thread::Builder::new().spawn(|| ()).unwrap_err()] {
            assert!(error.to_string().contains("ulimit -n"), "{error}");
        }
        running.run(|| thread::spawn(|| thread::sleep(ms(1))).join().unwrap());
        assert_eq!(usage::descriptors(), descriptors);
        until(|| usage::os_threads() == os_threads);

        // The default runtime is tried again.
        set_limit(libc::RLIMIT_NOFILE, before);
        thread::spawn(|| ()).join().unwrap();
    })
    .assert_success();
}

#[test]
fn without_address_space() {
    // QEMU accepts a limit on the address space and does not apply it.
    if child::is_emulated() {
        return;
    }
    // With the smallest stacks, a thread's block is a good part of what runs out.
    let builders = [thread::Builder::new, || thread::Builder::new().stack_size(1)];
    for (kind, builder) in Kind::ALL.into_iter().flat_map(|kind| builders.map(|one| (kind, one))) {
        child::run(|| {
            let runtime = kind.runtime(2);
            runtime.run(|| ());
            let before: usize = set_limit(libc::RLIMIT_AS, usage::bytes("VmSize") + (400 << 20));
            let error = runtime.run(|| spawn_until_refused(builder));
            set_limit(libc::RLIMIT_AS, before);
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert!(error.to_string().contains("ulimit -v"), "{error}");
        })
        .assert_success();
    }
    child::run(|| {
        let (descriptors, os_threads) = (usage::descriptors(), usage::os_threads());
        let before: usize = set_limit(libc::RLIMIT_AS, usage::bytes("VmSize") + (15 << 20));
        let error = Runtime::builder().carriers(32).build().unwrap_err();
        set_limit(libc::RLIMIT_AS, before);
        assert!(error.to_string().contains("memory"), "{error}");
        assert_eq!(usage::descriptors(), descriptors);
        until(|| usage::os_threads() == os_threads);
    })
    .assert_success();
}

/// Carriers' caches, the pools of other sizes and glibc's heaps could each hold all of such a limit.
#[test]
fn a_small_address_space_serves_burst_after_burst_of_any_size() {
    // QEMU accepts a limit on the address space and does not apply it.
    if child::is_emulated() {
        return;
    }
    let builders = [thread::Builder::new, || thread::Builder::new().stack_size(1)];
    let bursts = move || [0, 0, 1, 1, 0].map(|size| spawn_until_refused(builders[size]));
    for (mib, inside) in
        [100, 150, 200, 300].into_iter().flat_map(|mib| [(mib, false), (mib, true)])
    {
        child::run_with_env(&[("PARKWAY_CARRIERS", "4")], || {
            set_limit(libc::RLIMIT_AS, usage::bytes("VmSize") + (mib << 20));
            let errors = if inside { thread::spawn(bursts).join().unwrap() } else { bursts() };
            assert!(errors.iter().all(|error| error.to_string().contains("ulimit -v")));
        })
        .assert_success();
    }
}

/// `ulimit -d` counts every private mapping that can be written, so it stands for memory here.
#[test]
fn without_memory() {
    // QEMU does not apply this limit either.
    if child::is_emulated() {
        return;
    }
    for kind in Kind::ALL {
        child::run(|| {
            let runtime = kind.runtime(2);
            runtime.run(|| ());
            let before: usize = set_limit(libc::RLIMIT_DATA, usage::bytes("VmData") + (400 << 20));
            let error = runtime.run(|| spawn_until_refused(thread::Builder::new));
            set_limit(libc::RLIMIT_DATA, before);
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert!(
                ["ulimit", " -d"].iter().all(|part| error.to_string().contains(part)),
                "{error}"
            );
        })
        .assert_success();
    }
}

#[test]
fn without_mappings() {
    for kind in Kind::ALL {
        child::run(|| {
            seccomp::deny_guard_regions();
            let runtime = kind.runtime(2);
            if usage::use_up_mappings(2000) {
                let error = runtime.run(|| spawn_until_refused(thread::Builder::new));
                assert_eq!(error.kind(), ErrorKind::OutOfMemory);
                assert!(error.to_string().contains("vm.max_map_count"), "{error}");
            }
        })
        .assert_success();
    }
}
