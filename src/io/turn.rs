//! Threads that wait for a connection take turns, so that one arrival does not wake them all.
//!
//! Only the *leader* waits for the descriptor. The others stand in a line, and a call that ends
//! while there is no leader wakes the first of them. So while anybody stands there, some thread
//! either leads or is about to lead or to wake another.

use std::sync::Arc;
use std::{io, ptr};

use super::call::{Stop, Target};
use super::file::Identity;
use super::table::Table;
use crate::driver::Mmap;
use crate::sched::current;
use crate::sched::wait::{Signal, Wait, WaitQueue};

const LEADERS: usize = 0;
const FOLLOWERS: usize = 1;

/// By a hash of the key.
static BUCKETS: Table<Bucket, Mmap> = Table::new();
const HASH_BITS: u32 = 9;

struct Bucket(WaitQueue<(), Key, 2>);

impl Default for Bucket {
    fn default() -> Self {
        Self(WaitQueue::new(()))
    }
}

/// The threads that share a leader.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    file: Identity,
    /// What runs them, so that no thread depends on a leader that cannot run when it could.
    runner: usize,
}

/// `None` for a thread of a custom scheduler, which may hold back any one of its threads.
fn runner() -> Option<usize> {
    match current::virtual_thread().filter(|me| me.can_unmount()) {
        None => Some(0),
        Some(me) if me.scheduler().is_some() => None,
        Some(me) => current::with_worker(|worker| match me.is_roaming() {
            true => ptr::from_ref(worker.sched).addr(),
            false => Arc::as_ptr(worker.poller()).addr(),
        }),
    }
}

/// A target on which only one of a file's waiters waits at a time.
pub(crate) struct InTurn<T> {
    pub(crate) inner: T,
    /// `None` takes no turns.
    file: Option<Identity>,
    /// Known from the first wait on.
    place: Option<(&'static Bucket, Key)>,
}

impl<T> InTurn<T> {
    pub(crate) fn new(inner: T, file: Option<Identity>) -> Self {
        Self { inner, file, place: None }
    }

    fn find_place(&self) -> Option<(&'static Bucket, Key)> {
        let key = Key { file: self.file?, runner: runner()? };
        let hash = (key.file.0 ^ key.runner as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Some((BUCKETS.get_or_make((hash >> (u64::BITS - HASH_BITS)) as i32)?, key))
    }
}

impl<T: Target> Target for InTurn<T> {
    fn limits(&self) -> io::Result<Wait<'static>> {
        self.inner.limits()
    }

    fn wait(&mut self, wait: &Wait<'_>) -> Option<Result<(), Stop>> {
        self.place = self.place.or_else(|| self.find_place());
        let Some((Bucket(queue), mut key)) = self.place else { return self.inner.wait(wait) };
        Signal::with(|never_notified| {
            let mut lines = queue.lock();
            if lines.any(LEADERS, |leader| *leader == key) {
                return Some(lines.wait(FOLLOWERS, &mut key, wait).map_err(Stop::Cancelled));
            }
            lines.enqueue(LEADERS, &mut key, never_notified, || self.inner.wait(wait)).0
        })
    }

    fn is_unix_write(&self) -> bool {
        self.inner.is_unix_write()
    }

    fn must_finish(&self) -> bool {
        self.inner.must_finish()
    }
}

impl<T> Drop for InTurn<T> {
    fn drop(&mut self) {
        let Some((Bucket(queue), key)) = self.place else { return };
        let mut lines = queue.lock();
        if !lines.any(LEADERS, |leader| *leader == key) {
            lines.notify_where(FOLLOWERS, 1, |follower| *follower == key);
        }
    }
}
