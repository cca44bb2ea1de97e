//! What dropping a `Runnable` does.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use parkway::sync::{Mutex, mpsc};
use parkway::thread::{self, State};

use crate::limit::{limited, message, ms, until, until_waiting};
use crate::{Manual, child};

#[test]
fn before_it_begins_the_closure_is_dropped_and_a_joiner_is_woken() {
    for roaming in [false, true] {
        limited(move || {
            let (manual, token) = (Manual::new(), Arc::new(()));
            let held = token.clone();
            let handle = manual.builder().roaming(roaming).spawn(|| drop(held)).unwrap();
            let subject = handle.thread().clone();
            let joiner = thread::spawn(|| message(handle.join().unwrap_err()));
            until_waiting(joiner.thread());
            drop(manual.next());
            assert_eq!((subject.state(), Arc::strong_count(&token)), (State::Terminated, 1));
            assert!(joiner.join().unwrap().contains("abandoned"));
        });
    }
}

#[test]
fn after_it_has_begun_its_stack_is_leaked_and_its_locks_stay_locked() {
    for roaming in [false, true] {
        limited(move || {
            let (manual, lock) = (Manual::new(), Arc::new(Mutex::new(())));
            let held = lock.clone();
            let body = move || {
                let _guard = held.lock();
                thread::yield_now();
            };
            let handle = manual.builder().roaming(roaming).spawn(body).unwrap();
            manual.step();
            drop(manual.next());
            handle.thread().unpark();
            assert_eq!((handle.thread().state(), manual.len()), (State::Terminated, 0));
            assert!(message(handle.join().unwrap_err()).contains("abandoned"));
            assert!(lock.try_lock().is_err() && Arc::strong_count(&lock) == 2);
        });
    }
}

#[test]
fn the_deadline_and_the_queue_that_it_was_still_in_do_no_harm() {
    limited(|| {
        let manual = Manual::new();
        let (sender, receiver) = mpsc::channel::<u8>();
        let reader = manual.builder().spawn(move || receiver.recv_interruptibly()).unwrap();
        manual.step();
        // On a slow machine a short deadline passes before the thread has frozen.
        let parks_in_time = |timeout| {
            let sleeper = manual.builder().spawn(move || thread::park_timeout(timeout)).unwrap();
            manual.step();
            (!sleeper.is_finished()).then_some((sleeper, timeout))
        };
        let (sleeper, timeout) = (0..12).map(|n| ms(5 << n)).find_map(parks_in_time).unwrap();
        sleeper.thread().interrupt();
        reader.thread().interrupt();
        drop([manual.next(), manual.next()]);
        assert!(sleeper.join().is_err() && reader.join().is_err());

        sender.send(1).unwrap();
        manual.finish(manual.builder().spawn(move || thread::sleep(2 * timeout)).unwrap());
        assert_eq!(manual.len(), 0);
    });
}

#[test]
fn a_scoped_thread_that_has_not_begun_makes_its_scope_panic() {
    limited(|| {
        let manual = Manual::new();
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            thread::scope(|scope| {
                manual.builder().spawn_scoped(scope, || ()).unwrap();
                drop(manual.next());
            });
        }));
        assert_eq!(message(outcome.unwrap_err()), "a scoped thread panicked");
    });
}

#[test]
fn a_scoped_thread_that_has_begun_aborts_the_process() {
    child::run(|| {
        let manual = Manual::new();
        thread::scope(|scope| {
            manual.builder().spawn_scoped(scope, thread::yield_now).unwrap();
            manual.step();
            drop(manual.next());
        });
    })
    .assert_aborted("its scope can never end");
}

#[test]
fn the_scoped_children_of_an_abandoned_thread_keep_what_they_borrow() {
    limited(|| {
        let manual = Manual::new();
        let (sender, sums) = mpsc::channel();
        let parent = manual.builder().spawn(move || {
            let numbers: [u32; 100] = std::hint::black_box([3; 100]);
            thread::scope(|scope| {
                scope.spawn(|| sender.send(numbers.iter().sum::<u32>()).unwrap());
                thread::yield_now();
            });
        });
        manual.step();
        let scoped = manual.next();
        drop(manual.next());
        assert!(parent.unwrap().join().is_err());

        // This would be given the parent's stack, if that had been freed.
        manual.finish(manual.builder().spawn(|| _ = std::hint::black_box([0_u8; 16384])).unwrap());
        let subject = scoped.thread();
        scoped.run().unwrap();
        until(|| subject.state() == State::Terminated);
        assert_eq!(sums.recv(), Ok(300));
    });
}
