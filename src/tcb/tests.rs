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
    let (mut body, mut result) = (Some(body), None);
    // SAFETY: each test is on a block from one OS thread at a time.
    unsafe {
        register::visit(block.thread_pointer(), &mut || result = body.take().map(|body| body()))
    };
    result.unwrap()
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
    let block = cache.acquire().unwrap();
    assert_eq!(block.thread_pointer(), pointer);
    block
}

#[test]
fn a_block_carries_its_thread_locals_between_os_threads() {
    let block = Block::acquire().unwrap();
    let look = || {
        (
            NUMBER.with(|number| ptr::from_ref(number).addr()),
            NUMBER.replace(8),
            thread::current().id(),
        )
    };
    let (address, first, id) = on(&block, look);
    let later = thread::scope(|scope| scope.spawn(|| on(&block, look)).join().unwrap());
    assert_eq!((first, later), (7, (address, 8, id)));
    assert_eq!(NUMBER.get(), 7);
    assert_ne!(thread::current().id(), id);
}

#[test]
fn the_next_user_starts_afresh() {
    let held = Arc::new(());
    let use_up = || {
        let errno = io::Error::last_os_error().raw_os_error();
        assert!(std::fs::metadata("").is_err());
        HELD.set(Some(held.clone()));
        ((errno, NUMBER.replace(8)), thread::current().id())
    };
    let block = Block::acquire().unwrap();
    let first = live(&block, use_up);
    assert_eq!(Arc::strong_count(&held), 1);
    let second = live(&reuse(block), use_up);
    assert_eq!([first.0, second.0], [(Some(0), 7); 2]);
    assert_ne!(first.1, second.1);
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
fn setuid_returns_when_called_on_a_block() {
    // SAFETY: the call changes nothing.
    assert_eq!(live(&Block::acquire().unwrap(), || unsafe { libc::setuid(libc::getuid()) }), 0);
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
