//! What interception costs a call from an OS thread: `cargo bench --features intercept --bench intercept`.
//!
//! The differences are small, so both sides take turns and the medians are compared.

mod common;

use std::ffi::{CStr, c_int, c_long, c_void};
use std::hint::black_box;
use std::time::Instant;
use std::{mem, ptr};

use common::{heading, median, row};

/// Times `call` with the program's function `name`, which is `ours`, and with libc's.
///
/// # Safety
/// `F` is the type of a pointer to that function.
unsafe fn compare<F: Copy>(what: &str, name: &CStr, ours: F, call: impl Fn(F)) {
    const CALLS: u32 = 200;
    // SAFETY: the caller's promise.
    let libcs: F = unsafe { mem::transmute_copy(&libc::dlsym(libc::RTLD_NEXT, name.as_ptr())) };
    let time = |function: F| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| call(black_box(function)));
        start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
    };
    let (before, after): (Vec<f64>, Vec<f64>) =
        (0..2001).map(|_| (time(libcs), time(ours))).unzip();
    let added: f64 = median(after.iter().zip(&before).map(|(ours, libcs)| ours - libcs).collect());
    row(what, &[median(before), added]);
}

fn main() {
    type Sleep =
        unsafe extern "C" fn(c_int, c_int, *const libc::timespec, *mut libc::timespec) -> c_int;
    type Recv = unsafe extern "C" fn(c_int, *mut c_void, usize, c_int) -> isize;
    type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;

    heading("A call from an OS thread (ns)", &["in libc", "added"]);
    let word: u32 = 0;
    // SAFETY: each type is libc's, and each call is refused or only reads `word`.
    unsafe {
        compare::<Sleep>(
            "a sleep that libc refuses",
            c"clock_nanosleep",
            libc::clock_nanosleep,
            |f| {
                f(libc::CLOCK_THREAD_CPUTIME_ID, 0, ptr::null(), ptr::null_mut());
            },
        );
        compare::<Recv>("recv on no descriptor", c"recv", libc::recv, |f| {
            f(-1, ptr::null_mut(), 0, 0);
        });
        let futexes = [
            ("a futex wake of nobody", libc::FUTEX_WAKE),
            ("a futex wait that returns at once", libc::FUTEX_WAIT),
        ];
        for (what, operation) in futexes {
            compare::<Syscall>(what, c"syscall", libc::syscall, |f| {
                f(
                    libc::SYS_futex,
                    &raw const word,
                    operation | libc::FUTEX_PRIVATE_FLAG,
                    1,
                    0_usize,
                );
            });
        }
    }
}
