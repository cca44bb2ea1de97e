//! Parking on descriptors other than sockets.
//!
//! [`Pollable`] wraps a pipe, a child's output, an eventfd or anything else that epoll can watch.
//! [`wait_ready`] is for a descriptor on which a C library does its own reading and writing.
//! Regular files cannot be polled: use them inside [`blocking`](crate::blocking).

mod modes;
mod pollable;
mod ready;
pub(crate) mod socket_option;
pub(crate) mod unix_write;
mod watched;

pub(crate) use modes::{Modes, check_timeout};
pub use pollable::Pollable;
pub use ready::{Interest, wait_ready};
pub(crate) use watched::Watched;
