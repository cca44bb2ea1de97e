//! Makes std's own blocking calls unmount a virtual thread. This needs the `intercept` feature.
//!
//! The feature defines some of libc's entry points in the program, where the linker prefers them.
//! There is nothing to call: a thread with its own thread-locals parks in unmodified `std::sync`,
//! `std::net` and `std::thread::sleep`, and in the libraries built on them. An OS thread, or one
//! that [shares](crate::thread::Builder::share_thread_locals) its carrier's, gets libc's own
//! function. `docs/intercept.md` lists what is covered.
//!
//! ```
//! use std::{sync::mpsc, thread, time::Duration};
//!
//! let runtime = parkway::Runtime::builder().carriers(1).build()?;
//! let (sender, receiver) = mpsc::channel();
//! let sum = runtime.spawn(move || receiver.iter().sum::<u32>());
//! for number in 1..=100 {
//!     let sender = sender.clone();
//!     runtime.spawn(move || {
//!         thread::sleep(Duration::from_millis(100));
//!         sender.send(number)
//!     });
//! }
//! drop(sender);
//! assert_eq!(sum.join().unwrap(), 5050);
//! # Ok::<(), std::io::Error>(())
//! ```

// | File | Job |
// |---|---|
// | `entry` | Defining an entry point. |
// | `calls`, `locks`, `pthread` | The entry points. |
// | `gate` | Who may unmount. |
// | `signal` | Marking signal handlers, which must not. |
// | `allocator` | One heap for each carrier. It is built without the feature too. |
// | `futex`, `relay` | Waits and wakes by address, and the wakes that cannot be made in place. |
// | `descriptor`, `options` | Waiting as a blocking descriptor would. |
// | `busy` | The same with fewer system calls, for a connection that is read often. |
// | `epoll` | Waiting for an epoll instance. |
// | `memory`, `buffers` | Reading the arguments, which may be bad. |
// | `transfer`, `pipe`, `splice`, `connection`, `poll`, `sleep`, `join` | The calls. |
//
// Where a `Reply` is in an `Option`, `None` leaves the whole call to libc.

mod allocator;
mod buffers;
mod busy;
mod calls;
mod connection;
mod descriptor;
mod entry;
mod epoll;
pub(crate) mod futex;
pub(crate) mod gate;
mod join;
pub(crate) mod locks;
mod memory;
mod options;
mod pipe;
mod poll;
pub(crate) mod pthread;
mod relay;
mod signal;
mod sleep;
mod splice;
mod transfer;

pub use allocator::Allocator;

pub(crate) type Errno = std::ffi::c_int;
