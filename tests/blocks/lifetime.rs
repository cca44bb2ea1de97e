//! Blocks start fresh, are cleared before `join` returns, and go back to the system.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{hint, ptr, thread as os};

use nix::errno::Errno;
use parkway::sync::Barrier;
use parkway::thread;

use crate::{child, hop, relayed, runtime, usage, wait_until, while_parked};

/// Calls a closure when it is dropped.
struct Finally(Option<Box<dyn FnOnce()>>);

impl Drop for Finally {
    fn drop(&mut self) {
        self.0.take().expect("it is dropped once")();
    }
}

thread_local! {
    static NUMBER: Cell<u32> = const { Cell::new(7) };
    static ZEROED: Cell<u64> = const { Cell::new(0) };
    static FIRST: Cell<Option<Finally>> = const { Cell::new(None) };
    static SECOND: Cell<Option<Finally>> = const { Cell::new(None) };
}

fn finally(action: impl FnOnce() + 'static) -> Option<Finally> {
    Some(Finally(Some(Box::new(action))))
}

#[test]
fn a_reused_block_starts_afresh() {
    let use_up = || {
        assert_eq!((Errno::last_raw(), NUMBER.replace(8), ZEROED.replace(9)), (0, 7, 0));
        assert!(FIRST.replace(finally(|| Errno::set_raw(libc::EDOM))).is_none());
        (NUMBER.with(|number| ptr::from_ref(number).addr()), os::current().id())
    };
    let (blocks, ids): (HashSet<usize>, HashSet<os::ThreadId>) =
        runtime(1).run(|| (0..500).map(|_| thread::spawn(use_up).join().unwrap()).unzip());
    assert!(blocks.len() < 250, "{} blocks were used", blocks.len());
    assert_eq!(ids.len(), 500);
}

#[test]
fn destructors_may_park_move_and_spawn_before_join_returns() {
    let steps = Arc::new(AtomicUsize::new(0));
    let counted = steps.clone();
    relayed(move || {
        FIRST.set(finally(move || {
            hop();
            thread::sleep(Duration::from_millis(5));
            counted.fetch_add(thread::spawn(|| 1).join().unwrap(), SeqCst);
            SECOND.set(finally(move || {
                hop();
                counted.fetch_add(10, SeqCst);
            }));
        }));
    });
    assert_eq!((steps.load(SeqCst), Arc::strong_count(&steps)), (11, 1));
}

#[test]
fn destructors_run_after_a_panic() {
    let held = Arc::new(());
    let copy = held.clone();
    let runtime = runtime(1);
    let thread = runtime.spawn(move || {
        FIRST.set(finally(move || drop(copy)));
        std::panic::resume_unwind(Box::new(()))
    });
    assert!(thread.join().is_err());
    assert_eq!(Arc::strong_count(&held), 1);
}

#[test]
fn an_idle_runtime_gives_its_blocks_back() {
    const COUNT: usize = 500;

    child::run(|| {
        let (runtime, barrier) = (runtime(2), Arc::new(Barrier::new(COUNT)));
        let spawn = |_| {
            let barrier = barrier.clone();
            runtime.spawn(move || {
                barrier.wait();
                let block: usize = NUMBER.with(|number| ptr::from_ref(number).addr());
                assert!(usage::is_resident(block));
                block
            })
        };
        let threads: Vec<_> = (0..COUNT).map(spawn).collect();
        let blocks: Vec<usize> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
        wait_until("every block has gone", || {
            !blocks.iter().any(|&block| usage::is_resident(block))
        });
        assert_eq!(runtime.run(|| NUMBER.get()), 7);
    })
    .assert_success();
}

#[test]
fn memory_levels_off_when_blocks_are_reused() {
    // jemalloc would keep freed pages for ten seconds.
    child::run_with_env(&[("MALLOC_CONF", "dirty_decay_ms:0")], || {
        let runtime = runtime(1);
        let allocate = || drop(hint::black_box([0; 4].map(|_| vec![1_u8; 500])));
        let peaks: Vec<usize> = runtime.run(|| {
            (0..30).map(|_| while_parked(100, allocate, || usage::bytes("RssAnon"))).collect()
        });
        assert!(peaks[29] < peaks[9] + peaks[9] / 4, "the peaks kept growing: {peaks:?}");
    })
    .assert_success();
}
