//! Signals that arrive in the middle of a switch, as a profiler's do.

use std::ffi::c_int;
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use parkway::{Continuation, Stack};

use crate::{Plain, child, registers};

/// An address on each of the two stacks.
static STACKS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
/// How many signals arrived on each of them, and elsewhere.
static HITS: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];

fn here() -> usize {
    let local = 0_u8;
    black_box(&raw const local).addr()
}

/// Notes which stack the handler is on, and overwrites whatever was left below its pointer.
fn note_stack() -> usize {
    black_box([0xff_u8; 1024]);
    let near = |stack: &AtomicUsize| stack.load(Relaxed).abs_diff(here()) < 32 << 10;
    let index: usize = STACKS.iter().position(near).unwrap_or(2);
    HITS[index].fetch_add(1, Relaxed);
    index
}

fn prepare(signal: c_int, handler: extern "C" fn(c_int)) -> Stack {
    let mut stack = Stack::new(0).unwrap();
    STACKS[0].store(here(), Relaxed);
    let body = |_: &Plain, ()| STACKS[1].store(here(), Relaxed);
    Continuation::scope_with_stack(&mut stack, body, |mut c| c.resume(()));
    // SAFETY: the handlers here take no lock that the interrupted code takes.
    unsafe { libc::signal(signal, handler as usize) };
    stack
}

#[test]
fn registers_survive_a_storm_of_signals_which_all_land_on_a_real_stack() {
    extern "C" fn handler(_: c_int) {
        note_stack();
    }
    child::run(|| {
        let mut stack: Stack = prepare(libc::SIGUSR1, handler);
        // SAFETY: the call has no preconditions.
        let target = unsafe { libc::pthread_self() };
        let stop = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    // SAFETY: the target outlives this scope.
                    unsafe { libc::pthread_kill(target, libc::SIGUSR1) };
                    thread::sleep(Duration::from_micros(1));
                }
            });
            let too_few = |hits: &AtomicUsize| hits.load(Relaxed) < 500;
            registers::switch_and_check(&mut stack, |_| HITS[..2].iter().any(too_few));
            stop.store(true, Relaxed);
        });
        assert_eq!(HITS[2].load(Relaxed), 0);
    })
    .assert_success();
}

/// The trap flag raises a signal after every instruction, so nothing is left to chance.
#[cfg(target_arch = "x86_64")]
#[test]
fn at_every_instruction_the_stack_is_real_and_unwinds_to_the_start_of_the_thread() {
    /// The canonical frame address of the thread's outermost frame.
    static END: AtomicUsize = AtomicUsize::new(0);
    static STRAYS: AtomicUsize = AtomicUsize::new(0);

    fn outermost_frame() -> usize {
        let mut end = 0;
        // SAFETY: no other thread takes a backtrace.
        unsafe {
            backtrace::trace_unsynchronized(|frame| {
                end = frame.sp().addr();
                true
            });
        }
        end
    }

    extern "C" fn handler(_: c_int) {
        note_stack();
        if outermost_frame() != END.load(Relaxed) {
            STRAYS.fetch_add(1, Relaxed);
        }
    }

    #[unsafe(naked)]
    extern "C" fn toggle_trap_flag() {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "pushfq",
            ".cfi_adjust_cfa_offset 8",
            "xor qword ptr [rsp], 0x100",
            "popfq",
            ".cfi_adjust_cfa_offset -8",
            "ret",
            ".cfi_endproc",
        );
    }

    child::run(|| {
        let stack: Stack = prepare(libc::SIGTRAP, handler);
        END.store(outermost_frame(), Relaxed);

        let mut c = Continuation::with_stack(stack, |yielder: &Plain, ()| {
            yielder.suspend(());
            yielder.on_resumer_stack(|| ());
        });
        toggle_trap_flag();
        c.resume(());
        c.resume(());
        toggle_trap_flag();

        let [outside, inside, elsewhere] = HITS.each_ref().map(|hits| hits.load(Relaxed));
        assert!(outside > 10 && inside > 10, "{outside} and {inside} instructions");
        assert_eq!((elsewhere, STRAYS.load(Relaxed)), (0, 0));
    })
    .assert_success();
}
