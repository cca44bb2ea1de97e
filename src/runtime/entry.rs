//! The call that goes around `main`.

use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit};

use super::handle::run_with;
use super::{Handle, Options};
use crate::sched::kernel_state::signals::as_main;
use crate::sched::{Joiner, current};
use crate::sys::signals::{self, Set};
use crate::sys::{fatal, fork};
use crate::tcb;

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
    let (handle, caller) = (Handle::global(), Location::caller());
    let config = &handle.sched.config;
    let main_stack = getrlimit(Resource::RLIMIT_STACK).map_or(0, |(soft, _)| soft);
    let options = Options {
        name: std::thread::current().name().map(str::to_owned),
        stack_size: Some(config.stack.size().max(main_stack.min(LARGEST_STACK) as usize)),
        is_main: true,
        ..handle.options()
    };
    let (mut outcome, has_stood_aside) = (None, OnceLock::new());
    let body = || {
        has_stood_aside.wait();
        outcome = Some(as_main(|| panic::catch_unwind(AssertUnwindSafe(f))));
        if fork::forked() {
            fatal(format_args!("`run` cannot return in the child of a fork; call exit or exec"));
        }
    };
    let wait = |joiner: Joiner<()>| {
        stand_aside(|| {
            has_stood_aside.get_or_init(|| ());
            joiner.join()
        })
    };
    // SAFETY: `wait` joins.
    tcb::create::as_std_thread(options.name.clone(), body, |start| unsafe {
        run_with(options, caller, start, wait)
    });
    outcome.expect("the thread has ended").unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Calls `wait` without taking the process's signals. The kernel prefers the main thread for them,
/// which would kill a program that has blocked one everywhere in order to wait for it.
fn stand_aside<R>(wait: impl FnOnce() -> R) -> R {
    /// Garbage collectors stop each thread that they know with these, and wait for its answer.
    const COLLECTORS: Set = signals::only(libc::SIGPWR) | signals::only(libc::SIGXCPU);

    if current::virtual_thread().is_some() {
        return wait();
    }
    let kept_open = COLLECTORS & !signals::mask();
    signals::while_blocked(|| {
        signals::set_mask(signals::mask() & !kept_open);
        wait()
    })
}
