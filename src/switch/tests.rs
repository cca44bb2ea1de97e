//! Each routine, entered with known values in the two registers that it saves. Through the stubs,
//! the loss of one could hide behind a prologue that happens to save it as well.

use std::ptr;

use super::*;
use crate::Stack;

type Routine = unsafe extern "C" fn();

/// Calls `routine` with `arguments`, and returns the first two argument registers as it left them.
unsafe fn call_checked(routine: Routine, arguments: [usize; 4], seed: usize) -> [usize; 2] {
    let [mut first, mut second, third, fourth] = arguments;
    let (mut base, mut frame_pointer): (usize, usize) = (seed, !seed);
    // SAFETY: the block restores the two registers itself, and declares all others lost.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        arch::switch!(
            "push rbx; push rbp; mov rbx, r8; mov rbp, r9",
            "call r10",
            "mov r8, rbx; mov r9, rbp; pop rbp; pop rbx",
            inlateout("rdi") first, inlateout("rsi") second, in("rdx") third, in("rcx") fourth,
            inlateout("r8") base, inlateout("r9") frame_pointer, in("r10") routine,
        );
        #[cfg(target_arch = "aarch64")]
        arch::switch!(
            "stp x19, x29, [sp, -16]!; mov x19, x4; mov x29, x5",
            "blr x6; hint 36",
            "mov x4, x19; mov x5, x29; ldp x19, x29, [sp], 16",
            inlateout("x0") first, inlateout("x1") second, in("x2") third, in("x3") fourth,
            inlateout("x4") base, inlateout("x5") frame_pointer, in("x6") routine,
        );
    }
    assert_eq!((base, frame_pointer), (seed, !seed));
    [first, second]
}

#[unsafe(naked)]
unsafe extern "C" fn freeze_by_call() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("pop rax; jmp {}", sym asm_freeze);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("hint 34; b {}", sym asm_freeze);
}

#[test]
fn thaw_freeze_and_finish_keep_the_saved_registers() {
    unsafe extern "C" fn entry(_: Word, _: Sp, link: *const Link, command: usize) -> ! {
        // SAFETY: the test waits at `link` both times.
        unsafe {
            let [word, _] = call_checked(freeze_by_call, [command, 0, link as usize, 0], 0xb0b);
            finish(link, Word::new(ptr::without_provenance_mut(word + 1)))
        }
    }
    let stack = Stack::new(0).unwrap();
    let own_link = Link::new();
    let link: usize = ptr::from_ref(&own_link).expose_provenance();
    // SAFETY: each frozen stack is thawed once, and `entry` finishes.
    unsafe {
        let fresh: usize = prepare(stack.top(), &own_link, entry).addr();
        let [word, frozen] = call_checked(asm_thaw, [0, fresh, link, 7], 0xa11ce);
        assert_eq!(word, 7);
        assert_eq!(call_checked(asm_thaw, [8, frozen, link, 0], 0xca501), [9, 0]);
    }
}

#[test]
fn launch_and_transfer_keep_the_saved_registers() {
    unsafe extern "C" fn entry(saves: usize) -> Landing {
        let outer: *mut Sp = ptr::with_exposed_provenance_mut(saves);
        // SAFETY: the test is frozen at `outer` both times, and has room for this stack after it.
        unsafe {
            let arguments = [7, (*outer).addr(), outer.add(1) as usize, 0];
            let [word, _] = call_checked(asm_transfer, arguments, 0xb0b);
            Landing { to: *outer, arg: word + 1 }
        }
    }
    let stack = Stack::new(0).unwrap();
    let mut saves = [Sp::NULL; 2];
    let saves: *mut Sp = saves.as_mut_ptr();
    let (outer, top, entry) = (saves as usize, stack.top() as usize, entry as *const () as usize);
    // SAFETY: each frozen stack is thawed once, and `entry` returns.
    unsafe {
        assert_eq!(call_checked(asm_launch, [outer, top, outer, entry], 0xa11ce)[0], 7);
        let inner: usize = (*saves.add(1)).addr();
        assert_eq!(call_checked(asm_transfer, [8, inner, outer, 0], 0xca501)[0], 9);
    }
}
