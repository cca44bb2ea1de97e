//! What glibc's malloc holds for threads and their blocks.

use std::{hint, ptr};

use crate::{child, runtime, while_parked};

fn allocated_bytes() -> usize {
    // SAFETY: the call has no precondition. Its successor came only with glibc 2.33.
    unsafe { libc::mallinfo() }.uordblks as usize
}

/// Has libc allocate all that it can for the calling thread. `key` is beyond the first key table.
fn fill_libc(key: libc::pthread_key_t) {
    // SAFETY: the calls take any number or name, the buffer has its byte, and the key has no
    // destructor.
    unsafe {
        assert_eq!(libc::pthread_setspecific(key, ptr::dangling()), 0);
        assert!(!libc::strerror(-7).is_null() && !libc::strsignal(-7).is_null());
        assert_eq!(libc::getrandom([0_u8].as_mut_ptr().cast(), 1, 0), 1);
        assert!(libc::dlsym(libc::RTLD_DEFAULT, c"no such symbol".as_ptr()).is_null());
    }
}

#[test]
fn retiring_a_block_frees_what_libc_kept_for_it() {
    const COUNT: usize = 1000;

    // This measures glibc's own malloc, which counts what its caches hold as allocated.
    let glibc = [("LD_PRELOAD", ""), ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")];
    child::run_with_env(&glibc, || {
        let mut key = 0;
        // SAFETY: the call only writes the key.
        (0..40).for_each(|_| assert_eq!(unsafe { libc::pthread_key_create(&mut key, None) }, 0));
        let round = || {
            let peak = runtime(1).run(|| while_parked(COUNT, || fill_libc(key), allocated_bytes));
            (peak, allocated_bytes())
        };
        let [(_, before), .., (peak, after)] = [(); 4].map(|()| round());
        assert!(peak > before + 800 * COUNT, "{before} bytes rose to only {peak}");
        assert!(after < before + 30 * COUNT, "{before} bytes became {after}");
    })
    .assert_success();
}

#[test]
fn what_a_thread_frees_does_not_stay_with_it() {
    const COUNT: usize = 200;

    child::run(|| {
        let churn = || drop(hint::black_box((1..500).map(|n| vec![1_u8; n]).collect::<Vec<_>>()));
        let [idle, busy] = [|| (), churn]
            .map(|work: fn()| runtime(1).run(|| while_parked(COUNT, work, allocated_bytes)));
        // A full cache holds over 50 KB of these sizes.
        assert!(busy < idle + 2000 * COUNT, "{idle} bytes rose to {busy}");
    })
    .assert_success();
}
