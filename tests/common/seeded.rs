//! `seeded::run(seed, body)`: the replaying scheduler of `examples/replay`, for tests of races.
//! Include it with `#[path = "../common/seeded.rs"] mod seeded;`.

#[path = "../../examples/replay/seeded.rs"]
mod scheduler;

pub use scheduler::run;
