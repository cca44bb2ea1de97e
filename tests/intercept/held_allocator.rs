//! A thread that parks inside the global allocator, holding its lock. The runtime must go on without it.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parkway::{Runtime, thread};

use crate::child;

static IS_LOCKING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// What the thread's next allocation does while it has the lock.
    static INSIDE: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// The binary's allocator calls this for each request.
pub fn pass_lock() {
    static LOCK: Mutex<()> = Mutex::new(());
    let _locked = IS_LOCKING.load(SeqCst).then(|| LOCK.lock());
    INSIDE.take().inspect(|inside| inside());
}

/// Fails if `body` calls the global allocator.
pub fn without_allocating(body: impl FnOnce()) {
    INSIDE.set(Some(|| ()));
    body();
    assert!(INSIDE.take().is_some(), "the global allocator was called");
}

fn with_the_lock(inside: fn()) {
    INSIDE.set(Some(inside));
    black_box(Box::new(1));
}

fn run(roaming: bool, body: fn()) {
    IS_LOCKING.store(true, SeqCst);
    Runtime::builder().carriers(1).max_spares(16).roaming(roaming).build().unwrap().run(body);
}

fn nap() {
    thread::sleep(Duration::from_millis(100));
}

#[test]
fn the_first_spare_starts_and_runs_the_holder() {
    child::run(|| {
        run(true, || {
            let blocker = thread::spawn(|| parkway::pinned(|| *black_box(Box::new(7))));
            with_the_lock(nap);
            assert_eq!(blocker.join().unwrap(), 7);
        });
    })
    .assert_success();
}

/// There are more of them than a runtime has spares.
#[test]
fn detached_threads_end_and_are_freed_meanwhile() {
    fn body() {
        static RELEASED: AtomicBool = AtomicBool::new(false);
        for _ in 0..400 {
            let wait = || {
                while !RELEASED.load(SeqCst) {
                    thread::sleep(Duration::from_millis(1));
                }
            };
            thread::Builder::new().name("named".into()).spawn(wait).unwrap();
        }
        with_the_lock(|| {
            RELEASED.store(true, SeqCst);
            while parkway::Metrics::current().unwrap().alive > 1 {
                thread::sleep(Duration::from_millis(1));
            }
        });
    }
    child::run(|| run(true, body)).assert_success();
    child::run(|| run(false, body)).assert_success();
}

#[test]
fn an_idle_carrier_empties_its_caches_meanwhile() {
    child::run(|| {
        run(false, || {
            thread::spawn(|| ()).join().unwrap();
            with_the_lock(|| thread::sleep(Duration::from_millis(1200)));
        });
    })
    .assert_success();
}

/// An OS thread's first wait allocates, and the unlock must not wait for that.
#[test]
fn a_lock_is_released_while_its_first_waiter_is_held_up_in_the_allocator() {
    static SHARED: parkway::sync::Mutex<()> = parkway::sync::Mutex::new(());
    static STEPS: std::sync::Barrier = std::sync::Barrier::new(2);
    child::run(|| {
        let guard = SHARED.lock();
        let waiter = std::thread::spawn(|| {
            INSIDE.set(Some(|| _ = (STEPS.wait(), STEPS.wait())));
            drop(SHARED.lock());
        });
        STEPS.wait();
        drop(guard);
        STEPS.wait();
        waiter.join().unwrap();
    })
    .assert_success();
}
