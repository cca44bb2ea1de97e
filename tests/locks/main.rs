//! libc's locks on virtual threads, and the other things that C code does behind the runtime's back.

#[cfg(feature = "intercept")]
#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;

#[macro_use]
mod objects;

mod owners;
mod rules;

#[cfg(feature = "intercept")]
mod bypass;
#[cfg(feature = "intercept")]
mod escapes;
#[cfg(all(feature = "intercept", not(parkway_emulated)))]
mod languages;
#[cfg(feature = "intercept")]
mod unmounting;
