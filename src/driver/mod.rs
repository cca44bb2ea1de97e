//! Timers and epoll. Nothing here knows about threads.

mod wheel;

pub(crate) use wheel::Wheel;
