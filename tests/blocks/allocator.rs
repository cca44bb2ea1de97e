//! Allocators that keep state for each thread. `.ci/steps/roaming` preloads mimalloc and jemalloc.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::ptr;

use parkway::sync::mpsc;
use parkway::thread;

use crate::{change_carrier, hop, relayed, runtime};

/// The one type that goes on the free list. Everything else is left to malloc.
#[repr(align(512))]
struct Listed(u64);

thread_local! {
    static FREE: Cell<*mut u8> = const { Cell::new(ptr::null_mut()) };
}

/// Small enough to be inlined, so that its callers keep the address of `FREE` across a park.
struct FreeList;

#[global_allocator]
static ALLOCATOR: FreeList = FreeList;

// SAFETY: the list holds only freed memory of the one layout, each piece linked to the next.
unsafe impl GlobalAlloc for FreeList {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above, and the caller's promise.
        unsafe {
            if layout != Layout::new::<Listed>() || FREE.get().is_null() {
                return System.alloc(layout);
            }
            FREE.replace(*FREE.get().cast())
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above, and the caller's promise.
        unsafe {
            if layout != Layout::new::<Listed>() {
                return System.dealloc(memory, layout);
            }
            *memory.cast() = FREE.replace(memory);
        }
    }
}

#[inline(always)]
fn gets_back_what_it_freed(number: u64, travel: fn()) {
    let address: usize = ptr::from_ref(&*black_box(Box::new(Listed(0)))).addr();
    for _ in 0..5 {
        travel();
        let listed = black_box(Box::new(Listed(number)));
        travel();
        assert_eq!((ptr::from_ref(&*listed).addr(), listed.0), (address, number));
    }
}

#[test]
fn an_inlined_free_list_stays_with_its_thread() {
    let crowd = |travel: fn()| {
        thread::scope(|scope| {
            (0..4).for_each(|n| drop(scope.spawn(move || gets_back_what_it_freed(n, travel))));
        });
    };
    relayed(move || crowd(hop));
    runtime(2).run(|| crowd(change_carrier));
}

/// Buffers are freed by other threads, often after the thread that made them has ended and its
/// block has a new user or has been retired.
#[test]
fn buffers_outlive_the_threads_that_allocated_them() {
    let check = |buffer: &Vec<u8>| assert!(buffer.iter().all(|&byte| byte == buffer.len() as u8));
    let mut survivors: Vec<Vec<u8>> = Vec::new();
    for round in 0..3 {
        runtime(2).run(|| {
            let (sender, buffers) = mpsc::sync_channel::<Vec<u8>>(16);
            thread::spawn(move || {
                for seed in 300 * round..300 * (round + 1) {
                    let (sender, mut random) = (sender.clone(), fastrand::Rng::with_seed(seed));
                    thread::spawn(move || {
                        for _ in 0..10 {
                            let len: usize = random.usize(..2 << random.clone().u8(..13));
                            sender.send(vec![len as u8; len]).unwrap();
                        }
                    });
                    (0..seed % 8).for_each(|_| thread::yield_now());
                }
            });
            for (index, buffer) in buffers.into_iter().enumerate() {
                survivors.push(buffer);
                if index % 10 != 0 {
                    check(&survivors.swap_remove(index % survivors.len()));
                }
            }
        });
    }
    assert_eq!(survivors.len(), 900);
    survivors.iter().for_each(check);
}
