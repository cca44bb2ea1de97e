//! How much room a stack has, and how much of it was used.

use std::io::ErrorKind;

use parkway::{Continuation, Stack, Step, Yielder, remaining_stack};

use crate::{
    KERNELS, KIB, MIB, assert_guarded, child, descend_to, limit, recurse_for_ever, run_on, seccomp,
};

#[test]
fn a_stack_has_at_least_what_was_asked_and_a_guard_besides() {
    for kernel in KERNELS {
        child::run(|| {
            kernel();
            for size in [0, 1, 4097, 64 * KIB, 64 * KIB + 1, 100_001, 256 * KIB, 3 * MIB + 1] {
                let mut stack = Stack::new(size).unwrap();
                assert!(stack.size() >= size && stack.size() <= (64 * KIB).max(size + size / 4));
                assert!(run_on(&mut stack, remaining_stack).unwrap() >= size);
                run_on(&mut stack, || descend_to(2 * KIB));
                assert_guarded(&mut stack);
            }
        })
        .assert_success();
    }
}

#[test]
fn a_small_stack_has_what_was_asked_and_the_same_guard() {
    for kernel in KERNELS {
        child::run(|| {
            kernel();
            for size in [0, 4 * KIB, 4097, 16 * KIB, 50_001, MIB] {
                let mut stack = Stack::small(size).unwrap();
                assert!(stack.size() >= size && stack.size() <= (4 * KIB).max(size + size / 4));
                assert!(run_on(&mut stack, remaining_stack).unwrap() >= size);
                let limit = run_on(&mut stack, limit);
                assert!(seccomp::is_readable(limit));
                assert!(
                    !seccomp::is_readable(limit - 1) && !seccomp::is_readable(limit - 64 * KIB)
                );
            }
        })
        .assert_success();
    }
    child::run(|| run_on(&mut Stack::small(8 * KIB).unwrap(), recurse_for_ever))
        .assert_aborted("has overflowed its stack of 8 KiB");
}

#[test]
fn every_stack_is_guarded_whether_new_or_reused() {
    for kernel in KERNELS {
        child::run(|| {
            kernel();
            for _ in 0..2 {
                let mut stacks: Vec<Stack> =
                    (0..400).map(|_| Stack::new(256 * KIB).unwrap()).collect();
                stacks.iter_mut().for_each(assert_guarded);
            }
        })
        .assert_success();
    }
}

#[test]
fn the_largest_size_works_and_larger_ones_name_the_limit() {
    assert_guarded(&mut Stack::new(1 << 30).unwrap());
    for size in [(1 << 30) + 1, usize::MAX / 2, usize::MAX] {
        let error = Stack::new(size).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("limit of 1 GiB"), "{error}");
    }
}

#[test]
fn a_continuations_default_stack_has_256_kib() {
    let mut c = Continuation::new(|_: &Yielder<(), ()>, ()| remaining_stack().unwrap());
    assert!(matches!(c.resume(()), Step::Done(left) if (256 * KIB..320 * KIB + 1).contains(&left)));
}

#[test]
fn what_remains_is_that_of_the_innermost_stack() {
    assert_eq!(remaining_stack(), None);
    assert_eq!(parkway::pinned(remaining_stack), None);
    run_on(&mut Stack::new(MIB).unwrap(), || {
        let inner = run_on(&mut Stack::new(0).unwrap(), || parkway::pinned(remaining_stack));
        assert!(inner.unwrap() <= 128 * KIB);
        assert!(remaining_stack().unwrap() > 1000 * KIB);
    });
}

#[test]
fn the_high_water_mark_is_the_deepest_use_since_the_stack_was_made() {
    // The second stack is the first one again, from the pool.
    for _ in 0..2 {
        let mut stack = Stack::new(640 * KIB).unwrap();
        assert_eq!(stack.high_water_mark(), 0);
        for (used, deepest) in [(10, 10), (300, 300), (50, 300)] {
            run_on(&mut stack, || descend_to(remaining_stack().unwrap() - used * KIB));
            let mark: usize = stack.high_water_mark();
            assert!((deepest * KIB..(deepest + 4) * KIB).contains(&mark), "{mark}");
        }
    }
}
