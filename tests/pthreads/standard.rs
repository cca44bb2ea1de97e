//! `std::thread`, unmodified.

use std::cell::RefCell;
use std::hint::black_box;
use std::sync::{Arc, Barrier, mpsc};
use std::thread;

use parkway::Handle;

use crate::limit::{message, ms, on_drop, until};
use crate::{beneath_run, child, is_virtual, usage};

const LONG_NAME: &str = "a name of more than fifteen bytes";

fn named() -> thread::Builder {
    thread::Builder::new().name(LONG_NAME.into())
}

#[test]
fn scopes_borrow_and_threads_park() {
    beneath_run(|| {
        let mut places = [false; 8];
        thread::scope(|scope| {
            for place in &mut places {
                scope.spawn(|| (thread::park(), *place = is_virtual())).thread().unpark();
            }
        });
        assert_eq!(places, [true; 8]);
    });
}

#[test]
fn a_join_comes_after_the_destructors_of_thread_locals() {
    thread_local!(static KEPT: RefCell<Option<Box<dyn Send>>> = const { RefCell::new(None) });
    beneath_run(|| {
        let (sender, receiver) = mpsc::channel();
        let last_words = on_drop(move || _ = (thread::sleep(ms(5)), sender.send(())));
        thread::spawn(|| KEPT.set(Some(Box::new(last_words)))).join().unwrap();
        assert_eq!(receiver.try_recv(), Ok(()));
    });
}

#[test]
fn the_stack_is_as_large_as_was_asked() {
    beneath_run(|| {
        let room = thread::Builder::new().stack_size(40 << 20).spawn(parkway::remaining_stack);
        assert!(room.unwrap().join().unwrap() > Some((40 << 20) - (64 << 10)));
    });
}

#[test]
fn a_panic_names_the_thread_and_comes_out_of_the_join() {
    child::run(|| {
        let outcome = parkway::run(|| named().spawn(|| panic!("on purpose")).unwrap().join());
        assert_eq!(message(outcome.unwrap_err()), "on purpose");
    })
    .assert_success()
    .assert_stderr(&format!("thread '{LONG_NAME}'"));
}

#[test]
fn an_overflow_names_the_thread() {
    fn descend(depth: u64) -> u64 {
        if black_box(true) { descend(black_box([depth; 64])[0] + 1) + 1 } else { 0 }
    }
    child::run(|| _ = parkway::run(|| named().spawn(|| descend(0)).unwrap().join()))
        .assert_aborted(&format!("thread '{LONG_NAME}' has overflowed its stack of 2048 KiB"));
}

#[test]
fn a_dump_names_the_thread() {
    beneath_run(|| {
        let (sender, receiver) = mpsc::sync_channel(0);
        let waiter = named().spawn(move || receiver.iter().count()).unwrap();
        sender.send(()).unwrap();
        assert!(parkway::dump().to_string().contains(LONG_NAME));
        drop(sender);
        waiter.join().unwrap();
    });
}

/// Calls `measure` while `count` threads are parked.
fn while_parked<T>(count: usize, measure: impl FnOnce() -> T) -> T {
    let barrier = Arc::new(Barrier::new(count + 1));
    let spawn = |barrier: Arc<Barrier>| thread::spawn(move || _ = barrier.wait());
    let threads: Vec<_> = (0..count).map(|_| spawn(barrier.clone())).collect();
    until(|| Handle::current().metrics().parked >= count);
    let measured = measure();
    barrier.wait();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    measured
}

#[test]
fn thousands_wait_on_a_few_os_threads() {
    child::run_with_env(&[("PARKWAY_CARRIERS", "2")], || {
        // Spares come and go on a loaded machine.
        parkway::run(|| while_parked(3000, || until(|| usage::os_threads() < 20)));
    })
    .assert_success();
}

#[test]
#[ignore = "needs 7 GB, and an optimised build"]
fn half_a_million_are_parked_at_14000_bytes_each() {
    const THREADS: usize = 500_000;
    let footprint = || usage::bytes("VmRSS") + usage::bytes("VmPTE");
    let each = parkway::run(|| {
        let before = footprint();
        (while_parked(THREADS, footprint) - before) / THREADS
    });
    println!("{THREADS} std threads parked, {each} bytes each");
    assert!(each <= 14_000);
}

#[test]
fn threads_that_are_joined_or_detached_leave_nothing_behind() {
    let churn = || {
        for _ in 0..if child::is_emulated() { 20 } else { 400 } {
            let threads = [(); 30].map(|()| thread::spawn(|| ()));
            for (index, thread) in threads.into_iter().enumerate() {
                match index % 3 {
                    0 => drop(thread),
                    1 => thread.join().unwrap(),
                    _ => {
                        while !thread.is_finished() {
                            thread::yield_now();
                        }
                    }
                }
            }
        }
        until(|| Handle::current().metrics().alive == 1);
        usage::bytes("VmRSS")
    };
    child::run(|| {
        let (warm, later) = parkway::run(|| (churn(), churn()));
        // A third of the threads would keep 18 MB in their blocks.
        assert!(later < warm + (8 << 20), "{warm} bytes became {later}");
    })
    .assert_success();
}

#[test]
fn the_child_of_a_fork_starts_os_threads() {
    child::run(|| {
        parkway::run(|| {
            let (sender, receiver) = mpsc::sync_channel(0);
            let inherited = thread::spawn(move || receiver.iter().count());
            sender.send(()).unwrap();
            until(|| Handle::current().metrics().parked == 1);
            let mut status = -1;
            // SAFETY: no other thread holds a lock of std's, and glibc sees to its own.
            unsafe {
                match libc::fork() {
                    0 => {
                        drop(inherited);
                        // QEMU cannot start a thread in the child of a threaded process.
                        let sum = child::is_emulated().then_some(7);
                        libc::_exit(sum.unwrap_or_else(|| thread::spawn(|| 7).join().unwrap()))
                    }
                    child => libc::waitpid(child, &mut status, 0),
                };
            }
            assert_eq!(status, 7 << 8);
        });
    })
    .assert_success();
}
