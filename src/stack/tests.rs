//! Caches and pools together.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::HashSet;
use std::time::Instant;

use super::{Cache, Class, Stack, pool};

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static ALLOCATOR_CALLS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATOR_CALLS.set(ALLOCATOR_CALLS.get() + 1);
        // SAFETY: passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        ALLOCATOR_CALLS.set(ALLOCATOR_CALLS.get() + 1);
        // SAFETY: passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[track_caller]
fn without_allocator<T>(f: impl FnOnce() -> T) -> T {
    let before = ALLOCATOR_CALLS.get();
    let result = f();
    assert_eq!(ALLOCATOR_CALLS.get(), before, "the global allocator was called");
    result
}

fn last<T>(items: &mut Vec<T>, count: usize) -> impl Iterator<Item = T> {
    items.drain(items.len().saturating_sub(count)..)
}

/// Two carriers pass stacks and reservations of more classes than they have bins for between them,
/// while the pools are trimmed. No other test uses these classes.
#[test]
fn no_stack_is_given_out_twice_or_trimmed_in_use_and_only_reserving_allocates() {
    let classes = [80, 96, 112, 160, 192, 40 << 10].map(|kib| Class::for_size(kib << 10).unwrap());
    let mut rng = fastrand::Rng::with_seed(1);
    let mut caches = [Cache::new(), Cache::new()];
    let (mut reservations, mut stacks) = (Vec::new(), Vec::<Stack>::new());
    let mut taken = HashSet::new();
    let first_word = |stack: &Stack| stack.top().cast::<*mut u8>().wrapping_sub(1);

    for _ in 0..400 {
        let cache = &mut caches[rng.usize(..2)];
        let (class, count) = (classes[rng.usize(..classes.len())], rng.usize(1..200));
        match rng.u8(..12) {
            0..3 => reservations.extend((0..count).map(|_| cache.reserve(class).unwrap())),
            3 => last(&mut reservations, count)
                .for_each(|unused| without_allocator(|| cache.release(unused))),
            4..7 => last(&mut reservations, count).for_each(|reservation| {
                let class = reservation.class;
                let stack = without_allocator(|| cache.take(reservation));
                assert!(stack.class() == class && taken.insert(stack.top()));
                // SAFETY: the stack is this test's, and nothing runs on it.
                unsafe { first_word(&stack).write(stack.top()) };
                stacks.push(stack);
            }),
            7..10 => last(&mut stacks, count).for_each(|stack| {
                // SAFETY: as above.
                assert_eq!(unsafe { first_word(&stack).read() }, stack.top());
                taken.remove(&stack.top());
                without_allocator(|| cache.give(stack));
                assert!(cache.most_in_a_bin() <= 128);
            }),
            10 => _ = pool::trim(),
            _ => {
                without_allocator(|| cache.flush());
                assert!(cache.is_empty());
                pool::trim_all();
            }
        }
    }

    let slots = || classes.map(|class| pool::lock(class).usable);
    assert_ne!(slots(), [0; 6]);
    drop((caches, reservations, stacks));
    // Another test's runtime may be in the middle of trimming the same slots.
    let start = Instant::now();
    while slots() != [0; 6] {
        assert!(start.elapsed().as_secs() < 30, "{:?} are left", slots());
        pool::trim_all();
    }
}
