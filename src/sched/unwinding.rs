//! Telling whose panic it is, when anchored threads share their carrier's panic count.
//!
//! A thread that freezes while the count is above zero is a *suspect*: the panic may be its own.
//! While there is no suspect, the count is the running thread's. Otherwise the running thread is
//! taken to be panicking only if it was known to be when it froze.

use std::cell::Cell;

use super::{Control, current};

struct Suspects {
    count: Cell<u32>,
    /// Goes up whenever the panic count is seen at zero, which clears every suspect.
    epoch: Cell<u64>,
}

thread_local! {
    // A roaming thread has its own, in which it is the only suspect there can be.
    static SUSPECTS: Suspects = const { Suspects { count: Cell::new(0), epoch: Cell::new(1) } };
}

/// The epoch in which a thread became a suspect, or zero.
pub(super) struct Suspicion(u64);

/// Whether the calling thread is unwinding from a panic.
///
/// [`std::thread::panicking`] answers for the whole carrier when the thread is anchored. This
/// answers for the thread. While a sibling is parked in mid-unwind it cannot see a new panic, and
/// says `false`. Nor can it see the end of one: a thread that parked in mid-unwind and has then
/// caught its panic is told `true` until that sibling has finished unwinding.
#[inline]
#[must_use]
pub fn panicking() -> bool {
    std::thread::panicking() && is_mine()
}

#[cold]
fn is_mine() -> bool {
    SUSPECTS.with(|suspects| suspects.count.get() == 0)
        || current::virtual_thread().is_some_and(|me| me.unwinding.get())
}

#[inline(always)]
fn is_quiet(thread: &Control) -> bool {
    !thread.unwinding.get()
        && !std::thread::panicking()
        && SUSPECTS.with(|suspects| suspects.count.get() == 0)
}

#[inline(always)]
pub(super) fn before_freeze(thread: &Control) -> Suspicion {
    #[cold]
    fn examine(thread: &Control) -> Suspicion {
        thread.unwinding.set(panicking());
        if !std::thread::panicking() {
            acquit();
            return Suspicion(0);
        }
        SUSPECTS.with(|suspects| {
            suspects.count.set(suspects.count.get() + 1);
            Suspicion(suspects.epoch.get())
        })
    }

    if is_quiet(thread) { Suspicion(0) } else { examine(thread) }
}

#[inline(always)]
pub(super) fn after_thaw(suspicion: Suspicion) {
    if suspicion.0 != 0 {
        SUSPECTS.with(|suspects| {
            if suspects.epoch.get() == suspicion.0 {
                suspects.count.set(suspects.count.get() - 1);
            }
        });
    }
}

#[inline(always)]
pub(super) fn at_end(thread: &Control) {
    if !is_quiet(thread) && !std::thread::panicking() {
        acquit();
    }
}

#[cold]
fn acquit() {
    SUSPECTS.with(|suspects| {
        suspects.count.set(0);
        suspects.epoch.set(suspects.epoch.get() + 1);
    });
}
