//! Finds a race by trying seeds on a random scheduler, and then replays it step by step.
//!
//! `cargo run --example replay` searches; `cargo run --example replay -- SEED` runs one seed.

mod seeded;

use std::sync::mpsc;
use std::time::Duration;
use std::{env, process};

use parkway::sync::Mutex;
use parkway::thread;

const UNTIL_THE_BANK_OPENS: Duration = Duration::from_secs(3600);

/// Two customers wait an hour, and then each takes 70 from an account of 100, if it has that much.
/// Returns the balance and the steps that led to it.
fn withdrawals() -> (i32, Vec<String>) {
    let (balance, start) = (Mutex::new(100), thread::now());
    // A call on std's channel is no point of switching, so the log hides no race and adds none.
    let (log, steps) = mpsc::channel();
    let note = |step: String| log.send(format!("{:.6?} {step}", thread::now() - start)).unwrap();
    let withdraw = |name: &str| {
        thread::sleep_until(start + UNTIL_THE_BANK_OPENS);
        let seen = *balance.lock().unwrap();
        note(format!("{name} sees {seen}"));
        // The bug: the lock is free between the check and the act.
        if seen >= 70 {
            *balance.lock().unwrap() -= 70;
            note(format!("{name} takes 70"));
        }
    };
    thread::join((|| withdraw("Ada"), || withdraw("Brian")));
    (balance.into_inner().unwrap(), steps.try_iter().collect())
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
    println!("100 replays took the same steps at the same times");
}
