//! Parking on descriptors other than sockets.
//!
//! [`Pollable`] wraps a pipe, a child's output, an eventfd or anything else that epoll can watch.
//! [`wait_ready`] is for a descriptor on which a C library does its own reading and writing.
//! Regular files cannot be polled: use them inside [`blocking`](crate::blocking).

// | File | Job |
// |---|---|
// | `call` | The loop behind every call that can wait: try, wait, try again. |
// | `descriptor`, `modes` | A descriptor that the crate owns, and its timeouts. |
// | `source` | Waiting on such a descriptor, which stays registered with a poller. |
// | `oneshot` | Waiting on any other, which is armed for each wait. |
// | `table` | Where both keep their state, by the descriptor's number. |
// | `turn` | One waiter at a time, for a listener. |
// | `nowait`, `exclusive` | Not blocking, on a descriptor whose flags are not the crate's to change. |
// | `file`, `socket_option` | What the kernel says of a descriptor. |
// | `scratch` | Memory that does not come from the global allocator. |

pub(crate) mod call;
mod descriptor;
pub(crate) mod exclusive;
pub(crate) mod file;
pub(crate) mod modes;
pub(crate) mod nowait;
#[cfg(feature = "intercept")]
pub(crate) mod oneshot;
mod pollable;
mod ready;
#[cfg(feature = "intercept")]
pub(crate) mod scratch;
pub(crate) mod socket_option;
pub(crate) mod source;
pub(crate) mod table;
pub(crate) mod turn;

pub(crate) use descriptor::Descriptor;
pub(crate) use modes::check_timeout;
pub(crate) use nowait::or_wait;
pub use pollable::Pollable;
pub use ready::{Interest, wait_ready};
pub(crate) use source::Direction;
