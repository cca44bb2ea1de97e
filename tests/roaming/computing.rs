//! Threads that compute do not hold up the rest, and do not each get an OS thread at once.

use std::hint;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use parkway::thread;

use crate::{PATIENCE, child, runtime, wait_until};

/// Calls `meanwhile` on a thread, with the number that have begun of `count` that spin.
fn beside_spinners(count: usize, meanwhile: impl FnOnce(&AtomicUsize) + Send) {
    let (begun, stop, start) = (AtomicUsize::new(0), AtomicBool::new(false), Instant::now());
    let spin = || {
        begun.fetch_add(1, SeqCst);
        while !stop.load(SeqCst) {
            assert!(start.elapsed() < PATIENCE, "the flag's setter was kept out");
            hint::spin_loop();
        }
    };
    runtime(1).run(|| {
        thread::scope(|scope| {
            (0..count).for_each(|_| drop(scope.spawn(spin)));
            meanwhile(&begun);
            stop.store(true, SeqCst);
        });
    });
}

#[test]
fn a_spare_that_computes_is_relieved_in_turn_and_timers_go_on() {
    beside_spinners(4, |begun| {
        wait_until("all four spin", || begun.load(SeqCst) == 4);
        (0..10).for_each(|_| thread::sleep(Duration::from_millis(1)));
    });
}

/// Beyond 16 spares, one more goes after half a second and then every 50 ms. An emulator's own locks
/// make threads block, and those get a spare at once.
#[test]
fn the_bound_rises_slowly_until_the_thread_that_ends_a_spin_runs() {
    let start = Instant::now();
    beside_spinners(28, |begun| wait_until("all spin", || begun.load(SeqCst) == 28));
    assert!(child::is_emulated() || start.elapsed() >= Duration::from_millis(500));
}

#[test]
fn zero_length_sleeps_let_the_thread_that_ends_them_run_with_no_spare() {
    let (runtime, stop) =
        (parkway::Runtime::builder().carriers(1).max_spares(0), AtomicBool::new(false));
    let poll = || {
        let start = Instant::now();
        while !stop.load(SeqCst) {
            assert!(start.elapsed() < PATIENCE, "the flag's setter was kept out");
            thread::sleep(Duration::ZERO);
        }
    };
    runtime.build().unwrap().run(|| {
        thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(poll)));
            thread::sleep(Duration::from_millis(5));
            stop.store(true, SeqCst);
        });
    });
}
