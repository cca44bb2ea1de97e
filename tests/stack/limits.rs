//! Running out of mappings or address space.

use std::io;

use parkway::Stack;

use crate::usage::use_up_mappings;
use crate::{
    KERNELS, KIB, MIB, assert_guarded, child, limit_address_space, lock_memory, mappings, seccomp,
    status,
};

fn make_until_refused(size: usize) -> (Vec<Stack>, io::Error) {
    let mut stacks: Vec<Stack> = Vec::with_capacity(100_000);
    while stacks.len() < stacks.capacity() {
        match Stack::new(size) {
            Ok(stack) => stacks.push(stack),
            Err(error) => return (stacks, error),
        }
    }
    panic!("no limit was reached");
}

#[test]
fn with_mprotect_guards_the_error_names_max_map_count_and_the_process_goes_on() {
    child::run(|| {
        seccomp::deny_guard_regions();
        if !use_up_mappings(2000) {
            return;
        }
        let (mut stacks, error) = make_until_refused(256 * KIB);
        assert_eq!(error.kind(), io::ErrorKind::OutOfMemory);
        assert!(error.to_string().contains("vm.max_map_count"), "{error}");
        assert!(stacks.len() > 500, "only {} stacks", stacks.len());
        stacks.iter_mut().for_each(assert_guarded);

        // Each of these needs mappings of its own.
        assert_eq!(std::thread::spawn(|| vec![1_u8; 8 * MIB].len()).join().unwrap(), 8 * MIB);
        stacks.clear();
        assert_guarded(&mut Stack::new(256 * KIB).unwrap());
        assert_guarded(&mut Stack::new(MIB).unwrap());
    })
    .assert_success();
}

/// The kernel refuses guard regions in locked memory, whether it was mapped before or after.
#[test]
fn after_mlockall_running_out_of_mappings_is_still_an_error() {
    for flags in [libc::MCL_FUTURE, libc::MCL_CURRENT | libc::MCL_FUTURE] {
        child::run(|| {
            // With guard regions, the pool then has many slots that are not yet guarded.
            let _earlier = Vec::from_iter((0..12_000).map(|_| Stack::new(0).unwrap()));
            if !use_up_mappings(2000) || !lock_memory(flags) {
                return;
            }
            let (mut stacks, error) = make_until_refused(0);
            assert_eq!(error.kind(), io::ErrorKind::OutOfMemory);
            assert!(error.to_string().contains("vm.max_map_count"), "{error}");
            assert!(stacks.len() > 500, "only {} stacks", stacks.len());
            stacks.iter_mut().for_each(assert_guarded);
            assert_eq!(std::thread::spawn(|| vec![1_u8; 8 * MIB].len()).join().unwrap(), 8 * MIB);
        })
        .assert_success();
    }
}

#[test]
fn without_address_space_the_error_names_the_limit() {
    // QEMU accepts a limit on the address space and does not apply it.
    if child::is_emulated() {
        return;
    }
    for kernel in KERNELS {
        child::run(|| {
            kernel();
            limit_address_space(status("VmSize") + 300 * MIB);
            let (mut stacks, error) = make_until_refused(MIB);
            assert_eq!(error.kind(), io::ErrorKind::OutOfMemory);
            assert!(error.to_string().contains("ulimit -v"), "{error}");
            stacks.iter_mut().for_each(assert_guarded);
            assert!(stacks.len() > 200, "only {} stacks", stacks.len());
            assert_eq!(std::hint::black_box(vec![1_u8; 8 * MIB]).len(), 8 * MIB);
            stacks.pop();
            assert_guarded(&mut Stack::new(MIB).unwrap());
            // One pool gives up the address space that another needs.
            stacks.truncate(stacks.len() - 60);
            assert_guarded(&mut Stack::new(20 * MIB).unwrap());
        })
        .assert_success();
    }
}

#[test]
fn guard_regions_take_no_mappings_and_mprotect_takes_two() {
    for kernel in KERNELS {
        child::run(|| {
            kernel();
            let before: usize = mappings();
            let stacks: Vec<Stack> = (0..2000).map(|_| Stack::new(0).unwrap()).collect();
            let expected = if seccomp::has_guard_regions() { 0..20 } else { 4000..4200 };
            assert!(expected.contains(&(mappings() - before)), "{before} to {}", mappings());
            drop(stacks);
        })
        .assert_success();
    }
}
