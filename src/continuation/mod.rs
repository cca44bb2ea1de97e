//! Continuations.

#![allow(dead_code, unused_imports)]

mod pin;
pub(crate) mod switch;

pub(crate) use crate::stack::chain;
pub use pin::pinned;
