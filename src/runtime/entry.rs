//! The call that goes around `main`.

use std::panic::{self, AssertUnwindSafe};

use nix::sys::resource::{Resource, getrlimit};

use super::handle::run_with;
use super::{Handle, Options};
use crate::sys::{fatal, fork};

/// The largest stack that a thread can have.
const LARGEST_STACK: u64 = 1 << 30;

/// Calls `f` on a virtual thread of the default runtime, and returns its value. `f` may borrow.
///
/// Put it around the body of `main`. With the `intercept` feature, every thread that starts beneath
/// it is a virtual thread too, whether std, a library or C code starts it.
///
/// The thread has the caller's name, thread-locals of its own, and a stack as large as the main
/// thread's. The call returns when `f` has, and detached threads go on, as they do in std.
///
/// ```
/// use std::{thread, time::Duration};
///
/// parkway::run(|| {
///     thread::scope(|scope| {
///         for _ in 0..100 {
///             scope.spawn(|| thread::sleep(Duration::from_millis(10)));
///         }
///     })
/// });
/// ```
///
/// # Panics
/// If `f` does, with its payload. Also if the default runtime or the thread cannot start.
///
/// The child of a `fork` has no caller to return to, so it must end with `exit` or `exec`. If `f`
/// returns there, the child aborts.
#[track_caller]
pub fn run<F, T>(f: F) -> T
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    let handle = Handle::global();
    let config = &handle.sched.config;
    let main_stack = getrlimit(Resource::RLIMIT_STACK).map_or(0, |(soft, _)| soft);
    let options = Options {
        name: std::thread::current().name().map(str::to_owned),
        stack_size: Some(config.stack.size().max(main_stack.min(LARGEST_STACK) as usize)),
        kind: Some(config.kind.unshared()),
        virtual_pthreads: true,
        ..handle.options()
    };
    let mut outcome = None;
    let body = || {
        outcome = Some(panic::catch_unwind(AssertUnwindSafe(f)));
        if fork::forked() {
            fatal(format_args!("`run` cannot return in the child of a fork; call exit or exec"));
        }
    };
    crate::tcb::create::as_std_thread(options.name.clone(), body, |start| run_with(options, start));
    outcome.expect("the thread has ended").unwrap_or_else(|payload| panic::resume_unwind(payload))
}
