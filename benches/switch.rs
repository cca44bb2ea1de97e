//! The cost of a switch, beside corosensei's in the same run. It prints a table in nanoseconds.

mod common;

use std::hint::black_box;
use std::time::Instant;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult};
use parkway::{Continuation, SendContinuation, Stack, Step, Yielder};

const STACK_SIZE: usize = 256 << 10;
/// Many short samples, so that most fall between two turns of other processes.
const ROUNDS: usize = 201;
const DEPTH: u32 = 4;

/// Calls `f` from `depth` frames further down, each of which is returned through.
#[inline(never)]
fn descend(depth: u32, f: &mut impl FnMut() -> usize) -> usize {
    if depth == 0 { f() } else { black_box(descend(depth - 1, f)) }
}

/// The nanoseconds that one of `count` calls takes. Each must return one.
#[inline(always)]
fn time(count: usize, mut call: impl FnMut() -> usize) -> f64 {
    let (start, mut sum) = (Instant::now(), 0);
    for _ in 0..count {
        sum += call();
    }
    let elapsed = start.elapsed();
    assert_eq!(sum, count);
    elapsed.as_nanos() as f64 / count as f64
}

/// A body that sends back each word that it gets, by way of `$suspend`.
macro_rules! echo {
    (|$yielder:ident, $word:ident| $suspend:expr) => {
        |$yielder, mut $word: usize| loop {
            $word = $suspend;
        }
    };
}

fn ours(step: Step<usize, usize>) -> usize {
    let (Step::Yielded(word) | Step::Done(word)) = step;
    word
}

fn theirs(step: CoroutineResult<usize, usize>) -> usize {
    let (CoroutineResult::Yield(word) | CoroutineResult::Return(word)) = step;
    word
}

/// One resume and one suspend, with a word going each way.
fn round_trip(count: usize) -> f64 {
    let mut echo = black_box(Continuation::new(echo!(|yielder, word| yielder.suspend(word))));
    time(count, || ours(echo.resume(black_box(1))))
}

fn their_round_trip(count: usize) -> f64 {
    let mut echo = black_box(Coroutine::new(echo!(|yielder, word| yielder.suspend(word))));
    time(count, || theirs(echo.resume(black_box(1))))
}

/// Each way it also writes the thread pointer.
fn sendable_round_trip(count: usize) -> f64 {
    let echo = SendContinuation::new(echo!(|yielder, word| yielder.suspend(word)));
    echo.map_or(f64::NAN, |mut echo| time(count, || ours(echo.resume(black_box(1)))))
}

/// With calls on both sides, as in a real program, where returns are mispredicted.
fn at_depth(count: usize) -> f64 {
    let mut echo =
        Continuation::new(echo!(|y, word| descend(black_box(DEPTH), &mut || y.suspend(word))));
    time(count, || descend(black_box(DEPTH), &mut || ours(echo.resume(1))))
}

fn theirs_at_depth(count: usize) -> f64 {
    let mut echo =
        Coroutine::new(echo!(|y, word| descend(black_box(DEPTH), &mut || y.suspend(word))));
    time(count, || descend(black_box(DEPTH), &mut || theirs(echo.resume(1))))
}

fn on_reused_stack(count: usize) -> f64 {
    let mut spare = Stack::new(STACK_SIZE).ok();
    time(count, || {
        let mut once = Continuation::with_stack(spare.take().unwrap(), |_, word| word);
        let word = ours(once.resume(black_box(1)));
        spare = once.into_stack().ok();
        word
    })
}

fn theirs_on_reused_stack(count: usize) -> f64 {
    let mut spare = DefaultStack::new(STACK_SIZE).ok();
    time(count, || {
        let mut once = Coroutine::with_stack(spare.take().unwrap(), |_, word| word);
        let word = theirs(once.resume(black_box(1)));
        spare = Some(once.into_stack());
        word
    })
}

/// Each library finds the stack itself: parkway in its pool, corosensei from the kernel.
fn on_default_stack(count: usize) -> f64 {
    time(count, || ours(Continuation::new(|_: &Yielder<_, _>, word| word).resume(1)))
}

fn theirs_on_default_stack(count: usize) -> f64 {
    time(count, || theirs(Coroutine::new(|_, word| word).resume(1)))
}

fn compare(title: &str, count: usize, subjects: [fn(usize) -> f64; 2]) {
    let [ours, theirs] = common::medians(ROUNDS, &subjects, |subject| subject(count));
    common::row(title, &[ours, theirs, ours / theirs]);
}

fn main() {
    common::heading("ns", &["parkway", "corosensei", "ratio"]);
    compare("Round trip", 100_000, [round_trip, their_round_trip]);
    compare("Round trip, 4 calls deep", 5_000, [at_depth, theirs_at_depth]);
    compare("Round trip, `SendContinuation`", 5_000, [sendable_round_trip, their_round_trip]);
    compare(
        "Create and finish, on a reused stack",
        20_000,
        [on_reused_stack, theirs_on_reused_stack],
    );
    compare(
        "Create and finish, on the default stack",
        100,
        [on_default_stack, theirs_on_default_stack],
    );
}
