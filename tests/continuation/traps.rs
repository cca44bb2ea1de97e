//! Faults that end a continuation and not the process. Each test runs in a child, since it installs
//! handlers.

use std::arch::asm;
use std::cell::Cell;
use std::hint::black_box;

use parkway::{Continuation, Stack, Step, Trap, Yielder, thread};

use crate::registers::assert_preserved;
use crate::{Plain, child, limit, panic_message};

const UNMAPPED: usize = 0x40;

fn endless() -> usize {
    let frame = [1_u8; 256];
    if black_box(true) { endless() + usize::from(black_box(&frame)[0]) } else { 0 }
}

fn one_huge_frame() -> usize {
    black_box(&mut [1_u8; 1 << 20]).len()
}

fn bad_read() -> usize {
    let mut word = UNMAPPED;
    // SAFETY: it faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {0}, [{0}]", inout(reg) word);
        #[cfg(target_arch = "aarch64")]
        asm!("ldr {0}, [{0}]", inout(reg) word);
    }
    word
}

macro_rules! instructions {
    ($($name:ident: $x86_64:literal $aarch64:literal,)*) => {$(
        #[unsafe(naked)]
        extern "C" fn $name() -> usize {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!($x86_64);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!($aarch64);
        }
    )*};
}

instructions! {
    undefined: "ud2" "udf 0",
    breakpoint: "int3" "brk 0",
}

/// Runs `guest` after one suspension.
fn run(
    stack: &mut Stack,
    guest: fn() -> usize,
    accept: impl Fn(&Trap) -> bool,
) -> Result<usize, Trap> {
    let body = |yielder: &Plain, ()| {
        yielder.suspend(());
        guest()
    };
    Continuation::scope_with_stack(stack, body, |mut c| {
        // SAFETY: no guest here owns or lends anything.
        let mut resume = || unsafe { c.resume_catching((), &accept) };
        assert_eq!(resume(), Ok(Step::Yielded(())));
        let mut outcome = None;
        assert_preserved(3, || outcome = Some(resume()));
        assert!(c.is_done());
        outcome.unwrap().map(|step| step.done().unwrap())
    })
}

fn each_kind_is_caught_on_one_stack() {
    let mut stack = Stack::new(0).unwrap();
    let mut trap = |guest| run(&mut stack, guest, |_| true).unwrap_err();
    for _ in 0..3 {
        assert!(trap(endless).is_overflow() && trap(one_huge_frame).is_overflow());
        let read: Trap = trap(bad_read);
        assert_eq!((read.signal(), read.address()), (libc::SIGSEGV, UNMAPPED));
        assert!(!read.is_overflow() && read.to_string().starts_with("invalid access to 0x40"));
        let illegal: Trap = trap(|| undefined());
        assert_eq!((illegal.signal(), illegal.pc()), (libc::SIGILL, undefined as *const () as _));
        assert_eq!(trap(|| breakpoint()).signal(), libc::SIGTRAP);
    }
    assert_eq!(run(&mut stack, || 7, |_| true), Ok(7));
}

#[test]
fn each_kind_of_trap_is_caught_again_and_again_on_each_kind_of_thread() {
    child::run(|| {
        each_kind_is_caught_on_one_stack();
        limit::on_kinds(&limit::Kind::ALL, 2, || {
            each_kind_is_caught_on_one_stack();
            thread::sleep(limit::ms(1));
        });
    })
    .assert_success();
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_division_by_zero_is_caught() {
    instructions!(divide: "xor ecx, ecx; div ecx" "",);
    child::run(|| {
        let trap = run(&mut Stack::new(0).unwrap(), || divide(), |_| true).unwrap_err();
        assert_eq!(trap.signal(), libc::SIGFPE);
    })
    .assert_success();
}

#[test]
fn a_trap_that_is_declined_goes_where_it_would_have_gone() {
    extern "C" fn earlier(_: i32) {
        // SAFETY: the call has no preconditions.
        unsafe { libc::_exit(42) }
    }
    let decline = |guest| _ = run(&mut Stack::new(0).unwrap(), guest, |_| false);
    child::run(|| decline(endless)).assert_aborted("has overflowed its stack");
    child::run(|| decline(bad_read)).assert_signal(libc::SIGSEGV);
    child::run(|| decline(|| undefined())).assert_signal(libc::SIGILL);
    child::run(|| {
        // SAFETY: the handler only exits.
        unsafe { libc::signal(libc::SIGILL, earlier as *const () as usize) };
        decline(|| undefined());
    })
    .assert_exit(42);
}

#[test]
fn only_a_fault_on_the_continuations_own_stack_during_that_call_is_caught() {
    let suspend_then = |then: fn(&Plain) -> usize| {
        let mut c = Continuation::new(move |yielder: &Plain, ()| then(yielder));
        // SAFETY: no trap is caught.
        _ = unsafe { c.resume_catching((), |_| true) };
        c.resume(());
    };
    let later = |yielder: &Plain| (yielder.suspend(()), undefined()).1;
    let on_resumer = |yielder: &Plain| yielder.on_resumer_stack(|| undefined());
    let inner =
        |_: &Plain| Continuation::new(|_: &Plain, ()| undefined()).resume(()).done().unwrap();
    // SAFETY: the call has no preconditions.
    let sent = |_: &Plain| unsafe { libc::raise(libc::SIGILL) } as usize;
    for then in [later, on_resumer, inner, sent] {
        child::run(|| suspend_then(then)).assert_signal(libc::SIGILL);
    }
}

#[test]
fn a_guest_inside_a_continuation_traps_and_its_host_goes_on() {
    child::run(|| {
        let mut host = Continuation::new(|yielder: &Yielder<(), Trap>, ()| {
            let asked = Cell::new(0);
            let accept = |_: &Trap| asked.replace(asked.get() + 1) == 0;
            yielder.suspend(run(&mut Stack::new(0).unwrap(), endless, accept).unwrap_err());
            asked.get()
        });
        assert!(host.resume(()).yielded().unwrap().is_overflow());
        assert_eq!(host.resume(()), Step::Done(1));

        let mut panics = Continuation::new(|_: &Plain, ()| assert!(black_box(false), "on purpose"));
        // SAFETY: it does not trap.
        assert_eq!(panic_message(|| unsafe { panics.resume_catching((), |_| true) }), "on purpose");
    })
    .assert_success();
}
