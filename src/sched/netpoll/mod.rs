//! The driver's poller, under the path by which the scheduler imports it.

pub(crate) use crate::driver::{Events, Poller};
