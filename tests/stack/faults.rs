//! Overflows are reported, and other faults are left to whoever handled them before.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{mem, ptr, thread};

use parkway::Stack;
use parkway::thread::Builder;

use crate::{KERNELS, KIB, child, limit, recurse_for_ever, run_on};

const ADVICE: &str = "raise it with Stack::new and Continuation::with_stack";

fn on_new_stack(f: impl FnOnce()) {
    run_on(&mut Stack::new(128 * KIB).unwrap(), f);
}

/// Writes to an address in a way that the compiler neither checks nor reasons about.
fn poke(address: usize) {
    // SAFETY: the callers are children that expect the fault.
    unsafe { libc::memset(black_box(address) as *mut c_void, 1, black_box(1)) };
}

#[test]
fn endless_recursion_aborts_with_the_thread_the_size_and_the_remedy() {
    for kernel in KERNELS {
        child::run(|| {
            kernel();
            let named = thread::Builder::new().name("diver".into());
            named.spawn(|| on_new_stack(recurse_for_ever)).unwrap().join().unwrap();
        })
        .assert_aborted("a continuation on OS thread 'diver' has overflowed its stack of 128 KiB")
        .assert_stderr(ADVICE);
    }
}

#[test]
fn a_first_frame_larger_than_stack_and_guard_together_does_not_jump_the_guard() {
    for kernel in KERNELS {
        child::run(|| {
            kernel();
            on_new_stack(|| _ = black_box(&mut mem::MaybeUninit::<[u8; 1 << 20]>::uninit()));
        })
        .assert_aborted(ADVICE);
    }
}

#[test]
fn a_frame_without_probes_is_caught_64_kib_past_the_limit() {
    child::run(|| on_new_stack(|| poke(limit() - 64 * KIB))).assert_aborted(ADVICE);
}

#[test]
fn the_report_has_the_size_of_the_stack_that_overflowed() {
    child::run(|| on_new_stack(|| run_on(&mut Stack::new(0).unwrap(), recurse_for_ever)))
        .assert_aborted("its stack of 64 KiB");
}

#[test]
fn an_os_thread_without_a_signal_stack_gets_the_report_too() {
    extern "C" fn start(_: *mut c_void) -> *mut c_void {
        on_new_stack(recurse_for_ever);
        ptr::null_mut()
    }
    // SAFETY: `start` is a thread function, and the thread is joined once.
    child::run(|| unsafe {
        let mut thread = mem::zeroed();
        assert_eq!(libc::pthread_create(&mut thread, ptr::null(), start, ptr::null_mut()), 0);
        libc::pthread_join(thread, ptr::null_mut());
    })
    .assert_aborted(ADVICE);
}

/// Gives the caller a guarded signal stack that leaves a handler `room` bytes.
fn shrink_signal_stack(room: usize) {
    static HANDLER_AT: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn measure(_: c_int) {
        let local = 0_u8;
        HANDLER_AT.store(black_box(&raw const local).addr(), SeqCst);
    }
    // SAFETY: the mapping is new and is never unmapped, and `measure` is a signal handler.
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let guard = libc::mmap(ptr::null_mut(), 128 * KIB, libc::PROT_NONE, flags, -1, 0);
        let ss_sp = guard.byte_add(64 * KIB);
        assert_eq!(libc::mprotect(ss_sp, 64 * KIB, libc::PROT_READ | libc::PROT_WRITE), 0);
        let install = |ss_size: usize| {
            let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size };
            assert_eq!(libc::sigaltstack(&stack, ptr::null_mut()), 0);
        };
        install(64 * KIB);
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (measure as *const () as usize, libc::SA_ONSTACK);
        libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut());
        libc::raise(libc::SIGUSR1);
        let kernels_part = ss_sp.addr() + 64 * KIB - HANDLER_AT.load(SeqCst);
        install((kernels_part + room).max(libc::MINSIGSTKSZ));
    }
}

/// std's smallest signal stack has 8 KiB, of which the kernel takes 3.5 on a processor with AVX-512.
#[test]
fn the_report_fits_the_smallest_signal_stack_of_std() {
    let dive = || {
        shrink_signal_stack(4 * KIB);
        on_new_stack(recurse_for_ever);
    };
    child::run(dive).assert_aborted(ADVICE);
    for name in [None, Some("di\u{7f}v\u{300}er")] {
        child::run(|| {
            let builder = name.map(String::from).into_iter().fold(Builder::new(), Builder::name);
            builder.roaming(false).spawn(dive).unwrap().join().unwrap();
        })
        .assert_aborted(ADVICE);
    }
}

#[test]
fn std_still_reports_an_overflow_of_its_own_thread() {
    child::run(|| {
        on_new_stack(|| ());
        recurse_for_ever();
    })
    .assert_aborted("fatal runtime error: stack overflow");
}

#[test]
fn another_fault_is_a_plain_segmentation_fault() {
    child::run(|| on_new_stack(|| poke(8))).assert_signal(libc::SIGSEGV);
    child::run(|| {
        // SAFETY: the default action is always allowed.
        unsafe { libc::signal(libc::SIGSEGV, libc::SIG_DFL) };
        on_new_stack(|| poke(8));
    })
    .assert_signal(libc::SIGSEGV);
}

/// As a garbage collector's or a JIT's does, the earlier handler mends the fault and goes on.
#[test]
fn another_fault_reaches_the_earlier_handler_and_overflows_are_still_reported() {
    extern "C" fn mend(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the only fault that should get here is on the test's own page.
        unsafe { libc::mprotect((*info).si_addr(), 1, libc::PROT_READ | libc::PROT_WRITE) };
    }
    // SAFETY: `mend` has the signature of `SA_SIGINFO`, and the page is readable once mended.
    child::run(|| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (mend as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut());
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let page = libc::mmap(ptr::null_mut(), 1, libc::PROT_NONE, flags, -1, 0);
        on_new_stack(|| {
            poke(page.expose_provenance());
            eprintln!("the page holds {}", page.cast::<u8>().read());
            recurse_for_ever();
        });
    })
    .assert_aborted(ADVICE)
    .assert_stderr("the page holds 1");
}
