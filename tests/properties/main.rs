//! Real threads that run random programs of park, unpark, yield, sleep, interrupt and join.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` say how many programs, and which.

#[path = "../common/limit.rs"]
mod limit;

mod lockstep;
mod model;
mod parallel;
mod program;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

fn check<S: Strategy>(strategy: S, property: impl Fn(S::Value)) {
    // A lost wake-up takes long to show, and shrinking would wait for it many times over.
    let mut config =
        Config { failure_persistence: None, max_shrink_time: 20_000, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(4);
    }
    let outcome = TestRunner::new(config).run(&strategy, |input| {
        property(input);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
