//! Trees of continuations, from any seed. `tests/continuation` runs the same model on fixed seeds,
//! and so in an optimised build and under valgrind too.

#[path = "../continuation/model.rs"]
mod model;

use proptest::prelude::*;

#[test]
fn properties_hold_for_trees_of_continuations() {
    crate::check(any::<u64>().no_shrink(), |seed| drop(model::compare(seed)));
}
