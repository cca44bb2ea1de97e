//! Backtraces taken inside a continuation.

use std::hint::black_box;

use parkway::thread::Builder;
use parkway::{Continuation, Stack};

use crate::{Plain, catch, child, limit};

fn dirty_stack() -> Stack {
    let mut stack = Stack::new(256 << 10).unwrap();
    let body = |_: &Plain, ()| black_box([0xa5_u8; 100_000]).len();
    Continuation::scope_with_stack(&mut stack, body, |mut c| c.resume(()));
    stack
}

#[inline(never)]
fn users_inner_function() -> backtrace::Backtrace {
    black_box(backtrace::Backtrace::new_unresolved())
}

#[inline(never)]
fn users_outer_function(yielder: &Plain) -> backtrace::Backtrace {
    yielder.suspend(());
    black_box(users_inner_function())
}

#[inline(never)]
fn first_resumer<T>(c: &mut Continuation<(), (), T>) {
    assert!(black_box(c.resume(())).is_yielded());
}

#[inline(never)]
fn latest_resumer<T>(c: &mut Continuation<(), (), T>) -> T {
    black_box(c.resume(())).done().expect("it suspends once")
}

fn addresses(trace: &backtrace::Backtrace) -> Vec<usize> {
    trace.frames().iter().map(|frame| frame.ip().addr()).filter(|&address| address != 0).collect()
}

/// Only for the program's own frames. Reading libc's debugging information is slow under valgrind.
fn names(trace: &backtrace::Backtrace) -> Vec<String> {
    let object = |address: usize| {
        // SAFETY: zeros are a valid `Dl_info`, which is all that the call writes.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address as _, &mut info);
            info.dli_fbase
        }
    };
    let name = |address: usize| {
        let mut outermost = String::new();
        if object(address) == object(names as *const () as usize) {
            backtrace::resolve(address as _, |symbol| {
                outermost = symbol.name().map(|name| name.to_string()).unwrap_or_default();
            });
        }
        outermost
    };
    addresses(trace).into_iter().map(name).collect()
}

#[track_caller]
fn assert_in_order(names: &[String], parts: &[&str]) {
    let mut rest = names.iter();
    for part in parts {
        assert!(rest.any(|name| name.contains(part)), "no {part} in its place: {names:#?}");
    }
}

fn trace_through_a_resumer() -> backtrace::Backtrace {
    let mut c =
        Continuation::with_stack(dirty_stack(), |yielder, ()| users_outer_function(yielder));
    first_resumer(&mut c);
    latest_resumer(&mut c)
}

const INSIDE: [&str; 4] =
    ["users_inner_function", "users_outer_function", "parkway_start", "latest_resumer"];

#[test]
fn a_backtrace_on_a_dirty_stack_shows_the_users_frames_and_goes_on_into_the_latest_resumer() {
    let inside = trace_through_a_resumer();
    let trace: Vec<String> = names(&inside);
    assert_in_order(&trace, &INSIDE);
    assert!(!trace.iter().any(|name| name.contains("first_resumer")), "{trace:#?}");
    let outside: Vec<usize> = addresses(&backtrace::Backtrace::new_unresolved());
    assert!(addresses(&inside).ends_with(&outside[outside.len() - 5..]), "{trace:#?}");
}

#[test]
fn a_backtrace_goes_through_nested_continuations_and_ends_at_the_start_of_a_virtual_thread() {
    let nested = || latest_resumer(&mut Continuation::new(|_, ()| trace_through_a_resumer()));
    let trace = names(&limit::limited(move || limit::Kind::Sharing.runtime(1).run(nested)));
    assert_in_order(&trace, &[&INSIDE[..], &INSIDE[2..]].concat());
    assert!(trace.last().unwrap().contains("parkway_launch"), "{trace:#?}");
}

#[test]
fn a_backtrace_on_the_resumers_stack_shows_the_body_and_then_the_resumer() {
    let body = |yielder: &Plain, ()| yielder.on_resumer_stack(users_inner_function);
    let trace: Vec<String> = names(&latest_resumer(&mut Continuation::new(body)));
    assert_in_order(&trace, &[INSIDE[0], "parkway_call_on", INSIDE[2], INSIDE[3]]);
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
