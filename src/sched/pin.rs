//! Parking without unmounting, and reporting that.

use std::cell::Cell;
use std::panic::Location;
use std::ptr;
use std::time::Duration;

use super::state::Hears;
use super::{Control, current};
use crate::continuation;
use crate::sched::wait::Wait;
use crate::sys::Deadline;

/// The parks of the present pinned stretch.
#[derive(Clone, Copy)]
struct Parks {
    /// The innermost pin around the first of them.
    place: &'static Location<'static>,
    length: Duration,
}

thread_local! {
    // A pinned thread keeps its OS thread, so these are that thread's.
    static PARKS: Cell<Option<Parks>> = const { Cell::new(None) };
}

/// Runs `f` without letting the thread unmount.
///
/// Use it around code that borrows an OS thread-local, or holds a lock that belongs to the OS
/// thread. Inside, a park blocks the carrier and a yield does nothing. Parks are reported through
/// [`log`] as a warning, with their place and length, when the outermost call returns.
///
/// A [`Continuation`](crate::Continuation) that was running when `pinned` was called cannot be
/// suspended until it returns. One that is resumed inside `f` can suspend itself as usual.
///
/// ```
/// use parkway::thread;
/// use std::io::Write;
/// use std::time::Duration;
///
/// let printer = thread::spawn(|| {
///     parkway::pinned(|| {
///         let mut out = std::io::stdout().lock();
///         write!(out, "one line, ")?;
///         thread::sleep(Duration::from_millis(1));
///         writeln!(out, "whole")
///     })
/// });
/// printer.join().unwrap()?;
/// # std::io::Result::Ok(())
/// ```
#[inline]
#[track_caller]
pub fn pinned<T>(f: impl FnOnce() -> T) -> T {
    struct Report;

    impl Drop for Report {
        #[inline]
        fn drop(&mut self) {
            if PARKS.get().is_some() {
                report();
            }
        }
    }

    let _report = Report;
    continuation::pinned(f)
}

/// The report waits until now because a logger may itself want to park.
#[cold]
fn report() {
    let Some(me) = current::virtual_thread().filter(|me| me.can_unmount()) else { return };
    let thread = me.handle();
    if let Some(Parks { place, length }) = PARKS.take() {
        log::warn!(target: "parkway", "{thread:?} parked for {length:?} while pinned at {place}");
    }
}

/// Pins for the crate's own purposes, where no logger may be called. `f` must not unwind.
#[inline]
#[track_caller]
pub(crate) fn pinned_quietly<T>(f: impl FnOnce() -> T) -> T {
    let before: Option<Parks> = PARKS.get();
    let result: T = continuation::pinned(f);
    PARKS.set(before);
    result
}

/// Blocks the OS thread under `me`, the caller, until a wake that `hears` includes. Returns `false`
/// if the wait's deadline came first.
pub(crate) fn park_pinned(me: &Control, hears: Hears, wait: &Wait<'_>) -> bool {
    me.waiting.set(ptr::from_ref(wait).cast());
    let Some(place) = me.is_virtual().then(|| me.pinned_at()).flatten() else {
        return me.state.park_pinned(hears, wait.deadline);
    };
    current::with_dispatcher(|dispatcher| dispatcher.count_pinned_park());
    let start = Deadline::now();
    let woken: bool = me.state.park_pinned(hears, wait.deadline);
    let mut parks: Parks = PARKS.get().unwrap_or(Parks { place, length: Duration::ZERO });
    parks.length += Deadline::now().since(start);
    PARKS.set(Some(parks));
    woken
}
