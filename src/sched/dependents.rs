//! What an interrupt spreads to: the task scopes that the thread has open.
//!
//! They are kept in a table and not in the thread, so that other threads pay nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::state::Wake;
use super::{Header, Thread};
use crate::sys::Mutex;

pub(crate) trait Dependent: Send + Sync {
    /// Adds the threads that are to be interrupted in turn to `next`. It must not park.
    fn owner_interrupted(&self, next: &mut Vec<Thread>);
}

/// By the owner's id, and then in the order they came, so that a seeded run repeats.
type Shard = Mutex<BTreeMap<(u64, usize), Arc<dyn Dependent>>>;

/// A prime, since carriers take their ids in batches of a power of two.
const SHARDS: usize = 61;

fn shard(owner: u64) -> &'static Shard {
    static TABLE: [CachePadded<Shard>; SHARDS] =
        [const { CachePadded::new(Shard::new(BTreeMap::new())) }; SHARDS];
    &TABLE[owner as usize % SHARDS]
}

/// Keeps a dependent in the table.
pub(crate) struct Dependency((u64, usize));

impl Dependency {
    /// An interrupter sets the flag under the shard's lock. So a caller who looks at the
    /// flag after this either sees it, or is told.
    pub(crate) fn new(owner: u64, dependent: Arc<dyn Dependent>) -> Self {
        let mut table = shard(owner).lock();
        let last = table.range((owner, 0)..=(owner, usize::MAX)).next_back();
        let key = (owner, last.map_or(0, |((_, number), _)| number + 1));
        table.insert(key, dependent);
        Self(key)
    }
}

impl Drop for Dependency {
    fn drop(&mut self) {
        shard(self.0.0).lock().remove(&self.0);
    }
}

/// Interrupts `thread` and all that depend on it. Scopes nest without limit, so it does not recurse.
pub(super) fn interrupt(thread: &Thread) {
    let mut next: Vec<Thread> = Vec::new();
    interrupt_one(thread, &mut next);
    while let Some(thread) = next.pop() {
        interrupt_one(&thread, &mut next);
    }
}

/// The flag is set under the lock, so that a scope which the thread opens after clearing it is spared.
fn interrupt_one(thread: &Thread, next: &mut Vec<Thread>) {
    let id = thread.header().id;
    let table = shard(id).lock();
    let owed = thread.header().state.wake(Wake::Interrupt);
    let dependents: Vec<Arc<dyn Dependent>> =
        table.range((id, 0)..=(id, usize::MAX)).map(|(_, one)| one.clone()).collect();
    drop(table);
    dependents.iter().for_each(|dependent| dependent.owner_interrupted(next));
    // SAFETY: the debt is this thread's.
    unsafe { Header::settle(thread.as_raw(), owed) };
}
