//! Timers and epoll. Nothing here knows about threads: a [`Wheel`] hands back the values that are
//! due, and a [`Poller`] hands each event to the function that asked for it.
//!
//! A thread may park inside the global allocator while it holds that allocator's lock, and its
//! carrier must still be able to wake it. So polling, waking and timers never call the allocator.

#[cfg_attr(all(test, parkway_loom), path = "modelled.rs")]
mod epoll;
mod mmap;
#[cfg(feature = "intercept")]
mod oneshot;
mod poller;
#[cfg(all(test, not(parkway_loom)))]
mod tests;
mod wheel;

pub(crate) use mmap::Mmap;
#[cfg(feature = "intercept")]
pub(crate) use oneshot::OneShot;
pub(crate) use poller::{Event, Events, Poller, explain};
pub(crate) use wheel::Wheel;
