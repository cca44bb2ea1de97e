use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{hint, io, ptr, thread};

use super::*;

thread_local! {
    static NUMBER: Cell<u32> = const { Cell::new(7) };
    static HELD: Cell<Option<Arc<()>>> = const { Cell::new(None) };
}

fn on<T>(block: &Block, body: impl FnOnce() -> T) -> T {
    // SAFETY: each test is on a block from one OS thread at a time.
    unsafe { register::on_block(block.thread_pointer(), body) }
}

/// One whole use of a block.
fn live<T>(block: &Block, body: impl FnOnce() -> T) -> T {
    // SAFETY: this is on the block, and `body` has returned before the destructors run.
    on(block, || unsafe {
        begin(0..0);
        let result = body();
        run_destructors();
        result
    })
}

fn reuse(block: Block) -> Block {
    let (mut cache, pointer) = (Cache::new(), block.thread_pointer());
    cache.give(block);
    let block = cache.take(Reservation::new().unwrap());
    assert_eq!(block.thread_pointer(), pointer);
    block
}

#[test]
fn a_destructor_added_too_late_runs_before_the_wipe() {
    let (held, block) = (Arc::new(()), Block::acquire().unwrap());
    live(&block, || ());
    on(&block, || HELD.set(Some(held.clone())));
    assert_eq!(Arc::strong_count(&held), 2);
    drop(block);
    assert_eq!(Arc::strong_count(&held), 1);
}

#[test]
fn a_key_that_keeps_coming_back_is_destroyed_four_times() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn revive(key: *mut c_void) {
        CALLS.fetch_add(1, Relaxed);
        // SAFETY: the value is the key's number.
        unsafe { libc::pthread_setspecific(key.addr() as libc::pthread_key_t, key) };
    }
    let mut key = 0;
    // SAFETY: the keys are this test's own. The last of them is beyond a thread's first table.
    unsafe {
        (0..40).for_each(|_| assert_eq!(libc::pthread_key_create(&mut key, Some(revive)), 0));
        let block = Block::acquire().unwrap();
        live(&block, || libc::pthread_setspecific(key, ptr::without_provenance(key as usize)));
        assert!(live(&reuse(block), || libc::pthread_getspecific(key).is_null()));
    }
    assert_eq!(CALLS.load(Relaxed), 4);
}

#[test]
fn blocks_are_made_and_retired_while_setuid_signals_every_thread() {
    thread::scope(|scope| {
        let churn = scope.spawn(|| {
            for _ in 0..10 {
                let blocks: Vec<Block> = (0..20).map(|_| Block::acquire().unwrap()).collect();
                for block in &blocks {
                    assert_eq!(
                        live(block, || hint::black_box(Box::new(NUMBER.replace(8)))),
                        7.into()
                    );
                }
                drop(blocks);
                trim_all();
            }
        });
        while !churn.is_finished() {
            // SAFETY: the call changes nothing.
            assert_eq!(unsafe { libc::setuid(libc::getuid()) }, 0);
            thread::sleep(std::time::Duration::from_millis(1));
        }
    });
}

#[test]
#[cfg(target_env = "gnu")]
fn malloc_gives_a_block_what_its_os_thread_last_freed() {
    // SAFETY: the memory is freed at once.
    let next_address = || unsafe {
        let memory = hint::black_box(libc::malloc(1000));
        libc::free(memory);
        memory.addr()
    };
    let blocks = [(); 2].map(|()| Block::acquire().unwrap());
    let here = next_address();
    assert_eq!(blocks.each_ref().map(|block| on(block, next_address)), [here; 2]);
    let elsewhere = thread::scope(|scope| scope.spawn(|| on(&blocks[0], next_address)).join());
    assert_ne!(elsewhere.unwrap(), here);
}

#[test]
fn the_host_is_known_however_deep_the_visits() {
    let (own, blocks) = (thread_pointer(), [(); 2].map(|()| Block::acquire().unwrap()));
    assert_eq!(on(&blocks[0], || on(&blocks[1], register::host)), own);
    assert_eq!(register::host(), own);
}

#[test]
fn a_slot_keeps_its_id_and_its_neighbours_keep_their_contents() {
    const SIZE: usize = 5000;
    let slots = slots::Slots::new(SIZE, 100);
    let (bytes, id) = slots.take(10).unwrap();
    assert_eq!((bytes.len(), id), (10 * SIZE, 100));
    // SAFETY: the slots are this test's, and it reads only those that it has not given back.
    unsafe {
        ptr::write_bytes(at::<u8>(bytes.start, 0), 1, bytes.len());
        slots.vacate(bytes.clone().step_by(SIZE).skip(1).take(8));
        for kept in [bytes.start, bytes.end - SIZE] {
            assert_eq!(*at::<[u8; SIZE]>(kept, 0), [1; SIZE]);
        }
    }
    let mut ids = std::collections::HashSet::from([100, 109]);
    for _ in 0..1000 {
        let (slot, id) = slots.take(1).unwrap();
        assert!(ids.insert(id));
        assert_eq!(bytes.contains(&slot.start), id < 110);
    }
}

#[test]
fn a_mapping_that_fails_names_the_limit() {
    let error = slots::Slots::new(1 << 60, 0).take(1).unwrap_err();
    assert!(error.kind() == io::ErrorKind::OutOfMemory && error.to_string().contains("RLIMIT_AS"));
}

#[test]
fn a_block_fits_its_slot_and_takes_no_more_memory_than_packed() {
    let page = crate::stack::os::page_size();
    for (locals, align) in (0..20_000).step_by(104).flat_map(|n| [(n, 64), (n, 256), (n, page)]) {
        // The spare room is below on x86_64, and above on aarch64.
        let x86_64 = (-locals - 1664..2368, -locals..2368);
        for (whole, used) in [x86_64, (-1856..locals + 1680, -1856..locals + 16)] {
            let placement = slots::Placement::new(whole.clone(), used.clone(), align);
            for offset in (0..70).map(|id| placement.offset(id)) {
                let address = |within: isize| offset.checked_add_signed(within).unwrap();
                assert!(offset.is_multiple_of(align) && placement.size.is_multiple_of(align));
                assert!(
                    address(whole.start) < address(whole.end)
                        && address(whole.end) <= placement.size
                );
                let pages = address(used.end).div_ceil(page) - address(used.start) / page;
                assert!(placement.size.min(pages * page) < whole.len() + 2 * align);
            }
        }
    }
}
