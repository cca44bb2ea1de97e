//! What a wake costs before Linux 6.13, as threads outgrow the mappings for their guards.
//!
//! `cargo bench --bench guards`. Threads on one carrier wake one another in a ring, so that past the
//! budget every wake moves a guard. Each figure comes from a process of its own.

mod common;
#[path = "../tests/common/seccomp.rs"]
mod seccomp;

use std::env;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Instant;

use parkway::thread::{self, Thread};

/// With fixed guards; with moving ones that all stay in place; and with more than that.
const COUNTS: [usize; 3] = [5_000, 20_000, 100_000];
const LAPS: usize = 7;
const REFUSED: &str = "refused";

fn nanoseconds_a_wake(count: usize) -> f64 {
    let ring: OnceLock<Vec<Thread>> = OnceLock::new();
    let pass_on = |number: usize| {
        for _ in 0..LAPS {
            thread::park();
            ring.get().expect("it is set before the first lap")[number + 1].unpark();
        }
    };
    let lap = |_| {
        let start = Instant::now();
        ring.get().expect("it has been set")[0].unpark();
        thread::park();
        start.elapsed().as_nanos() as f64 / count as f64
    };
    common::Kind::Default.runtime(1).run(|| {
        thread::scope(|scope| {
            let start = |number| {
                let builder = thread::Builder::new().stack_size(256 << 10);
                let handle = builder.spawn_scoped(scope, move || pass_on(number));
                handle.expect("there is room for it").thread().clone()
            };
            ring.get_or_init(|| (0..count).map(start).chain([thread::current()]).collect());
            common::median((0..LAPS).map(lap).collect())
        })
    })
}

fn in_child(count: usize, regions: &str) -> f64 {
    let program = env::current_exe().expect("the program has a path");
    let output = Command::new(program).args([&count.to_string(), regions]).output();
    let text = String::from_utf8(output.expect("it starts again").stdout).expect("it is text");
    text.trim().parse().expect("it prints a figure")
}

fn main() {
    if let Some(count) = env::args().nth(1).and_then(|count| count.parse().ok()) {
        if env::args().any(|argument| argument == REFUSED) {
            seccomp::deny_guard_regions();
        }
        return println!("{}", nanoseconds_a_wake(count));
    }
    common::heading("Threads", &["A wake on this kernel (ns)", "Without guard regions (ns)"]);
    for count in COUNTS {
        common::row(&count.to_string(), &["", REFUSED].map(|regions| in_child(count, regions)));
    }
}
