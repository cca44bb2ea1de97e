//! With the `intercept` feature, std's blocking calls unmount a virtual thread, and the caller
//! cannot tell. If a newer std reaches the kernel by a call that is not covered, a case hangs.

#[allow(dead_code, reason = "shared with other test binaries")]
#[path = "../common/bounded.rs"]
mod bounded;
#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;

#[macro_use]
mod stage;

mod allocator;
mod busy;
mod callers;
mod descriptors;
mod differential;
mod fifo_end;
mod held_allocator;
mod pipes;
mod signals;
mod sockets;
mod splice;
mod threads;
mod waits;
