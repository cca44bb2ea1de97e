//! Models of the shipped locks and channels. A lost wake-up shows as a deadlock, and a missing
//! ordering as a race on a [`Data`]. A timeout may come at any step, and stands for an interrupt
//! too, since the queue treats them alike.

mod channels;
mod locks;

use std::sync::Arc;
use std::time::Duration;

use loom::thread::{self, JoinHandle};

use crate::sys::{Data, model_within};

const SOON: Duration = Duration::from_secs(3600);

/// A third preemption would make these take minutes.
fn model(body: impl Fn() + Send + Sync + 'static) {
    model_within(2, body);
}

/// std's `Arc` hides its own orderings from loom, so they cannot stand in for missing ones.
fn spawn<S: 'static, T: 'static>(shared: &Arc<S>, f: fn(&S) -> T) -> JoinHandle<T> {
    let shared = Arc::clone(shared);
    thread::spawn(move || f(&shared))
}
