//! `Runtime::metrics` and `Metrics::current`.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use parkway::{Metrics, Runtime, blocking, pinned, thread};

use crate::limit::{hog_until, limited, ms, runtime, until, until_waiting, with_runtimes};
use crate::{child, finish, idle};

fn threads(metrics: &Metrics) -> [usize; 4] {
    [metrics.alive, metrics.running, metrics.queued, metrics.parked]
}

#[test]
fn threads_are_counted_by_state() {
    limited(|| {
        let (runtime, stop) = (runtime(1, false), Arc::new(AtomicBool::new(false)));
        runtime.run(|| {
            let parked: Vec<_> = (0..5).map(|_| thread::spawn(idle)).collect();
            for stop in [stop.clone(), stop.clone()] {
                thread::spawn(move || {
                    while !stop.load(SeqCst) {
                        thread::yield_now()
                    }
                });
            }
            assert_eq!(threads(&runtime.metrics()), [8, 1, 7, 0]);
            let mut seen: Vec<[usize; 4]> = Vec::new();
            parked.iter().for_each(|handle| until_waiting(handle.thread()));
            for _ in 0..10 {
                thread::yield_now();
                seen.push(threads(&runtime.metrics()));
            }
            stop.store(true, SeqCst);
            parked.into_iter().for_each(finish);
            assert_eq!(seen, [[8, 1, 2, 5]; 10]);
        });
        until(|| threads(&runtime.metrics()) == [0; 4]);
        assert_eq!((runtime.metrics().spawned, runtime.metrics().carriers), (8, 1));
    });
}

#[test]
fn pinned_parks_are_counted() {
    with_runtimes(1, |runtime| {
        runtime.run(|| thread::sleep(ms(1)));
        assert_eq!(runtime.metrics().pinned_parks, 0);
        runtime.run(|| pinned(|| (0..3).for_each(|_| thread::sleep(ms(1)))));
        assert_eq!(runtime.metrics().pinned_parks, 3);
    });
}

#[test]
fn a_thread_on_a_spare_is_running_and_its_pinned_parks_outlast_the_spare() {
    static RELEASED: AtomicBool = AtomicBool::new(false);
    limited(|| {
        let runtime = runtime(1, true);
        let first = runtime.spawn(|| pinned(idle));
        until_waiting(first.thread());
        let second = runtime
            .spawn(|| (pinned(|| thread::sleep(ms(1))), hog_until(|| RELEASED.load(SeqCst))));
        until(|| {
            let metrics = runtime.metrics();
            threads(&metrics) == [2, 2, 0, 0] && metrics.spares > 0 && metrics.pinned_parks == 2
        });
        RELEASED.store(true, SeqCst);
        finish(second);
        finish(first);
        until(|| runtime.metrics().spares == 0);
        assert!(runtime.metrics().spares_started > 0 && runtime.metrics().pinned_parks == 2);
    });
}

#[test]
fn the_blocking_pool_is_counted() {
    limited(|| {
        let runtime = Runtime::builder().carriers(1).max_blocking_threads(1).build().unwrap();
        let pool = || {
            let metrics = runtime.metrics();
            [metrics.blocking_threads, metrics.blocking_idle, metrics.blocking_queued]
        };
        let gate = Arc::new(Barrier::new(2));
        for gate in [gate.clone(), gate.clone(), gate.clone()] {
            runtime.spawn(move || blocking(|| gate.wait()));
        }
        for queued in [2, 1, 0] {
            until(|| pool() == [1, 0, queued]);
            gate.wait();
        }
        until(|| pool() == [1, 1, 0]);
    });
}

#[test]
fn stacks_move_from_use_to_the_pool() {
    const SIZE: usize = 64 << 10;
    child::run(|| {
        let runtime =
            Runtime::builder().carriers(1).roaming(false).stack_size(SIZE).build().unwrap();
        assert_eq!(runtime.metrics().stack_bytes_in_use, 0);
        let parked: Vec<_> = (0..1000).map(|_| runtime.spawn(idle)).collect();
        until(|| runtime.metrics().parked == 1000);
        assert!((1000..1200).contains(&(runtime.metrics().stack_bytes_in_use / SIZE)));
        parked.iter().for_each(|handle| handle.thread().interrupt());
        until(|| runtime.metrics().stack_bytes_pooled > 0);
        until(|| runtime.metrics().stack_bytes_in_use < 200 * SIZE);
    })
    .assert_success();
}

#[test]
fn current_finds_the_callers_runtime_and_starts_none() {
    child::run_with_env(&[("PARKWAY_CARRIERS", "1")], || {
        let carriers = || Metrics::current().map(|metrics| metrics.carriers);
        assert_eq!(runtime(3, false).run(|| [carriers(), blocking(carriers)]), [Some(3); 2]);
        assert_eq!(carriers(), None);
        thread::spawn(|| ()).join().unwrap();
        assert_eq!(carriers(), Some(1));
    })
    .assert_success();
}
