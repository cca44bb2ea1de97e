//! Seeing inside: dumps, deadlocks, metrics and the watchdog.
//!
//! A dump has the threads of every test that is running, so each test looks only at its own.

#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;
#[path = "../common/usage.rs"]
mod usage;

mod backtraces;
mod deadlocks;
mod entries;
#[cfg(feature = "serde")]
mod json;
mod metrics;
#[cfg(feature = "serde")]
mod released;
mod signal;
mod stress;
mod watchdog;

use parkway::thread::{self, JoinHandle, Thread};

/// It would start a line, end a string and clear a terminal.
const UNRULY_NAME: &str = "a\"b\n\r\u{1b}[2J\u{9b}\u{202e}\\é";

/// The thread as a dump refers to it.
fn label(thread: &Thread) -> String {
    let name: String = thread.name().map(|name| format!(" {name:?}")).unwrap_or_default();
    format!("#{}{name}", number(thread))
}

fn number(thread: &Thread) -> u64 {
    thread.id().as_u64()
}

/// The entry of `text` that lists `thread`.
#[track_caller]
fn entry<'a>(text: &'a str, thread: &Thread) -> &'a str {
    let start = format!("  #{}", number(thread));
    let lists = |line: &str| {
        line.strip_prefix(&start).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    };
    let mut entries = text.split("\n\n").filter(|entry| !entry.starts_with("deadlock"));
    let found: Option<&str> = entries.find(|entry| entry.lines().any(lists));
    found.unwrap_or_else(|| panic!("{thread:?} is not in:\n{text}"))
}

/// `text` has each of `parts`, in this order.
#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| match rest.split_once(part) {
        Some((_, after)) => after,
        None => panic!("{part:?} is missing or out of order in:\n{text}"),
    });
}

/// Starts a thread, and returns once it is waiting.
#[track_caller]
fn waiting<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let handle = thread::Builder::new().name(name.into()).spawn(body).unwrap();
    limit::until_waiting(handle.thread());
    handle
}

fn finish<T>(handle: JoinHandle<T>) {
    handle.thread().interrupt();
    handle.join().unwrap();
}

/// Parks until the thread is interrupted.
fn idle() {
    while !thread::is_interrupted() {
        thread::park();
    }
}
