//! Runs a property on random inputs. `PROPTEST_CASES` says how many, and `PROPTEST_RNG_SEED` which.

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Panics with the smallest input that it can find on which `property` panics.
pub fn check<S: Strategy>(strategy: S, property: impl Fn(S::Value)) {
    // A lost wake-up takes long to show, and shrinking would wait for it many times over.
    let mut config =
        Config { failure_persistence: None, max_shrink_time: 20_000, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(4);
    }
    let seed = config.rng_seed;
    let outcome = TestRunner::new(config).run(&strategy, |input| {
        property(input);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("with PROPTEST_RNG_SEED={seed}: {failure}"));
}
