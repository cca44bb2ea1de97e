//! Stacks in the user's own memory.

use std::hint::black_box;
use std::io::ErrorKind;
use std::ptr::{self, NonNull};

use parkway::{Stack, remaining_stack, thread};

use crate::{KIB, child, descend_to, recurse_for_ever, run_on};

#[test]
fn frames_stay_inside_the_memory_however_it_is_aligned() {
    const MARGIN: usize = 256;
    for (offset, length) in [(0, 128 * KIB), (1, 128 * KIB), (63, 100_001), (64, 99_999)] {
        let mut memory = vec![7_u8; MARGIN + offset + length + MARGIN];
        let lent = &mut memory[MARGIN + offset..][..length];
        lent.fill(0);
        let addresses = lent.as_ptr().addr()..lent.as_ptr().addr() + length;
        // SAFETY: the vector outlasts the stack, and the body stops short of the limit.
        let mut stack = unsafe { Stack::from_memory(NonNull::from(lent)) }.unwrap();
        assert!((length - 192..length).contains(&stack.size()));
        let local = run_on(&mut stack, || {
            descend_to(32 * KIB);
            assert!(parkway::pinned(remaining_stack).unwrap() > length - 4 * KIB);
            ptr::from_ref(black_box(&black_box(0))).addr()
        });
        assert!(addresses.contains(&local));
        assert!((length - 34 * KIB..length).contains(&stack.high_water_mark()));
        drop(stack);
        let mut margins = memory[..MARGIN + offset].iter().chain(memory.iter().rev().take(MARGIN));
        assert!(margins.all(|&byte| byte == 7));
    }
}

#[test]
fn too_little_memory_is_an_error() {
    let mut memory = [0_u8; 4 * KIB - 1];
    // SAFETY: nothing runs on it.
    let error = unsafe { Stack::from_memory(NonNull::from(&mut memory[..])) }.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("needs 4 KiB"), "{error}");
}

#[test]
fn a_thread_may_park_on_it_and_an_overflow_into_the_users_guard_is_reported() {
    // SAFETY: the mapping is new and is never unmapped, and its lowest part is a guard.
    let guarded = || unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let guard = libc::mmap(ptr::null_mut(), 192 * KIB, libc::PROT_NONE, flags, -1, 0);
        let start = guard.byte_add(64 * KIB);
        assert_eq!(libc::mprotect(start, 128 * KIB, libc::PROT_READ | libc::PROT_WRITE), 0);
        let start = NonNull::new(start.cast()).unwrap();
        Stack::from_memory(NonNull::slice_from_raw_parts(start, 128 * KIB)).unwrap()
    };
    let dive = || {
        thread::sleep(std::time::Duration::from_millis(1));
        recurse_for_ever();
    };
    child::run(|| thread::spawn(move || run_on(&mut guarded(), dive)).join().unwrap())
        .assert_aborted("has overflowed its stack of 128 KiB");
}
