//! Models of the shipped locks and channels. A lost wake-up shows as a deadlock, and a missing
//! ordering as a race on a [`Data`]. A timeout may come at any step, and stands for an interrupt
//! too, since the queue treats them alike.

mod channels;
mod locks;

use std::sync::Arc;
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};

use crate::sys::model;

const SOON: Duration = Duration::from_secs(3600);

/// A number whose accesses loom checks for races.
#[derive(Debug, Default)]
struct Data(UnsafeCell<u32>);

// SAFETY: loom runs one thread at a time, and panics before a racing access.
unsafe impl Sync for Data {}

impl Data {
    fn get(&self) -> u32 {
        // SAFETY: as for `Sync`.
        self.0.with(|value| unsafe { *value })
    }

    fn bump(&self) {
        // SAFETY: as for `Sync`.
        self.0.with_mut(|value| unsafe { *value += 1 });
    }
}

/// std's `Arc` hides its own orderings from loom, so they cannot stand in for missing ones.
fn spawn<S: 'static, T: 'static>(shared: &Arc<S>, f: fn(&S) -> T) -> JoinHandle<T> {
    let shared: Arc<S> = Arc::clone(shared);
    thread::spawn(move || f(&shared))
}
