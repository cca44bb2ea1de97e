//! The cost of a switch, beside corosensei in the same run.

use std::hint::black_box;
use std::time::Duration;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult};
use criterion::Criterion;
use parkway::{Continuation, Stack, Step, Yielder};

const STACK_SIZE: usize = 256 << 10;

/// Calls `f` from `depth` frames further down, each of which is returned through.
#[inline(never)]
fn descend(depth: u32, f: &mut impl FnMut() -> usize) -> usize {
    if depth == 0 { f() } else { black_box(descend(depth - 1, f)) }
}

/// One resume and one suspend, with a word going each way.
fn round_trip(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("round trip");
    group.bench_function("parkway", |bencher| {
        let mut echo = Continuation::new(|yielder: &Yielder<usize, usize>, mut word| {
            loop {
                word = yielder.suspend(word);
            }
        });
        bencher.iter(|| matches!(echo.resume(black_box(1)), Step::<_, ()>::Yielded(1)));
    });
    group.bench_function("corosensei", |bencher| {
        let mut echo = Coroutine::<usize, usize, ()>::new(|yielder, mut word| {
            loop {
                word = yielder.suspend(word);
            }
        });
        bencher.iter(|| matches!(echo.resume(black_box(1)), CoroutineResult::Yield(1)));
    });
}

/// The same with calls on both sides, as in a real program, where returns are mispredicted.
fn round_trip_at_depth(criterion: &mut Criterion) {
    const DEPTH: u32 = 4;
    let mut group = criterion.benchmark_group("round trip, 4 calls deep");
    group.bench_function("parkway", |bencher| {
        let mut echo = Continuation::new(|yielder: &Yielder<usize, usize>, mut word| {
            loop {
                word = descend(black_box(DEPTH), &mut || yielder.suspend(word));
            }
        });
        let mut resume = || matches!(echo.resume(1), Step::<_, ()>::Yielded(1)).into();
        bencher.iter(|| descend(black_box(DEPTH), &mut resume));
    });
    group.bench_function("corosensei", |bencher| {
        let mut echo = Coroutine::<usize, usize, ()>::new(|yielder, mut word| {
            loop {
                word = descend(black_box(DEPTH), &mut || yielder.suspend(word));
            }
        });
        let mut resume = || matches!(echo.resume(1), CoroutineResult::Yield(1)).into();
        bencher.iter(|| descend(black_box(DEPTH), &mut resume));
    });
}

fn create_and_finish(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("create and finish on a reused stack");
    group.bench_function("parkway", |bencher| {
        let mut spare: Option<Stack> = Stack::new(STACK_SIZE).ok();
        bencher.iter(|| {
            let body = |_: &Yielder<usize, ()>, word: usize| word + 1;
            let mut once = Continuation::with_stack(spare.take().unwrap(), body);
            let right: bool = matches!(once.resume(black_box(1)), Step::Done(2));
            spare = once.into_stack().ok();
            right
        });
    });
    group.bench_function("corosensei", |bencher| {
        let mut spare: Option<DefaultStack> = DefaultStack::new(STACK_SIZE).ok();
        bencher.iter(|| {
            let body = |_: &corosensei::Yielder<usize, ()>, word: usize| word + 1;
            let mut once = Coroutine::with_stack(spare.take().unwrap(), body);
            let right: bool = matches!(once.resume(black_box(1)), CoroutineResult::Return(2));
            spare = Some(once.into_stack());
            right
        });
    });
}

/// Each library finds the stack itself: parkway in its pool, corosensei from the kernel.
fn create_with_default_stack(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("create and finish on the default stack");
    group.bench_function("parkway", |bencher| {
        bencher.iter(|| Continuation::new(|_: &Yielder<usize, ()>, word| word + 1).resume(1));
    });
    group.bench_function("corosensei", |bencher| {
        bencher.iter(|| Coroutine::<usize, (), usize>::new(|_, word| word + 1).resume(1));
    });
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    round_trip(&mut criterion);
    round_trip_at_depth(&mut criterion);
    create_and_finish(&mut criterion);
    create_with_default_stack(&mut criterion);
    criterion.final_summary();
}
