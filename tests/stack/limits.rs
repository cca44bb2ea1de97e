//! Running out of mappings or address space.

use std::io;

use parkway::Stack;

use crate::usage::use_up_mappings;
use crate::{KERNELS, KIB, MIB, assert_guarded, child, mappings, seccomp, status};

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

#[test]
fn without_address_space_the_error_names_the_limit() {
    // QEMU accepts a limit on the address space and does not apply it.
    if child::is_emulated() {
        return;
    }
    for kernel in KERNELS {
        child::run(|| {
            kernel();
            let bytes = (status("VmSize") + 300 * MIB) as u64;
            // SAFETY: the call only reads the limit.
            unsafe {
                libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes })
            };
            let (mut stacks, error) = make_until_refused(MIB);
            assert_eq!(error.kind(), io::ErrorKind::OutOfMemory);
            assert!(error.to_string().contains("ulimit -v"), "{error}");
            stacks.iter_mut().for_each(assert_guarded);
            stacks.pop();
            assert_guarded(&mut Stack::new(MIB).unwrap());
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
