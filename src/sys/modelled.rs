//! The facade's loom side: the names of `native.rs` and `lock.rs`, in terms that loom can explore.

use loom::sync::{Condvar, Mutex};

pub(crate) use loom::sync::atomic;

use super::Deadline;
pub(crate) use super::lock::Unlock;
use atomic::{AtomicU32, Ordering::Relaxed, Ordering::Release};

macro_rules! os_thread_local {
    ($($(#[$attribute:meta])* static $name:ident: $kind:ty = const $value:block;)*) => {
        loom::thread_local! { $(static $name: $kind = $value;)* }
    };
}
pub(crate) use os_thread_local;

/// A blocking lock, since loom would otherwise explore every number of spins.
pub(crate) struct Lock<T>(Mutex<T>);
pub(crate) struct LockGuard<'a, T>(loom::sync::MutexGuard<'a, T>, &'a Lock<T>);

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> LockGuard<'_, T> {
        LockGuard(self.0.lock().unwrap(), self)
    }
}

impl<'a, T> LockGuard<'a, T> {
    pub(crate) fn source(&self) -> &'a Lock<T> {
        self.1
    }

    pub(crate) fn hand_over(self) -> Unlock {
        unreachable!("no model switches stacks")
    }
}

impl<T> std::ops::Deref for LockGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> std::ops::DerefMut for LockGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

pub(crate) fn store_low_byte(word: &AtomicU32, byte: u8) {
    let _ = word.fetch_update(Release, Relaxed, |old| Some(old & !0xff | u32::from(byte)));
}

loom::lazy_static! {
    static ref FUTEXES: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
}

/// A deadline passes at once. Loom moves that instant across every step of the other threads.
pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, deadline: Deadline) -> bool {
    if deadline != Deadline::NEVER {
        return false;
    }
    let guard = FUTEXES.0.lock().unwrap();
    if word.load(Relaxed) == expected {
        drop(FUTEXES.1.wait(guard));
    }
    true
}

pub(crate) fn futex_wake(_word: *const AtomicU32) {
    let _guard = FUTEXES.0.lock().unwrap();
    FUTEXES.1.notify_all();
}

#[derive(Default)]
pub(crate) struct Backoff(());

impl Backoff {
    pub(crate) fn snooze(&mut self) {
        loom::thread::yield_now();
    }
}

/// Explores `body` with at most three preemptions, unless `LOOM_MAX_PREEMPTIONS` says otherwise.
pub(crate) fn model(body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(move || {
        // Made before any thread is, so that first use adds no ordering between them.
        let _ = &*FUTEXES;
        body();
    });
}
