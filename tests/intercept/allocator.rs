//! Allocators that wait through std. Each test turns one on in a process of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use parkway::intercept::Allocator;

use crate::callers::count_unmounts;
use crate::child;
use crate::stage::{anchored, roam};

const BARE: u8 = 1;
const WRAPPED: u8 = 2;
static MODE: AtomicU8 = AtomicU8::new(0);
/// A request of this size yields.
const YIELDING: usize = 123_457;

/// Holds one lock for long enough that others wait for it.
struct Locking;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Locking {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        static CALLS: Mutex<u64> = Mutex::new(0);
        if layout.size() == YIELDING {
            thread::yield_now();
        }
        let mut calls = CALLS.lock().unwrap();
        *calls += 1;
        if calls.is_multiple_of(16) {
            let time = libc::timespec { tv_sec: 0, tv_nsec: 20_000 };
            // SAFETY: the kernel only reads the time. In this form the call is not intercepted.
            unsafe { libc::syscall(libc::SYS_nanosleep, &time, 0) };
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

struct Chosen;

#[global_allocator]
static GLOBAL: Chosen = Chosen;

// SAFETY: every choice takes its blocks from the system's allocator.
unsafe impl GlobalAlloc for Chosen {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        crate::held_allocator::pass_lock();
        // SAFETY: the caller's promise.
        unsafe {
            match MODE.load(Relaxed) {
                BARE => Locking.alloc(layout),
                WRAPPED => Allocator::new(Locking).alloc(layout),
                _ => System.alloc(layout),
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        crate::held_allocator::pass_lock();
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn a_wrapped_allocator_does_not_unmount() {
    child::run(|| {
        for (mode, unmounts) in [(BARE, 1), (WRAPPED, 0)] {
            let allocate = move || {
                MODE.store(mode, Relaxed);
                black_box(Vec::<u8>::with_capacity(YIELDING));
                MODE.store(0, Relaxed);
            };
            assert_eq!(count_unmounts(true, allocate), unmounts);
        }
    })
    .assert_success();
}

/// The runtime allocates under its own locks as its tables grow, while others wait for this one.
fn contend(mode: u8) {
    static DONE: AtomicU64 = AtomicU64::new(0);
    MODE.store(mode, Relaxed);
    roam(2, || {
        let work = || {
            let (sender, receiver) = mpsc::channel();
            parkway::thread::spawn(move || {
                thread::sleep(Duration::from_millis(20));
                (0..20).try_for_each(|size| sender.send(vec![0_u8; size]))
            });
            DONE.fetch_add(receiver.iter().count() as u64, Relaxed);
        };
        let spawn = |n| {
            if n % 10 == 0 {
                anchored(|| drop(black_box(vec![1; 9])))
            } else {
                parkway::thread::spawn(work)
            }
        };
        let threads: Vec<_> = (0..500).map(spawn).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
    assert_eq!(DONE.load(Relaxed), 450 * 20);
}

#[test]
fn an_allocator_with_one_lock_works_bare_and_wrapped() {
    child::run(|| contend(BARE)).assert_success();
    child::run(|| contend(WRAPPED)).assert_success();
}
