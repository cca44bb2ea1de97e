//! Virtual pthreads: libc's calls that make, end and join threads.
//!
//! A virtual thread's `pthread_t` is the descriptor in its block. So glibc's own `pthread_self`,
//! `pthread_equal`, keys and clean-up handlers work on it, and only these calls need replacing.
//!
//! | File | Job |
//! |---|---|
//! | `create`, `attributes` | Starting a thread, and what only an OS thread can give. |
//! | `routine` | Calling the start routine, and leaving it by `pthread_exit`. |
//! | `join` | Joining, detaching and cancelling, for threads of either kind. |
//! | `c11` | `<threads.h>`, which glibc does not route through the others. |

mod attributes;
mod c11;
mod create;
mod join;
mod routine;

use super::gate;
use crate::sched;

/// Runs the runtime's side of a call that serves every caller. These calls leave `errno` alone, and
/// do not switch a thread that may not unmount in libc.
fn serve<R>(call: impl FnOnce() -> R) -> R {
    let mut result = None;
    gate::serve(|| {
        result = Some(if gate::may_unmount() { call() } else { sched::pinned_quietly(call) });
        None
    });
    result.expect("the call has been made")
}
