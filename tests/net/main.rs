//! Sockets and other descriptors.
//!
//! `suite` is compiled twice, against std and against parkway, so that std is the oracle for its
//! results and error kinds. The other modules test what std has no counterpart for.

#![allow(clippy::duplicate_mod, reason = "the suite is written once and compiled twice")]

mod acceptors;
mod allocator;
#[path = "../common/bounded.rs"]
mod bounded;
#[path = "../common/child.rs"]
mod child;
mod conversions;
mod interrupts;
mod pollable;
mod process;
mod runtimes;
#[path = "../common/single_file.rs"]
mod single_file;
mod support;

#[path = "."]
mod with_std {
    use crate::bounded::on_os_thread as run;
    use std::os::unix::net as unix;
    use std::{net, thread};

    mod suite;
}

#[path = "."]
mod with_parkway {
    use crate::support::everywhere as run;
    use parkway::net::unix;
    use parkway::{net, thread};

    mod suite;
}
