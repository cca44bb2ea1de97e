//! SME's lazy save: a caller leaves ZA live, and says in `TPIDR2_EL0` where to save it.

use std::arch::asm;

use parkway::{Continuation, thread};

use crate::{Plain, limit};

const ROWS: usize = 3;
/// The longest that a row of ZA can be.
const MAX_ROW: usize = 256;

/// Calls `switch` with ZA dormant. Another stack runs meanwhile, so the save must have been made.
fn assert_saved_across(switch: impl FnOnce()) {
    const HWCAP2_SME: u64 = 1 << 23;
    // SAFETY: the call only reads the auxiliary vector.
    if unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_SME == 0 {
        return switch();
    }
    let contents: [u8; ROWS * MAX_ROW] = std::array::from_fn(|index| (index % 251) as u8 + 1);
    let mut buffer = [0_u8; ROWS * MAX_ROW + 1];
    let request: [usize; 2] = [buffer.as_mut_ptr().expose_provenance(), ROWS];
    let (row, pending, modes): (usize, usize, usize);
    // SAFETY: the processor has SME, and the request and its buffer outlast the save.
    unsafe {
        asm!(
            ".arch_extension sme",
            "smstart za; rdsvl {row}, 1; mov w12, 0",
            "ldr za[w12, 0], [{from}]",
            "ldr za[w12, 1], [{from}, 1, mul vl]",
            "ldr za[w12, 2], [{from}, 2, mul vl]",
            "msr tpidr2_el0, {request}",
            row = out(reg) row, from = in(reg) &contents, request = in(reg) &request, out("x12") _,
        );
        switch();
        asm!(".arch_extension sme", "mrs {}, tpidr2_el0; mrs {}, svcr", out(reg) pending, out(reg) modes);
    }
    assert_eq!((pending, modes), (0, 0));
    assert_eq!(buffer[..ROWS * row], contents[..ROWS * row]);
    assert_eq!(buffer[ROWS * row], 0);
}

#[test]
fn both_sides_of_a_continuation_save_za() {
    let body = |yielder: &Plain, ()| assert_saved_across(|| yielder.suspend(()));
    let mut c = Continuation::new(body);
    assert!(c.resume(()).is_yielded());
    assert!(c.resume(()).is_done());
    let mut empty = Continuation::new(|_: &Plain, ()| ());
    assert_saved_across(|| _ = empty.resume(()));
}

#[test]
fn a_thread_saves_za_whether_the_next_is_fresh_or_frozen() {
    limit::on_kinds(&limit::Kind::STAYING, 1, || {
        let other = thread::spawn(|| assert_saved_across(thread::yield_now));
        assert_saved_across(thread::yield_now);
        other.join().unwrap();
    });
}
