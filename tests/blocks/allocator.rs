//! Allocators with state for each thread or a lock, bare and wrapped.
//!
//! `.ci/steps/allocators` preloads mimalloc and jemalloc.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{ptr, thread as os};

use parkway::intercept::Allocator;
use parkway::sync::mpsc;
use parkway::thread;

use crate::{change_carrier, child, hop, relayed, runtime};

/// The one type that goes on the free list, known by its size. Everything else is left to malloc.
#[repr(C)]
struct Listed(u64, [u64; 172]);

thread_local! {
    static FREE: Cell<*mut u8> = const { Cell::new(ptr::null_mut()) };
}

/// Small enough to be inlined, so that its callers keep the address of `FREE` across a park.
struct FreeList;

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

/// Tests set these in a process of their own.
static WRAPPED: AtomicBool = AtomicBool::new(false);
static LOCKED: AtomicBool = AtomicBool::new(false);

/// The free list, behind one std `Mutex` if [`LOCKED`] is set.
struct Locking;

impl Locking {
    #[inline(always)]
    fn hold<R>(call: impl FnOnce() -> R) -> R {
        static CALLS: Mutex<u64> = Mutex::new(0);
        let _held = LOCKED.load(Relaxed).then(|| {
            let mut calls = CALLS.lock().unwrap();
            *calls += 1;
            // Others come to wait for the lock meanwhile. With `intercept`, its holder parks.
            if calls.is_multiple_of(256) {
                os::sleep(Duration::from_micros(20));
            }
            calls
        });
        call()
    }
}

// SAFETY: the free list does the work.
unsafe impl GlobalAlloc for Locking {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        Self::hold(|| unsafe { FreeList.alloc(layout) })
    }

    #[inline(always)]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        Self::hold(|| unsafe { FreeList.dealloc(memory, layout) })
    }
}

/// [`Locking`], inside parkway's wrapper if [`WRAPPED`] is set.
struct Chosen;

#[global_allocator]
static ALLOCATOR: Chosen = Chosen;

// SAFETY: both choices take their memory from malloc.
unsafe impl GlobalAlloc for Chosen {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            if WRAPPED.load(Relaxed) {
                Allocator::new(Locking).alloc(layout)
            } else {
                Locking.alloc(layout)
            }
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            if WRAPPED.load(Relaxed) {
                Allocator::new(Locking).dealloc(memory, layout)
            } else {
                Locking.dealloc(memory, layout)
            }
        }
    }
}

#[inline(always)]
fn gets_back_what_it_freed(number: u64, travel: fn()) {
    let address: usize = ptr::from_ref(&*black_box(Box::new(Listed(0, [0; _])))).addr();
    for _ in 0..5 {
        travel();
        let listed = black_box(Box::new(Listed(number, [0; _])));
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
fn pass_buffers_around() {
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

#[test]
fn buffers_outlive_the_threads_that_allocated_them() {
    pass_buffers_around();
}

fn with_settings(wrapped: bool, locked: bool) {
    child::run(|| {
        WRAPPED.store(wrapped, Relaxed);
        LOCKED.store(locked, Relaxed);
        pass_buffers_around();
    })
    .assert_success();
}

#[test]
fn a_wrapped_allocator_works_with_and_without_a_lock() {
    with_settings(true, false);
    with_settings(true, true);
}

#[test]
fn an_allocator_behind_a_std_mutex_needs_no_wrapper() {
    with_settings(false, true);
}

#[test]
fn a_wrapped_allocator_has_one_heap_for_each_os_thread() {
    fn next_address() -> usize {
        ptr::from_ref(&*black_box(Box::new(Listed(0, [0; _])))).addr()
    }
    child::run(|| {
        WRAPPED.store(true, Relaxed);
        let here = next_address();
        assert_eq!(next_address(), here);
        // Threads that stay on a carrier get what the one before freed. Their own lists stay empty.
        let stay =
            |_| thread::Builder::new().roaming(false).spawn(|| (next_address(), FREE.get().addr()));
        let seen = runtime(1).run(|| [0; 4].map(|n| stay(n).unwrap().join().unwrap()));
        assert_eq!(seen, [(seen[0].0, 0); 4]);
        assert_ne!(seen[0].0, here);
    })
    .assert_success();
}

#[test]
fn an_overflow_inside_a_wrapped_allocator_is_reported_as_the_threads() {
    struct Bottomless;

    // SAFETY: it never returns.
    unsafe impl GlobalAlloc for Bottomless {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            if layout.size() > 0 {
                // SAFETY: the caller's promise.
                black_box(unsafe { self.alloc(black_box(layout)) })
            } else {
                ptr::null_mut()
            }
        }

        unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
    }

    // SAFETY: the layout has a size.
    let allocate = || unsafe { Allocator::new(Bottomless).alloc(Layout::new::<u8>()) }.addr();
    child::run(|| drop(thread::Builder::new().name("deep".into()).spawn(allocate).unwrap().join()))
        .assert_aborted("thread 'deep' has overflowed its stack");
}

#[test]
#[cfg(not(target_feature = "crt-static"))]
#[ignore = "it needs Debian's libmimalloc2.0 and libjemalloc2"]
fn a_wrapped_allocator_costs_a_parked_thread_little_more_than_malloc() {
    let measure = |library: &str| {
        child::run_with_env(&[("LD_PRELOAD", library)], || {
            WRAPPED.store(true, Relaxed);
            let (mut static_size, mut align) = (0, 0);
            // SAFETY: the loader's function has this type, and gives the size of a block.
            let sizes: extern "C" fn(&mut usize, &mut usize) =
                unsafe { crate::plugin::function(libc::RTLD_DEFAULT, c"_dl_get_tls_static_info") };
            sizes(&mut static_size, &mut align);
            println!("<{} {static_size}>", crate::making::parked_bytes(256 << 10, 20_000));
        })
    };
    let outcomes = ["", "libmimalloc.so.2", "libjemalloc.so.2"].map(measure);
    let [malloc, others @ ..] = outcomes.map(|outcome| {
        assert!(!outcome.assert_success().stderr.contains("preloaded"), "{}", outcome.stderr);
        let mut words = outcome.stdout.split(['<', '>']).nth(1).unwrap().split(' ');
        [(); 2].map(|()| words.next().unwrap().parse::<usize>().unwrap())
    });
    for [bytes, static_size] in others {
        println!("{bytes} bytes with blocks of {static_size}, and with malloc {malloc:?}");
        assert!(bytes - (static_size - malloc[1]) <= malloc[0] + malloc[0] / 10);
    }
}
