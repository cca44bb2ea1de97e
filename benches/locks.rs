//! What the crate's definitions add to an uncontended pthread mutex, with or without `intercept`.

use std::ffi::{CStr, c_int};
use std::hint::black_box;
use std::time::Instant;

use criterion::Criterion;

type Call = unsafe extern "C" fn(*mut libc::pthread_mutex_t) -> c_int;

fn libcs_own(name: &CStr) -> Call {
    // SAFETY: the name is that of a function of libc with this type.
    unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, name.as_ptr())) }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let runtime = parkway::Runtime::builder().carriers(1).build().unwrap();
    let theirs = [c"pthread_mutex_lock", c"pthread_mutex_unlock"].map(libcs_own);
    let ours: [Call; 2] = [libc::pthread_mutex_lock, libc::pthread_mutex_unlock];
    for (name, calls) in [("libc", theirs), ("parkway", ours)] {
        let time = move |count: u64| {
            let (mut mutex, [lock, unlock]) = (libc::PTHREAD_MUTEX_INITIALIZER, black_box(calls));
            let start = Instant::now();
            // SAFETY: the mutex has been initialised.
            (0..count).for_each(|_| _ = unsafe { lock(&mut mutex) + unlock(&mut mutex) });
            start.elapsed()
        };
        criterion.bench_function(&format!("mutex/{name}/os"), |it| it.iter_custom(time));
        criterion.bench_function(&format!("mutex/{name}/virtual"), |it| {
            it.iter_custom(|count| runtime.run(move || time(count)));
        });
    }
}
