//! A program that hangs, and the dump that says why. docs/when-it-hangs.md goes through it.
//!
//! `cargo run --example hang` prints the dump and exits. With the argument `abort` it aborts
//! instead, which stops it in a debugger or leaves a core file.

use std::io::{self, Read};
use std::time::Duration;

use parkway::net::unix::UnixStream;
use parkway::sync::{Barrier, Mutex};
use parkway::thread;

static ACCOUNTS: [Mutex<i64>; 2] = [Mutex::new(100), Mutex::new(100)];

/// Brings about every time what would otherwise be bad luck.
static BOTH_BEGUN: Barrier = Barrier::new(2);

fn transfer(from: usize, to: usize) {
    let mut source = ACCOUNTS[from].lock().unwrap();
    BOTH_BEGUN.wait();
    let mut target = ACCOUNTS[to].lock().unwrap();
    (*source, *target) = (*source - 10, *target + 10);
}

fn balance(account: usize) -> i64 {
    *ACCOUNTS[account].lock().unwrap()
}

fn main() -> io::Result<()> {
    let named = |name: &str| thread::Builder::new().name(name.into());
    let (mut feed, _silent_peer) = UnixStream::pair()?;
    feed.set_read_timeout(Some(Duration::from_secs(600)))?;

    let mut threads =
        vec![named("rates").spawn(move || feed.read_exact(&mut [0; 8]))?.thread().clone()];
    for (name, from, to) in [("rent", 0, 1), ("refund", 1, 0)] {
        threads.push(named(name).spawn(move || transfer(from, to))?.thread().clone());
    }
    while parkway::dump().deadlocks().is_empty() {
        thread::sleep(Duration::from_millis(1));
    }
    for customer in 0..1000 {
        threads.push(thread::spawn(move || balance(customer % 2)).thread().clone());
    }
    while threads.iter().any(|thread| thread.state() != thread::State::Parked) {
        thread::sleep(Duration::from_millis(1));
    }

    if std::env::args().nth(1).is_some_and(|argument| argument == "abort") {
        std::process::abort();
    }
    print!("{}", parkway::dump());
    Ok(())
}
