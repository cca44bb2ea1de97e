//! The recipes of docs/many-threads.md. What makes a library slow with many threads is the record
//! that it keeps for each, so each test weighs those, with the recipe and without.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use crossbeam_epoch::{Atomic, Owned};
use parkway::sync::Barrier;
use parkway::{on_carrier, thread};
use thread_local::ThreadLocal;

use crate::bounded;

const THREADS: usize = 1000;

thread_local! {
    /// Where the allocations made with these thread-locals are counted.
    static SCALE: Cell<Option<&'static AtomicIsize>> = const { Cell::new(None) };
}

struct Weighing;

#[global_allocator]
static ALLOCATOR: Weighing = Weighing;

// SAFETY: it is the system's allocator.
unsafe impl GlobalAlloc for Weighing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        SCALE.get().map(|scale| scale.fetch_add(layout.size() as isize, Relaxed));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        SCALE.get().map(|scale| scale.fetch_sub(layout.size() as isize, Relaxed));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The bytes a thread that `call` leaves allocated, when all the threads are alive at once.
fn kept(is_on_carrier: bool, call: impl Fn() + Send + Sync + 'static) -> isize {
    let scale: &AtomicIsize = Box::leak(Box::default());
    bounded::on_carriers(2, move || {
        let all_done = Barrier::new(THREADS);
        let weigh = || {
            SCALE.set(Some(scale));
            call();
            SCALE.set(None);
        };
        thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| {
                    if is_on_carrier {
                        on_carrier(weigh)
                    } else {
                        weigh()
                    }
                    all_done.wait();
                });
            }
        });
    });
    scale.load(Relaxed) / THREADS as isize
}

#[track_caller]
fn assert_the_carrier_helps(call: impl Fn() + Clone + Send + Sync + 'static) {
    let (with, without) = (kept(true, call.clone()), kept(false, call));
    assert!(without >= 8 && with * 4 < without, "{with} bytes a thread, and {without} without");
}

#[test]
fn arc_swap() {
    let settings = Arc::new(ArcSwap::from_pointee(0));
    let theirs = settings.clone();
    assert_the_carrier_helps(move || {
        let before: Arc<usize> = theirs.load_full();
        assert!(*theirs.rcu(|value| **value + 1) >= *before);
    });
    assert_eq!(**settings.load(), 2 * THREADS);
}

#[test]
fn crossbeam_epoch() {
    let cell = Arc::new(Atomic::new(7));
    assert_the_carrier_helps(move || {
        let guard = crossbeam_epoch::pin();
        let old = cell.swap(Owned::new(7), std::sync::atomic::Ordering::AcqRel, &guard);
        // SAFETY: the cell is never null, and the swap has taken the value out of it.
        unsafe {
            assert_eq!(*old.deref(), 7);
            guard.defer_destroy(old);
        }
    });
}

#[test]
fn thread_local() {
    let counts = Arc::new(ThreadLocal::<AtomicU64>::new());
    let theirs = counts.clone();
    assert_the_carrier_helps(move || _ = theirs.get_or_default().fetch_add(1, Relaxed));
    assert_eq!(counts.iter().map(|count| count.load(Relaxed)).sum::<u64>(), 2 * THREADS as u64);
}

/// Its pool grows with the searches that overlap, and not with the threads.
#[test]
fn regex_needs_no_recipe() {
    let pattern = regex::Regex::new("[a-z]+[0-9]").unwrap();
    let search = |pattern: &regex::Regex| assert!(pattern.is_match("-abc1-"));
    let fresh = pattern.clone();
    let one_cache_each = kept(false, move || search(Box::leak(Box::new(fresh.clone()))));
    assert!(kept(false, move || search(&pattern)) * 4 < one_cache_each);
}
