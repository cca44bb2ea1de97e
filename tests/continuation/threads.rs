//! Continuations on virtual threads, of both kinds.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parkway::thread::{self, Builder, State, Thread};
use parkway::{Continuation, Runtime, Step, Yielder, pinned, remaining_stack};

use crate::registers::assert_preserved;
use crate::{Defer, Plain};

/// Makes each function a test for each kind of thread.
macro_rules! for_both_kinds {
    ($($test:ident,)*) => {
        mod anchored { $(#[test] fn $test() { super::$test(false) })* }
        mod roaming { $(#[test] fn $test() { super::$test(true) })* }
    };
}

for_both_kinds! {
    a_thread_parks_inside_nested_generators_and_frees_its_carrier,
    threads_that_take_turns_inside_generators_each_keep_their_own,
    a_destructor_sleeps_while_its_generator_is_dropped,
    a_pin_outside_a_generator_holds_the_thread_that_parks_inside_it,
    callee_saved_registers_survive_a_switch_between_threads,
}

/// With one carrier, another thread runs only if this one really unmounts.
fn runtime(carriers: usize, roaming: bool) -> Runtime {
    Runtime::builder().carriers(carriers).roaming(roaming).build().unwrap()
}

fn wait_for(thread: &Thread, state: State) {
    let start = Instant::now();
    while thread.state() != state {
        assert!(start.elapsed() < Duration::from_secs(60), "it is {:?}", thread.state());
        thread::sleep(Duration::from_micros(100));
    }
}

/// Yields the numbers below three through `depth` more generators, and waits before each.
fn count(depth: u32, yielder: &Yielder<(), u32>, wait: &dyn Fn()) {
    if depth == 0 {
        let left: Option<usize> = remaining_stack();
        for number in 0..3 {
            wait();
            assert_eq!(remaining_stack(), left);
            yielder.suspend(number);
        }
        return;
    }
    let body = |inner: &Yielder<(), u32>, ()| count(depth - 1, inner, wait);
    Continuation::scope(body, |mut inner| {
        while let Step::Yielded(number) = inner.resume(()) {
            yielder.suspend(number);
        }
    });
}

fn collect(depth: u32, wait: fn()) -> [Step<u32, ()>; 4] {
    let mut numbers = Continuation::new(move |yielder, ()| count(depth, yielder, &wait));
    [(); 4].map(|()| numbers.resume(()))
}

const COUNTED: [Step<u32, ()>; 4] =
    [Step::Yielded(0), Step::Yielded(1), Step::Yielded(2), Step::Done(())];

fn a_thread_parks_inside_nested_generators_and_frees_its_carrier(roaming: bool) {
    runtime(1, roaming).run(|| {
        for depth in [0, 1, 20] {
            let parker = thread::spawn(move || collect(depth, thread::park));
            for _ in 0..3 {
                wait_for(parker.thread(), State::Parked);
                parker.thread().unpark();
            }
            assert_eq!(parker.join().unwrap(), COUNTED);
        }
    });
}

fn threads_that_take_turns_inside_generators_each_keep_their_own(roaming: bool) {
    let waits: [fn(); 2] = [thread::yield_now, || thread::sleep(Duration::from_micros(50))];
    let runtime: Runtime = runtime(3, roaming);
    let spawn = |n: u32| runtime.spawn(move || collect(n % 5, waits[n as usize % 2]));
    let threads: Vec<_> = (0..100).map(spawn).collect();
    threads.into_iter().for_each(|thread| assert_eq!(thread.join().unwrap(), COUNTED));
}

fn a_destructor_sleeps_while_its_generator_is_dropped(roaming: bool) {
    runtime(1, roaming).run(|| {
        let slept = AtomicBool::new(false);
        let body = |yielder: &Plain, ()| {
            let _sleep = Defer(|| {
                thread::sleep(Duration::from_millis(1));
                slept.store(true, SeqCst);
            });
            yielder.suspend(());
        };
        Continuation::scope(body, |mut c| c.resume(()));
        assert!(slept.load(SeqCst) && !thread::panicking());
    });
}

fn a_pin_outside_a_generator_holds_the_thread_that_parks_inside_it(roaming: bool) {
    let runtime: Runtime = runtime(1, roaming);
    let parker = runtime.spawn(|| pinned(|| collect(1, thread::park)));
    while !parker.is_finished() {
        assert_ne!(parker.thread().state(), State::Parked);
        if parker.thread().state() == State::Pinned {
            parker.thread().unpark();
        }
        std::thread::yield_now();
    }
    assert_eq!(parker.join().unwrap(), COUNTED);
}

fn callee_saved_registers_survive_a_switch_between_threads(roaming: bool) {
    runtime(1, roaming).run(|| {
        let take_turns = |seed: u64| {
            let turns =
                move || (0..100).for_each(|n| assert_preserved(seed + n, thread::yield_now));
            Builder::new().spawn(turns).unwrap()
        };
        [1000, 2000, 3000].map(take_turns).into_iter().for_each(|thread| thread.join().unwrap());
    });
}
