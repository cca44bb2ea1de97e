//! The facade's loom side: the names of `native.rs` and `lock.rs`, in terms that loom can explore.

use std::cell::Cell;

use loom::cell::UnsafeCell;
use loom::sync::{Condvar, Mutex};
use loom::thread::{self, JoinHandle};

pub(crate) use loom::sync::atomic;

use super::Deadline;
use atomic::{AtomicU32, Ordering::Relaxed, Ordering::Release};

macro_rules! os_thread_local {
    ($($(#[$attribute:meta])* static $name:ident: $kind:ty = const $value:block;)*) => {
        $(static $name: $crate::sys::Local<$kind> = {
            loom::thread_local! { static KEY: $kind = $value; }
            $crate::sys::Local { key: &KEY, fresh: || $value }
        };)*
    };
}
pub(crate) use os_thread_local;

/// Loom destroys every thread-local at once, where std leaves those that have no destructor.
pub(crate) struct Local<T: 'static> {
    pub(crate) key: &'static thread::LocalKey<T>,
    pub(crate) fresh: fn() -> T,
}

impl<T> Local<T> {
    pub(crate) fn with<R>(&self, f: impl FnOnce(&T) -> R) -> R {
        let mut f = Some(f);
        let mut call = |value: &T| f.take().unwrap()(value);
        self.try_with(&mut call).unwrap_or_else(|()| call(&(self.fresh)()))
    }

    /// A model that has failed may be gone before its values are dropped.
    pub(crate) fn try_with<R>(&self, f: impl FnOnce(&T) -> R) -> Result<R, ()> {
        if std::thread::panicking() { Err(()) } else { self.key.try_with(f).map_err(drop) }
    }
}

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
        unsafe fn release<T>(guard: *mut ()) {
            // SAFETY: this is the box made below, and it is released once.
            drop(unsafe { Box::from_raw(guard.cast::<LockGuard<'_, T>>()) });
        }
        Unlock(Box::into_raw(Box::new(self)).cast(), release::<T>)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Unlock(*mut (), unsafe fn(*mut ()));

impl Unlock {
    /// # Safety
    /// As for the real one.
    pub(crate) unsafe fn release(self) {
        // SAFETY: the caller's promise.
        unsafe { self.1(self.0) };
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

/// Crossbeam's queue, whose own atomics loom cannot see. It orders a push before its pop, no more.
pub(crate) struct SegQueue<T>(std::sync::Mutex<std::collections::VecDeque<T>>, atomic::AtomicUsize);

impl<T> SegQueue<T> {
    pub(crate) fn new() -> Self {
        Self(Default::default(), Default::default())
    }

    pub(crate) fn push(&self, value: T) {
        self.0.lock().unwrap().push_back(value);
        self.1.fetch_add(1, Release);
    }

    pub(crate) fn pop(&self) -> Option<T> {
        self.1.fetch_update(atomic::Ordering::Acquire, Relaxed, |len| len.checked_sub(1)).ok()?;
        self.0.lock().unwrap().pop_front()
    }

    pub(crate) fn len(&self) -> usize {
        self.1.load(Relaxed)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

thread_local! {
    // All the threads of a model are on one OS thread.
    static CLOCK: Cell<u64> = const { Cell::new(0) };
}

/// The clock stands still unless it is advanced, so that a schedule can be replayed.
pub(crate) fn clock_nanos() -> u64 {
    CLOCK.get()
}

pub(crate) fn advance_clock(to: Deadline) {
    CLOCK.set(CLOCK.get().max(to.0));
}

/// Loom leaves racing stores unordered, so a spinning reader could see the loser for ever.
pub(crate) fn store_racing(byte: &atomic::AtomicU8, value: u8, order: atomic::Ordering) {
    byte.swap(value, order);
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
        thread::yield_now();
    }
}

/// A number whose accesses loom checks for races.
#[derive(Debug, Default)]
pub(crate) struct Data(UnsafeCell<u32>);

// SAFETY: loom runs one thread at a time, and panics before a racing access.
unsafe impl Sync for Data {}

impl Data {
    pub(crate) fn get(&self) -> u32 {
        // SAFETY: as for `Sync`.
        self.0.with(|value| unsafe { *value })
    }

    pub(crate) fn bump(&self) {
        // SAFETY: as for `Sync`.
        self.0.with_mut(|value| unsafe { *value += 1 });
    }
}

/// A thread of the model, with stack enough for an unoptimised carrier.
pub(crate) fn os_thread<T: Send + 'static>(
    f: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    thread::Builder::new().stack_size(64 << 10).spawn(f).unwrap()
}

/// Explores `body` with at most three preemptions, unless `LOOM_MAX_PREEMPTIONS` says otherwise.
pub(crate) fn model(body: impl Fn() + Send + Sync + 'static) {
    model_within(3, body);
}

/// As [`model`], for one whose runs are too long for that many.
pub(crate) fn model_within(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    builder.check(move || {
        // Made before any thread is, so that first use adds no ordering between them.
        let _ = &*FUTEXES;
        CLOCK.set(1 << 32);
        body();
    });
}
