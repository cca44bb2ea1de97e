//! The virtual thread: its state, its control block, and how it gets on and off an OS thread.
//!
//! This layer knows schedulers only as traits. A thread's [`Home`] takes it back when it is woken,
//! and a [`Feed`] gives an OS thread's [`Dispatcher`] more to run.

mod atlas;
mod body;
mod control;
pub(crate) mod current;
pub(crate) mod dependents;
mod dispatcher;
mod handle;
mod home;
mod inspect;
mod joiner;
mod life;
#[cfg(all(test, parkway_loom))]
mod loom_tests;
pub(crate) mod marks;
mod mount;
pub(crate) mod netpoll;
mod packets;
mod pin;
#[cfg(all(test, not(parkway_loom)))]
mod properties;
mod queue;
mod ring;
mod runnable;
pub(crate) mod state;
pub(crate) mod timers;
pub(crate) mod wait;

pub(crate) use atlas::Listing;
pub(crate) use body::create;
pub(crate) use control::{Control, Extras, Kind, Spec};
pub(crate) use dispatcher::{Dispatcher, Offers, Pulse};
pub use handle::{Thread, ThreadId};
pub(crate) use home::{Alarms, Feed, Home, Origin, Supervisor, Turn};
pub(crate) use inspect::Held;
pub(crate) use joiner::Joiner;
pub(crate) use mount::{give_way, park, unlock_and_park, yield_now};
pub use pin::pinned;
pub(crate) use pin::{park_pinned, pinned_quietly};
pub(crate) use queue::{Batch, Roster, RunQueue};
pub(crate) use ring::Ring;
pub use runnable::{RunError, Runnable, Scheduler};
