//! `parkway::thread`. What it shares with `std::thread` is tested on both, with std as the oracle.

#![allow(clippy::duplicate_mod, reason = "the shared tests are compiled once for each module")]

#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;
#[path = "../common/usage.rs"]
mod usage;

mod futures;
mod interrupts;
mod join;
mod kinds;
mod lending;
mod lifecycle;
mod pinning;
mod recycling;
mod unwinding;

#[path = "."]
mod on_std {
    use crate::limit::{limited as check, limited as check_locals};
    use std::{thread, thread_local};

    mod shared;
}

#[path = "."]
mod on_parkway {
    use crate::limit::{everywhere as check, with_own_thread_locals as check_locals};
    use parkway::{thread, thread_local};

    mod shared;
}
