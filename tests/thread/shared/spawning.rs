use std::collections::HashSet;
use std::hint::black_box;
use std::panic;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::{check, thread};
use crate::limit::{message, on_drop, until};

#[test]
fn join_returns_the_value() {
    check(|| {
        assert_eq!(thread::spawn(|| 6 * 7).join().unwrap(), 42);
        let large = [7_u64; 500];
        assert_eq!(thread::spawn(move || large.map(|n| n + 1)).join().unwrap(), [8; 500]);
    });
}

#[test]
fn overaligned_captures_and_results_are_aligned() {
    #[repr(align(256))]
    struct Aligned(u8);
    check(|| {
        let value = Aligned(9);
        let body = move || {
            assert_eq!(black_box(&raw const value).addr() % 256, 0);
            value
        };
        assert_eq!(thread::spawn(body).join().unwrap().0, 9);
    });
}

#[test]
fn a_panic_ends_only_its_thread_and_comes_out_of_join() {
    check(|| {
        let text = thread::spawn(|| panic!("number {}", black_box(5)));
        let value = thread::spawn(|| panic::panic_any(17_u8));
        let bystander = thread::spawn(thread::panicking);
        assert_eq!(message(text.join().unwrap_err()), "number 5");
        assert_eq!(value.join().unwrap_err().downcast_ref(), Some(&17_u8));
        assert!(!bystander.join().unwrap());
    });
}

#[test]
fn panicking_is_true_only_while_unwinding() {
    check(|| {
        let seen = Arc::new(AtomicBool::new(false));
        let shared = seen.clone();
        let handle = thread::spawn(move || {
            assert!(!thread::panicking());
            let _guard = on_drop(|| shared.store(thread::panicking(), SeqCst));
            panic::resume_unwind(Box::new(()));
        });
        assert!(handle.join().unwrap_err().is::<()>());
        assert!(seen.load(SeqCst) && !thread::panicking());
    });
}

#[test]
fn a_name_is_kept_as_it_was_given() {
    check(|| {
        for name in ["worker", "", "naïve \"名前\"\n{}", &"long".repeat(1000)] {
            let builder = thread::Builder::new().name(name.into());
            let handle = builder.spawn(|| thread::current().name().map(String::from)).unwrap();
            assert_eq!(handle.thread().name(), Some(name));
            assert_eq!(handle.join().unwrap().as_deref(), Some(name));
        }
    });
}

#[test]
fn a_name_is_not_inherited() {
    check(|| {
        let child = || thread::spawn(|| thread::current().name().is_none()).join().unwrap();
        assert!(thread::Builder::new().name("parent".into()).spawn(child).unwrap().join().unwrap());
    });
}

#[test]
fn a_name_with_a_nul_panics() {
    check(|| {
        let spawn = || thread::Builder::new().name("a\0b".into()).spawn(|| ());
        assert!(panic::catch_unwind(spawn).is_err());
    });
}

#[test]
fn ids_are_stable_and_never_reused() {
    check(|| {
        let mut ids = HashSet::from([thread::current().id()]);
        for _ in 0..200 {
            let handle = thread::spawn(|| {
                let id = thread::current().id();
                thread::yield_now();
                assert_eq!(id, thread::current().id());
                id
            });
            let id = handle.thread().id();
            assert_eq!(handle.join().unwrap(), id);
            assert!(ids.insert(id));
        }
    });
}

#[test]
fn a_handle_outlives_its_thread() {
    check(|| {
        let handle = thread::Builder::new().name("gone".into()).spawn(thread::current).unwrap();
        let id = handle.thread().id();
        let gone = handle.join().unwrap();
        gone.unpark();
        assert_eq!((gone.clone().id(), gone.name()), (id, Some("gone")));
    });
}

#[test]
fn is_finished_turns_true_without_a_join() {
    check(|| {
        let go = Arc::new(AtomicBool::new(false));
        let shared = go.clone();
        let handle = thread::spawn(move || until(|| shared.load(SeqCst)));
        assert!(!handle.is_finished());
        go.store(true, SeqCst);
        until(|| handle.is_finished());
        handle.join().unwrap();
    });
}

#[test]
fn a_detached_thread_runs_and_its_result_is_dropped_once() {
    check(|| {
        let drops = Arc::new(AtomicUsize::new(0));
        for finishes_first in [false, true].repeat(50) {
            let drops = drops.clone();
            let handle = thread::spawn(|| on_drop(move || _ = drops.fetch_add(1, SeqCst)));
            until(|| !finishes_first || handle.is_finished());
        }
        until(|| Arc::strong_count(&drops) == 1);
        assert_eq!(drops.load(SeqCst), 100);
    });
}

#[test]
fn captures_are_dropped_before_join_returns() {
    check(|| {
        let token = Arc::new(());
        let held = token.clone();
        thread::spawn(move || Arc::strong_count(&held)).join().unwrap();
        assert_eq!(Arc::strong_count(&token), 1);
    });
}

#[test]
fn a_thread_can_be_joined_by_another_than_its_parent() {
    check(|| {
        let first = thread::spawn(|| 0);
        let last = (0..100).fold(first, |before, _| thread::spawn(|| before.join().unwrap() + 1));
        assert_eq!(last.join().unwrap(), 100);
    });
}

#[test]
fn a_tree_of_threads_adds_up() {
    fn leaves(depth: u32) -> u32 {
        if depth == 0 {
            return 1;
        }
        let halves = [(); 2].map(|()| thread::spawn(move || leaves(depth - 1)));
        halves.into_iter().map(|half| half.join().unwrap()).sum()
    }
    check(|| assert_eq!(leaves(6), 64));
}

#[test]
fn the_stack_is_as_large_as_was_asked() {
    fn descend(kibibytes: usize) -> usize {
        let frame = black_box([1_u8; 1024]);
        if kibibytes == 0 { 0 } else { descend(kibibytes - 1) + usize::from(black_box(&frame)[0]) }
    }
    check(|| {
        for (size, depth) in [(0, 0), (1, 0), (100_001, 8), (16 << 20, 4096)] {
            let handle = thread::Builder::new().stack_size(size).spawn(move || descend(depth));
            assert_eq!(handle.unwrap().join().unwrap(), depth);
        }
    });
}

#[test]
fn an_absurd_stack_is_an_error_and_drops_the_closure() {
    check(|| {
        let token = Arc::new(());
        let held = token.clone();
        assert!(thread::Builder::new().stack_size(1 << 60).spawn(|| drop(held)).is_err());
        assert_eq!(Arc::strong_count(&token), 1);
    });
}

#[test]
fn spawn_unchecked_may_borrow() {
    check(|| {
        let mut total = 1;
        // SAFETY: the thread is joined before `total` is used again.
        let handle = unsafe { thread::Builder::new().spawn_unchecked(|| total += 1) };
        handle.unwrap().join().unwrap();
        assert_eq!(total, 2);
    });
}
