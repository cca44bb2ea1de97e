//! Backtraces taken inside a continuation.

use std::hint::black_box;

use parkway::thread::Builder;
use parkway::{Continuation, Stack, Step};

use crate::{Plain, catch, child};

fn dirty_stack() -> Stack {
    let mut stack = Stack::new(256 << 10).unwrap();
    let body = |_: &Plain, ()| black_box([0xa5_u8; 100_000]).len();
    Continuation::scope_with_stack(&mut stack, body, |mut c| c.resume(()));
    stack
}

#[inline(never)]
fn users_inner_function() -> backtrace::Backtrace {
    black_box(backtrace::Backtrace::new())
}

#[inline(never)]
fn users_outer_function(yielder: &Plain) -> backtrace::Backtrace {
    yielder.suspend(());
    black_box(users_inner_function())
}

#[test]
fn a_backtrace_on_a_dirty_stack_shows_the_users_frames_and_ends_at_the_trampoline() {
    let mut c =
        Continuation::with_stack(dirty_stack(), |yielder, ()| users_outer_function(yielder));
    c.resume(());
    let Step::Done(trace) = c.resume(()) else { panic!("it suspends once") };
    let frames = trace.frames().iter().filter(|frame| !frame.ip().is_null());
    let name = |frame: &backtrace::BacktraceFrame| {
        frame.symbols().last().and_then(|symbol| symbol.name()).expect("a known frame").to_string()
    };
    let names: Vec<String> = frames.map(name).collect();
    let position = |part: &str| names.iter().position(|name| name.contains(part));
    let inner: usize = position("users_inner_function").expect("the user's frame");
    assert_eq!(position("users_outer_function"), Some(inner + 1), "{names:#?}");
    assert_eq!(position("parkway_start"), Some(names.len() - 1), "{names:#?}");
}

#[test]
fn a_full_backtrace_fits_on_the_smallest_and_the_default_stack() {
    for size in [0, 256 << 10] {
        child::run_with_env(&[("RUST_BACKTRACE", "full")], || {
            let body = |_: &Plain, ()| assert!(black_box(false), "on purpose");
            let mut c = Continuation::with_stack(Stack::new(size).unwrap(), body);
            assert!(catch(|| c.resume(())).is_err());
        })
        .assert_success()
        .assert_stderr("parkway_start");
    }
}

#[test]
fn a_full_backtrace_fits_on_the_smallest_thread() {
    child::run_with_env(&[("RUST_BACKTRACE", "full")], || {
        let thread = Builder::new().stack_size(0).spawn(|| panic!("on purpose")).unwrap();
        assert!(thread.join().is_err());
    })
    .assert_success()
    .assert_stderr("parkway_launch");
}
