//! The builder and the environment, with good values and bad.

use std::cell::Cell;
use std::io::ErrorKind::InvalidInput;
use std::panic;

use parkway::{Runtime, remaining_stack, thread};

use crate::child;
use crate::limit::{limited, message};

fn assert_stack_is(size: usize, remaining: Option<usize>) {
    let remaining: usize = remaining.unwrap();
    // The first frames take a little, and a page of up to 64 KiB is added.
    assert!((size - (8 << 10)..size + (65 << 10)).contains(&remaining), "{remaining} for {size}");
}

fn carriers(runtime: &Runtime) -> usize {
    format!("{runtime:?}").replace(|c: char| !c.is_ascii_digit(), "").parse().unwrap()
}

#[test]
fn a_setting_that_makes_no_sense_is_an_error_that_names_it() {
    for (builder, cause) in [
        (Runtime::builder().carriers(0), "carriers must be from 1 to 4096, not 0"),
        (Runtime::builder().carriers(usize::MAX), "carriers must be from 1 to 4096"),
        (Runtime::builder().stack_size(usize::MAX), "over the limit of 1 GiB"),
        (Runtime::builder().stack_size((1 << 30) + 1), "over the limit of 1 GiB"),
        (Runtime::builder().max_blocking_threads(0), "blocking pool"),
    ] {
        let error = builder.build().unwrap_err();
        assert!(error.kind() == InvalidInput && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_thread_has_the_runtimes_stack_size_unless_it_asks() {
    limited(|| {
        let runtime = Runtime::builder().carriers(1).stack_size(1 << 20).build().unwrap();
        assert_stack_is(1 << 20, runtime.run(remaining_stack));
        let family = || (remaining_stack(), thread::spawn(remaining_stack).join().unwrap());
        let small = thread::Builder::new().stack_size(64 << 10);
        let (own, childs) = runtime.run(|| small.spawn(family).unwrap().join().unwrap());
        assert_stack_is(64 << 10, own);
        assert_stack_is(1 << 20, childs);
    });
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let empty = [("PARKWAY_CARRIERS", ""), ("PARKWAY_STACK_SIZE", ""), ("PARKWAY_ROAMING", "")];
    child::run_with_env(&empty, || {
        let runtime = Runtime::builder().build().unwrap();
        assert_eq!(carriers(&runtime), thread::available_parallelism().unwrap().get());
        assert_stack_is(2 << 20, runtime.run(remaining_stack));
        assert!(runtime.run(|| thread::current().is_roaming()));
    })
    .assert_success();
}

#[test]
fn the_variables_set_the_defaults_and_the_builder_overrides_them() {
    let set = [("PARKWAY_CARRIERS", " 3 "), ("PARKWAY_STACK_SIZE", "4M"), ("PARKWAY_ROAMING", "0")];
    child::run_with_env(&set, || {
        assert_eq!(carriers(&Runtime::builder().build().unwrap()), 3);
        assert!(!thread::spawn(|| ()).thread().is_roaming());
        let (stack, custom) = crate::seeded::run(0, || (remaining_stack(), thread::current()));
        assert_stack_is(4 << 20, stack);
        assert!(!custom.is_roaming());

        let builder = Runtime::builder().carriers(1).stack_size(128 << 10).roaming(true);
        let runtime = builder.build().unwrap();
        assert_eq!(carriers(&runtime), 1);
        assert_stack_is(128 << 10, runtime.run(remaining_stack));
        assert!(runtime.spawn(|| ()).thread().is_roaming());
    })
    .assert_success();
}

#[test]
fn the_stack_size_variable_takes_what_people_type() {
    for (text, kibibytes) in [("65536", 64), ("64k", 64), ("64K", 64), ("64KiB", 64), ("1M", 1024)]
    {
        child::run_with_env(&[("PARKWAY_STACK_SIZE", text)], || {
            assert_stack_is(kibibytes << 10, thread::spawn(remaining_stack).join().unwrap());
        })
        .assert_success();
    }
}

#[test]
fn a_stack_size_may_have_a_fraction_and_its_units_are_binary() {
    for (text, bytes) in
        [("1.5M", 1536 << 10), ("0.5M", 512 << 10), ("1.5 MiB", 1536 << 10), ("1024k", 1 << 20)]
    {
        child::run_with_env(&[("PARKWAY_STACK_SIZE", text)], || {
            // Sizes are rounded up to a class, so the same size through a builder is the measure.
            let asked = thread::Builder::new().stack_size(bytes).spawn(remaining_stack).unwrap();
            let by_variable: Option<usize> = thread::spawn(remaining_stack).join().unwrap();
            assert_stack_is(asked.join().unwrap().unwrap(), by_variable);
            assert!(by_variable.unwrap() > bytes - (8 << 10));
        })
        .assert_success();
    }
}

#[test]
fn the_roaming_variable_takes_what_people_type_and_never_turns_sharing_on() {
    thread_local!(static USED: Cell<bool> = const { Cell::new(false) });
    let yes = ["1", "true", "TRUE", "on", "On", "yes"].map(|text| (text, true));
    let no = ["0", "false", "False", "off", "OFF", "no"].map(|text| (text, false));
    for (text, roams) in yes.into_iter().chain(no) {
        child::run_with_env(&[("PARKWAY_ROAMING", text), ("PARKWAY_CARRIERS", "1")], || {
            for _ in 0..2 {
                let look = || (thread::current().is_roaming(), USED.replace(true));
                assert_eq!(thread::spawn(look).join().unwrap(), (roams, false), "{text}");
            }
        })
        .assert_success();
    }
}

#[test]
fn a_variable_that_makes_no_sense_is_named_in_the_error() {
    for (name, value) in [
        ("PARKWAY_CARRIERS", "0"),
        ("PARKWAY_CARRIERS", "-1"),
        ("PARKWAY_CARRIERS", "many"),
        ("PARKWAY_CARRIERS", "100000"),
        ("PARKWAY_STACK_SIZE", "0"),
        ("PARKWAY_STACK_SIZE", "big"),
        ("PARKWAY_STACK_SIZE", "1024G"),
        ("PARKWAY_STACK_SIZE", "99999999999999999999999"),
        ("PARKWAY_STACK_SIZE", "-1M"),
        ("PARKWAY_STACK_SIZE", "1.5.5M"),
        ("PARKWAY_ROAMING", "maybe"),
        ("PARKWAY_ROAMING", "2"),
        ("PARKWAY_ROAMING", "share"),
        ("PARKWAY_WATCHDOG", "100"),
        ("PARKWAY_WATCHDOG", "-1s"),
        ("PARKWAY_WATCHDOG", "on"),
    ] {
        child::run_with_env(&[(name, value)], || {
            let expected = format!("{name}={value:?}: ");
            let built = Runtime::builder().build().unwrap_err();
            for error in [built, thread::Builder::new().spawn(|| ()).unwrap_err()] {
                assert_eq!(error.kind(), InvalidInput);
                assert!(error.to_string().starts_with(&expected), "{error}");
            }
            let outcome = panic::catch_unwind(|| thread::spawn(|| ()));
            assert!(message(outcome.unwrap_err()).contains(&expected));
        })
        .assert_success();
    }
}

/// Sockets on OS threads need a poller too, but no setting.
#[test]
fn a_variable_that_is_overridden_is_not_read() {
    use std::io::{Read, Write};
    let bad = [("PARKWAY_CARRIERS", "x"), ("PARKWAY_STACK_SIZE", "x"), ("PARKWAY_ROAMING", "x")];
    child::run_with_env(&bad, || {
        let builder = Runtime::builder().carriers(1).stack_size(1 << 16).roaming(false);
        let (mut near, mut far) = parkway::net::unix::UnixStream::pair().unwrap();
        let (runtime, me) = (builder.build().unwrap(), thread::current());
        runtime.spawn(move || (thread::sleep(crate::limit::ms(20)), far.write_all(&[1]), me));
        near.read_exact(&mut [0]).unwrap();
    })
    .assert_success();
}
