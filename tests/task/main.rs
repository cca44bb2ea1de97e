//! `parkway::task`: scopes, their cancellation, timeouts and scoped values.

#[cfg(not(parkway_emulated))]
#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;
#[path = "../common/seeded.rs"]
mod seeded;

mod cancellation;
#[cfg(not(parkway_emulated))]
mod foreign;
mod inline;
mod join;
mod policies;
mod races;
mod scoped_values;
mod timeouts;

/// A subtask that ends only if it is interrupted.
fn until_interrupted<T>() -> Result<T, &'static str> {
    parkway::thread::sleep_interruptibly(limit::HOUR).expect_err("an hour has passed");
    Err("interrupted")
}
