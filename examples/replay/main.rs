//! Finds a race by trying seeds on a random scheduler, and then replays it step by step.
//!
//! `cargo run --example replay` searches; `cargo run --example replay -- SEED` runs one seed.

mod seeded;

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::mpsc;
use std::{env, process};

use parkway::thread;

/// Two customers each take 70 from an account of 100, if it has that much. Returns the balance and
/// the steps that led to it.
fn withdrawals() -> (i32, Vec<String>) {
    let balance = AtomicI32::new(100);
    let (log, steps) = mpsc::channel();
    thread::scope(|scope| {
        for (name, errands) in [("Ada", 0), ("Brian", 4)] {
            let (balance, log) = (&balance, log.clone());
            scope.spawn(move || {
                (0..errands).for_each(|_| thread::yield_now());
                let seen: i32 = balance.load(Relaxed);
                log.send(format!("{name} sees {seen}")).unwrap();
                // The bug: the other customer can get in between the check and the act.
                thread::yield_now();
                if seen >= 70 {
                    balance.fetch_sub(70, Relaxed);
                    log.send(format!("{name} takes 70")).unwrap();
                }
            });
        }
    });
    (balance.into_inner(), steps.try_iter().collect())
}

fn main() {
    let seed: u64 = match env::args().nth(1) {
        Some(text) => text.parse().unwrap_or_else(|_| {
            eprintln!("the seed must be a whole number, not {text:?}");
            process::exit(2)
        }),
        None => (0..10_000)
            .find(|&seed| seeded::run(seed, withdrawals).0 < 0)
            .expect("some seed overdraws the account"),
    };
    let (balance, steps) = seeded::run(seed, withdrawals);
    println!("seed {seed} leaves a balance of {balance}:");
    steps.iter().for_each(|step| println!("  {step}"));

    assert!((0..100).all(|_| seeded::run(seed, withdrawals).1 == steps));
    println!("100 replays took the same steps");
}
