//! `sys` without the `threads` feature: the part that stacks and continuations stand on. None of
//! these files may use another crate than `libc`.

mod backoff;
mod critical;
mod fatal;
mod hint;
pub(crate) mod kernel;
pub(crate) mod list;
mod lock;
#[path = "os_stack.rs"]
pub(crate) mod thread;

pub(crate) use std::thread_local as os_thread_local;
pub(crate) use {
    backoff::Backoff,
    critical::Critical,
    fatal::fatal,
    hint::{rarely, scrambled},
    lock::Lock as StaticLock,
};
