//! What the crate's definitions add to an uncontended pthread mutex, with or without `intercept`.

mod common;

use std::ffi::{CStr, c_int};
use std::hint::black_box;
use std::time::Instant;

use common::{Kind, heading, medians, row};

type Call = unsafe extern "C" fn(*mut libc::pthread_mutex_t) -> c_int;

fn libcs_own(name: &CStr) -> Call {
    // SAFETY: the name is that of a function of libc with this type.
    unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, name.as_ptr())) }
}

/// Nanoseconds for a lock and an unlock.
fn time(calls: [Call; 2]) -> f64 {
    const PAIRS: u32 = 2_000_000;
    let (mut mutex, [lock, unlock]) = (libc::PTHREAD_MUTEX_INITIALIZER, black_box(calls));
    let start = Instant::now();
    // SAFETY: the mutex has been initialised.
    (0..PAIRS).for_each(|_| _ = unsafe { lock(&mut mutex) + unlock(&mut mutex) });
    start.elapsed().as_secs_f64() * 1e9 / f64::from(PAIRS)
}

fn main() {
    let runtime = Kind::Default.runtime(1);
    let theirs = [c"pthread_mutex_lock", c"pthread_mutex_unlock"].map(libcs_own);
    let both = [theirs, [libc::pthread_mutex_lock, libc::pthread_mutex_unlock]];
    heading("A lock and an unlock (ns)", &["libc's own", "through the crate"]);
    row("on an OS thread", &medians(9, &both, |&calls| time(calls)));
    row("on a virtual thread", &medians(9, &both, |&calls| runtime.run(|| time(calls))));
}
