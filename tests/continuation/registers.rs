//! Callee-saved registers across a switch.

use std::arch::naked_asm;
use std::hint::black_box;

use parkway::{Continuation, Stack};

use crate::Plain;

#[cfg(target_arch = "x86_64")]
const SAVED: usize = 6;
#[cfg(target_arch = "aarch64")]
const SAVED: usize = 19;

type Callback = extern "C" fn(&mut &mut dyn FnMut());

/// Loads every callee-saved register from `values`, calls `callback(f)`, and stores them back.
#[unsafe(naked)]
extern "C" fn call_with(f: &mut &mut dyn FnMut(), callback: Callback, values: &mut [u64; SAVED]) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".macro exchange_saved",
        ".set position, 0",
        ".irp register, rbx, rbp, r12, r13, r14, r15",
        "xchg \\register, [rdx + position]",
        ".set position, position + 8",
        ".endr",
        ".endm",
        "push rdx",
        "exchange_saved",
        "call rsi",
        "pop rdx",
        "exchange_saved",
        "ret",
        ".purgem exchange_saved",
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".macro exchange_saved",
        ".irp register, x19, x20, x21, x22, x23, x24, x25, x26, x27, x28, x29, \
         d8, d9, d10, d11, d12, d13, d14, d15",
        "ldr x9, [x2]",
        "str \\register, [x2], 8",
        "str x9, [sp, 16]",
        "ldr \\register, [sp, 16]",
        ".endr",
        ".endm",
        "stp x2, x30, [sp, -32]!",
        "exchange_saved",
        "blr x1",
        "ldp x2, x30, [sp]",
        "exchange_saved",
        "add sp, sp, 32",
        "ret",
        ".purgem exchange_saved",
    );
}

/// Checks that `f` leaves the callee-saved registers alone, having filled them from `seed`.
pub fn assert_preserved(seed: u64, mut f: impl FnMut()) {
    extern "C" fn callback(f: &mut &mut dyn FnMut()) {
        f();
    }
    let expected: [u64; SAVED] = std::array::from_fn(|index| seed << 8 | index as u64);
    let mut values: [u64; SAVED] = expected;
    call_with(&mut (&mut f as &mut dyn FnMut()), callback, &mut values);
    assert_eq!(values, expected);
}

/// Switches back and forth for as long as `go_on` says, with other values in each side's registers.
pub fn switch_and_check(stack: &mut Stack, mut go_on: impl FnMut(u64) -> bool) {
    let body = |yielder: &Plain, ()| {
        for round in (0..).take_while(|&round| go_on(round)) {
            assert_preserved(!round, || yielder.suspend(()));
        }
    };
    Continuation::scope_with_stack(stack, body, |mut c| {
        let mut round = 0;
        while !c.is_done() {
            assert_preserved(round, || _ = c.resume(()));
            round += 1;
        }
    });
}

#[test]
fn callee_saved_registers_survive_on_both_sides() {
    switch_and_check(&mut Stack::new(0).unwrap(), |round| round < 100);
}

#[test]
fn the_stack_is_aligned_at_entry_whatever_the_size_of_the_body() {
    fn with_body_of<const BYTES: usize>() {
        let captured = [0_u8; BYTES];
        let mut c = Continuation::new(move |_: &Plain, ()| {
            // The compiler trusts the stack's own alignment for this one.
            let local: u128 = black_box(captured).len() as u128;
            black_box(&raw const local).addr() % 16
        });
        assert_eq!(c.resume(()), parkway::Step::Done(0));
    }
    with_body_of::<0>();
    with_body_of::<1>();
    with_body_of::<8>();
    with_body_of::<24>();
    with_body_of::<2000>();
}
